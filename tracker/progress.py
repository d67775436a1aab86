"""Messages and progress, on stderr."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tracker.text import printable

Advance = Callable[[int], None]

_SECONDS_BETWEEN_LINES = 15


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def progress(label: str, total: int) -> Iterator[Advance]:
    """A bar with the time left; in a log file, a line now and then. Nothing for a total of 0."""
    if not total:
        yield lambda amount: None
        return
    if not sys.stderr.isatty():
        yield _lines(label, total)
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left"),
    )
    console = Console(stderr=True)
    with bars.Progress(
        *columns, console=console, transient=True, redirect_stdout=False, speed_estimate_period=600
    ) as bar:
        task = bar.add_task(printable(label), total=total)
        yield lambda amount: bar.advance(task, amount)


def _lines(label: str, total: int) -> Advance:
    start = last = time.monotonic()
    done = 0

    def advance(amount: int) -> None:
        nonlocal done, last
        done += amount
        if 0 < done < total and (now := time.monotonic()) - last > _SECONDS_BETWEEN_LINES:
            last, left = now, (now - start) * (total - done) / done
            say(f"{label}: {done:,} of {total:,}, about {left // 60:.0f}:{int(left % 60):02} left")

    return advance
