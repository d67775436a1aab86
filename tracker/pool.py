"""Worker processes on this machine, for landscape runs."""

import gc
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

from tracker import startup, workers
from tracker.backlog import Plan
from tracker.engine.errors import TrackerError
from tracker.jobs import Computed, Job

_SECONDS_TO_REPAY_A_WORKER = 1.5
_SECONDS_TO_REPAY_A_HEAD_START = 0.5
_MOST_MEMORY_FOR_A_HEAD_START = 50_000_000
_MOST_AUTOMATIC_WORKERS = 8
_CHUNKS_PER_WORKER = 3
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Pool:
    """Worker processes, which are killed on closing."""

    def __init__(self) -> None:
        self._executor: Any = None
        self._size = 0

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown(kill_workers=True)
        self._executor, self._size = None, 0

    def head_start(self, plan: Plan, runs: int) -> None:
        """Guess from a plan's first job, so that workers load while the launch gets ready.

        Even one repays then. The runs may all turn out to be stored, so large landscapes get none.
        """
        job = next(iter(plan.jobs))
        seconds, small = runs * job.seconds, job.memory <= _MOST_MEMORY_FOR_A_HEAD_START
        repays = plan.kind == "landscape" and small and seconds >= _SECONDS_TO_REPAY_A_HEAD_START
        if repays and runs > 1 and (room := _room(job.memory)) > 1:
            self._start(min(math.ceil(seconds / _SECONDS_TO_REPAY_A_WORKER), room, runs))

    def compute(self, plan: Plan, size: int | None) -> Generator[workers.Done, None, None]:
        """Results as they finish. With `size=None`, as many workers as repay and memory holds."""
        try:
            self._fit(plan, size)
            if not self._size:
                yield from workers.in_this_process(plan)
                return
            most = _CHUNKS_PER_WORKER * self._size
            with _in_a_file(plan.inputs) as tables:
                submit = partial(self._executor.submit, _work, tables)
                yield from workers.in_flight(plan.jobs.missing(), submit, lambda: most, wait)
        except BrokenExecutor:
            raise TrackerError(
                "a worker process was killed, most likely for want of memory. What was stored is "
                "safe: repeat the command, with fewer --workers"
            ) from None
        finally:
            self.close()

    def _fit(self, plan: Plan, asked: int | None) -> None:
        """Keep the workers of a head start if they are neither too few nor too many."""
        wanted, most = (asked, asked) if asked else self._automatic(plan)
        wanted = min(wanted, most, plan.jobs.n_missing)
        if not wanted <= self._size <= most:
            self.close()
            if wanted > 1:
                self._start(wanted)

    def _automatic(self, plan: Plan) -> tuple[int, int]:
        """The workers that would repay, and the most that fit. Small launches need not ask."""
        seconds, _, memory, _ = plan.jobs.cost()
        wanted = max(math.floor(seconds / _SECONDS_TO_REPAY_A_WORKER), 1)
        return wanted, _room(memory) if wanted > 1 or self._size else 1

    def _start(self, size: int) -> None:
        # Unlike multiprocessing's, loky's workers do not run the user's script again as they start.
        from loky import ProcessPoolExecutor

        self._size = size
        self._executor = ProcessPoolExecutor(
            size, initializer=_start_worker, initargs=[os.getpid()], env=_ONE_THREAD
        )
        with _ctrl_c_held():
            for _ in range(size):  # the first task starts the processes
                self._executor.submit(_load)


@contextmanager
def _in_a_file(tables: Mapping[str, Any]) -> Iterator[Path | None]:
    """Sent as a worker starts, they would fill a pipe, and block for ever if that worker died."""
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
def _ctrl_c_held() -> Iterator[None]:
    """A new process inherits the hold, or Ctrl-C during its imports would print a traceback."""
    if sys.platform == "win32":
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # loky would start it below, and starting it lifts the hold
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _room(memory: int) -> int:
    """How many workers this machine holds."""
    import loky
    import psutil

    fit = psutil.virtual_memory().available // (memory + 200_000_000)
    return int(min(fit, loky.cpu_count(), _MOST_AUTOMATIC_WORKERS))


def _start_worker(parent: int) -> None:
    import threading
    import time

    def follow_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the launching process's to handle
    threading.Thread(target=follow_parent, daemon=True).start()
    if sys.platform != "win32":
        os.nice(10)  # every result waits for the one writer, which should not wait for a core
    startup.claim_process()


def _load() -> None:
    """Import the engine and load its kernels, which is most of a worker's start."""
    workers.make_computer("landscape", {})
    from tracker.engine.landscapes.params import Params, Quadratic
    from tracker.engine.landscapes.study import Study

    Study().run(Params(Quadratic(4, n=101), 0.5, steps=1))
    gc.freeze()  # loky collects after a worker's first task, and would sweep all that was imported


@cache
def _computer(tables: Path | None) -> workers.Computer:
    if not tables:
        return workers.make_computer("landscape", {})
    with tables.open("rb") as file:
        return workers.make_computer("landscape", pickle.load(file))


def _work(tables: Path | None, jobs: list[Job]) -> list[Computed]:
    computer = _computer(tables)
    return [workers.attempt(computer, job) for job in jobs]
