"""Messages and progress, on stderr."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Timer

from tracker.text import duration, printable, redact

Advance = Callable[[int], None]

SECONDS_TO_WONDER = 2
_SECONDS_BETWEEN_LINES = 15


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"Warning: {message}")


def show_traceback(error: BaseException) -> None:
    """With the errors that it was raised in place of, and without the passwords of URLs."""
    from traceback import format_exception

    link: BaseException | None = error
    while link:
        link.__suppress_context__, link = False, link.__context__
    say(redact("".join(format_exception(error))))


@contextmanager
def waiting(what: str) -> Iterator[None]:
    """Say what the block is waiting for, if it takes long enough for a user to wonder."""
    timer = Timer(SECONDS_TO_WONDER, say, [f"Waiting for {what}. Ctrl-C stops."])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


@contextmanager
def progress(label: str, total: int) -> Iterator[Advance]:
    """A bar with the time left; in a log file, a line now and then. Nothing for a total of 0."""
    if not total:
        yield lambda amount: None
        return
    if not sys.stderr.isatty():
        yield lines(label, total)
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


def lines(label: str, total: int, unit: str = "") -> Advance:
    """Progress as a line now and then. Work that ends within seconds says nothing."""
    start = last = time.monotonic()
    done = 0

    def advance(amount: int) -> None:
        nonlocal done, last
        done += amount
        if 0 < done < total and (now := time.monotonic()) - last > _SECONDS_BETWEEN_LINES:
            last, left = now, (now - start) * (total - done) / done
            say(f"{label}: {done:,} of {total:,}{unit}, about {duration(left)} left")

    return advance
