"""Computing jobs in worker processes on this machine."""

import math
import os
import pickle
import signal
import sys
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import BrokenExecutor, wait
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tracker.core import registry, startup
from tracker.core.catalog import KINDS
from tracker.core.jobs import Computed, Computer, Job, attempt
from tracker.core.plan import Plan
from tracker.errors import TrackerError
from tracker.execution import workers

_SECONDS_WORTH_A_WORKER = 1.5
_MOST_AUTOMATIC_WORKERS = 8
_CHUNKS_PER_WORKER = 3
_BYTES_OF_AN_IDLE_WORKER = 200_000_000
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

_MAY_GROW = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}  # loky would take a loaded model for a leak


def compute(
    plan: Plan, asked: int | None, context: workers.MakeContext
) -> Generator[workers.Done, None, None]:
    """Compute the plan's missing jobs in worker processes, yielding them as they finish.

    `asked` is the number of workers that the user chose, if any. Where one worker would do, this
    process computes the jobs itself. `context` is sent to the workers, so it holds no database.
    """
    size = min(asked or _automatic_size(plan), plan.jobs.n_missing)
    if size <= 1:
        yield from workers.in_this_process(plan, context)
        return
    try:
        with _in_a_file(plan.inputs) as inputs, _processes(size) as executor:
            submit = partial(executor.submit, _work, inputs, context)
            most = _CHUNKS_PER_WORKER * size
            yield from workers.in_flight(plan.jobs.missing(), submit, lambda: most, wait)
    except BrokenExecutor:
        raise TrackerError(
            "a worker process was killed, most likely for want of memory. What was stored is "
            "safe: repeat the command, with fewer --workers"
        ) from None


def _automatic_size(plan: Plan) -> int:
    """Choose as many workers as are worth starting, within this machine's cores and memory."""
    cost = plan.jobs.cost()
    if (wanted := math.floor(cost.seconds / _SECONDS_WORTH_A_WORKER)) <= 1:
        return 1
    import loky
    import psutil

    fit = psutil.virtual_memory().available // (cost.memory + _BYTES_OF_AN_IDLE_WORKER)
    return int(min(wanted, fit, loky.cpu_count(), _MOST_AUTOMATIC_WORKERS))


@contextmanager
def _processes(size: int) -> Iterator[Any]:
    # Unlike multiprocessing's, loky's workers do not run the user's script again as they start.
    from loky import ProcessPoolExecutor

    start = partial(_start_worker, os.getpid(), registry.additions())
    executor = ProcessPoolExecutor(size, initializer=start, env=_ONE_THREAD | _MAY_GROW)
    try:
        with _ctrl_c_blocked():
            executor.submit(int)  # the first task starts the processes
        yield executor
    finally:
        executor.shutdown(kill_workers=True)


@contextmanager
def _in_a_file(tables: Mapping[str, Any]) -> Iterator[Path | None]:
    """Write the inputs to a temporary file, from which the workers read them.

    Sent as a worker starts, they would fill a pipe, and block for ever if that worker died.
    """
    if not tables:
        yield None
        return
    with TemporaryDirectory(prefix="tracker-tables-") as folder:
        path = Path(folder) / "tables"
        try:
            with path.open("wb") as file:
                pickle.dump(tables, file, protocol=5)
        except OSError as error:
            raise TrackerError(
                f"the tables cannot be left for the workers in {folder} ({error.strerror}). Set "
                "TMPDIR to a folder with room, or use --workers 1"
            ) from None
        yield path


@contextmanager
def _ctrl_c_blocked() -> Iterator[None]:
    """Block Ctrl-C while the workers start.

    A new process inherits the block. Without it, Ctrl-C during its imports would print a traceback.
    """
    if sys.platform == "win32":
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # loky would start it below, and starting it lifts the block
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start_worker(parent: int, additions: registry.Additions) -> None:
    import threading
    import time

    def follow_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the launching process's to handle
    threading.Thread(target=follow_parent, daemon=True).start()
    startup.tune_garbage_collector()
    registry.adopt(additions)


@cache
def _computer(kind: str, inputs: Path | None) -> Computer:
    if not inputs:
        return KINDS[kind].computer({})
    with inputs.open("rb") as file:
        return KINDS[kind].computer(pickle.load(file))


def _work(inputs: Path | None, context: workers.MakeContext, jobs: list[Job]) -> list[Computed]:
    computer = _computer(jobs[0].kind, inputs)
    return [attempt(computer, job, context(job)) for job in jobs]
