"""Computing jobs in this process, and sharing them out in chunks to workers or a cluster."""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED
from itertools import islice
from typing import Any

from tracker.core.catalog import KINDS
from tracker.core.jobs import Computed, Context, Job, attempt
from tracker.core.plan import Plan

Done = list[tuple[Job, Computed]]
MakeContext = Callable[[Job], Context]

_SECONDS_PER_CHUNK = 0.15


def in_this_process(plan: Plan, context: MakeContext) -> Generator[Done, None, None]:
    """Compute the plan's missing jobs one after another."""
    computer = KINDS[plan.kind].computer(plan.inputs)
    for job in plan.jobs.missing():
        yield [(job, attempt(computer, job, context(job)))]


def chunks(jobs: Iterable[Job]) -> Iterator[list[Job]]:
    """Group neighbouring jobs, which often share work, until a chunk is worth sending."""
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
    """Submit jobs in chunks, and yield each chunk's results as it finishes.

    At most `most()` chunks are under way at once, so that results cannot pile up in memory.
    """
    waiting = chunks(jobs)
    running: dict[Any, list[Job]] = {}
    while True:
        for chunk in islice(waiting, max(most() - len(running), 0)):
            running[submit(chunk)] = chunk
        if not running:
            return
        for future in wait_one(list(running), return_when=FIRST_COMPLETED).done:
            yield list(zip(running.pop(future), future.result(), strict=True))
