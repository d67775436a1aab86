"""Computing jobs: one at a time, or in chunks that are handed to workers."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED
from importlib import import_module
from itertools import islice
from typing import TYPE_CHECKING, Any

from tracker import settings, startup
from tracker.backlog import Plan
from tracker.engine.errors import StorageError, TrackerError, unexpected
from tracker.jobs import Computed, Job
from tracker.progress import show_traceback
from tracker.text import scrub

if TYPE_CHECKING:
    from tracker.store.staging import Stage

Done = list[tuple[Job, Computed]]
Computer = Callable[[Job], Computed]

_SECONDS_PER_CHUNK = 0.15


def attempt(computer: Computer, job: Job) -> Computed:
    """A run that fails is a result too: it is stored with its error, and the others go on."""
    try:
        return computer(job)
    except StorageError:
        raise
    except Exception as error:
        if _interrupted(error):
            raise KeyboardInterrupt from None
        if settings.debugging():
            show_traceback(error)
        return Computed(error=scrub(_in_words(error)))


def _in_words(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "out of memory: use fewer atoms or workers, or a larger machine"
    return str(error) if isinstance(error, TrackerError) else unexpected(error)


def _interrupted(error: BaseException | None) -> bool:
    """Ctrl-C inside compiled code comes out of Numba wrapped in a SystemError."""
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__cause__ or error.__context__
    return error is not None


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
