"""Showing the progress of long work: a bar on a terminal, and lines in a log."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from tracker.core.messages import logger, say
from tracker.core.text import duration, printable

_SECONDS_BETWEEN_LINES = 15


class Advance(Protocol):
    """Is called with each amount of work done, and maybe with a `note` on the results so far."""

    def __call__(self, amount: int, /, note: str = "") -> None: ...


@contextmanager
def progress(label: str, total: int, unit: str = "") -> Iterator[Advance]:
    """Show the progress of a block, which calls the yielded function with each amount done.

    A terminal gets a bar with the time left, and a log file a line now and then. Nothing is shown
    for a total of 0.
    """
    if not total or not logger.isEnabledFor(logging.INFO):
        yield lambda amount, note="": None
        return
    if not sys.stderr.isatty():
        yield lines(label, total, unit)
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

        def advance(amount: int, note: str = "") -> None:
            # A note comes first, since a narrow terminal cuts the end of the label.
            words = f"{note} | {label}" if note else label
            bar.update(task, advance=amount, description=printable(words))

        yield advance


def lines(label: str, total: int, unit: str = "") -> Advance:
    """Log progress at intervals. Work that ends within seconds logs nothing."""
    whole = f"{total:,} {unit}".strip()
    start = last = time.monotonic()
    done = 0

    def advance(amount: int, note: str = "") -> None:
        nonlocal done, last
        done += amount
        if 0 < done < total and (now := time.monotonic()) - last > _SECONDS_BETWEEN_LINES:
            last, left = now, (now - start) * (total - done) / done
            words = f"{label}: {done:,} of {whole}, about {duration(left)} left"
            say(f"{words}; {note}" if note else words)

    return advance
