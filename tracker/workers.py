"""Computing jobs: in this process or in local worker processes."""

import math
import os
import signal
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, wait
from importlib import import_module
from itertools import islice
from typing import TYPE_CHECKING, Any

from tracker import startup
from tracker.backlog import Backlog, Plan
from tracker.engine.errors import StorageError, TrackerError
from tracker.jobs import Computed, Job
from tracker.text import scrub

if TYPE_CHECKING:
    from tracker.store.staging import Stage

Done = list[tuple[Job, Computed]]
Computer = Callable[[Job], Computed]

_SECONDS_PER_CHUNK = 0.1
_SECONDS_TO_REPAY_A_WORKER = 1.5
_MOST_AUTOMATIC_WORKERS = 8
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

_computer: Computer  # a worker process's own


def attempt(computer: Computer, job: Job) -> Computed:
    """A run that fails is a result too: it is stored with its error, and the others go on."""
    try:
        return computer(job)
    except StorageError:
        raise
    except TrackerError as error:
        return Computed(error=scrub(str(error)))
    except MemoryError:
        return Computed(error="out of memory: use fewer atoms or workers, or a larger machine")
    except Exception as error:
        if _interrupted(error):
            raise KeyboardInterrupt from None
        return Computed(error=scrub(f"{type(error).__name__}: {error}"))


def _interrupted(error: BaseException | None) -> bool:
    """Ctrl-C inside compiled code comes out of Numba wrapped in a SystemError."""
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__cause__ or error.__context__
    return error is not None


def compute(plan: Plan, workers: int | None) -> Generator[Done, None, None]:
    """Results as they finish. With `workers=None`, as many as the work repays and memory holds."""
    workers = min(workers or _automatic(plan.jobs), plan.jobs.n_missing)
    if workers > 1:
        yield from _in_processes(plan.jobs.missing(), plan.inputs, workers)
    else:
        yield from in_this_process(plan)


def in_this_process(plan: Plan, stage: "Stage | None" = None) -> Generator[Done, None, None]:
    computer = make_computer(plan.kind, plan.inputs, stage)
    for job in plan.jobs.missing():
        yield [(job, attempt(computer, job))]


def make_computer(kind: str, inputs: Mapping[str, Any], stage: "Stage | None" = None) -> Computer:
    if kind == "instrument":
        from tracker.instruments import reading

        return reading.Computer(inputs, stage)
    startup.load_numba()
    from tracker.landscapes import records

    return records.Computer(inputs)


def result_version(kind: str) -> int:
    return import_module(f"tracker.{kind}s.spec").RESULT_VERSION


def chunks(jobs: Iterable[Job]) -> Iterator[list[Job]]:
    """Neighbours share a prepared landscape, and a chunk repays the cost of sending it."""
    chunk: list[Job] = []
    seconds = 0.0
    for job in jobs:
        chunk.append(job)
        seconds += job.seconds
        if seconds >= _SECONDS_PER_CHUNK:
            yield chunk
            chunk, seconds = [], 0.0
    if chunk:
        yield chunk


def in_flight(
    jobs: Iterable[Job], submit: Callable[[list[Job]], Any], most: Callable[[], int], wait_one: Any
) -> Iterator[Done]:
    """Keep only so many chunks under way, so that results cannot pile up in memory."""
    waiting = chunks(jobs)
    running: dict[Any, list[Job]] = {}
    while True:
        for chunk in islice(waiting, max(most() - len(running), 0)):
            running[submit(chunk)] = chunk
        if not running:
            return
        for future in wait_one(list(running), return_when=FIRST_COMPLETED).done:
            yield list(zip(running.pop(future), future.result(), strict=True))


def _automatic(jobs: Backlog) -> int:
    seconds, memory = 0.0, 0
    for job in jobs.missing():
        seconds, memory = seconds + job.seconds, max(memory, job.memory)
    worth = math.floor(seconds / _SECONDS_TO_REPAY_A_WORKER)
    if worth < 2:
        return 1
    import loky
    import psutil

    fit = psutil.virtual_memory().available // (memory + 200_000_000)
    return max(1, min(worth, fit, loky.cpu_count(), _MOST_AUTOMATIC_WORKERS))


def _in_processes(jobs: Iterable[Job], inputs: Mapping[str, Any], workers: int) -> Iterator[Done]:
    # Unlike multiprocessing's, loky's workers do not run the user's script again as they start.
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(
        workers, initializer=_start_worker, initargs=(inputs, os.getpid()), env=_ONE_THREAD
    )
    try:
        yield from in_flight(
            jobs, lambda chunk: pool.submit(_work, chunk), lambda: 3 * workers, wait
        )
    except BrokenExecutor:
        raise TrackerError(
            "a worker process was killed, most likely for want of memory. What was stored is safe: "
            "repeat the command, with fewer --workers"
        ) from None
    finally:
        pool.shutdown(kill_workers=True)


def _start_worker(inputs: Mapping[str, Any], parent: int) -> None:
    import threading
    import time

    def follow_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the launching process's to handle
    threading.Thread(target=follow_parent, daemon=True).start()
    startup.claim_process()
    global _computer
    _computer = make_computer("landscape", inputs)


def _work(jobs: list[Job]) -> list[Computed]:
    return [attempt(_computer, job) for job in jobs]
