"""Messages and warnings for the user. They all go through the logger `tracker`.

A program that has set up `logging` gets the messages there. Otherwise they appear on stderr.
"""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Timer

from tracker.core.text import printable

SECONDS_BEFORE_NOTICE = 2

logger = logging.getLogger("tracker")


class _Stderr(logging.Handler):
    """Prints a message unless it will reach a handler of the program's own."""

    def emit(self, record: logging.LogRecord) -> None:
        if len(logger.handlers) == 1 and not (logger.propagate and logging.getLogger().handlers):
            lead = "Warning: " * (record.levelno == logging.WARNING)
            print(lead + record.getMessage(), file=sys.stderr, flush=True)


logger.addHandler(_Stderr())
logger.setLevel(logger.level or logging.INFO)


@contextmanager
def on_stderr() -> Iterator[None]:
    """Print each message once on stderr, whatever a library does to `logging`.

    The command line uses this.
    """
    before, logger.propagate = logger.propagate, False
    try:
        yield
    finally:
        logger.propagate = before


@contextmanager
def quiet(library: str) -> Iterator[None]:
    """Keep a library's logger silent in the block, where the tracker explains its errors itself."""
    other = logging.getLogger(library)
    before = other.level
    other.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        other.setLevel(before)


def say(message: str) -> None:
    """Tell the user what is being done, or what has been."""
    logger.info("%s", printable(message))


def warn(message: str) -> None:
    """Tell the user that something they gave was not used as they may expect."""
    logger.warning("%s", printable(message))


def show_traceback(error: BaseException) -> None:
    """Log an error's traceback, with those that it replaced and without any URL's password."""
    from traceback import format_exception

    from tracker.core.secrets import masked  # compiling its patterns would slow `--help`

    link: BaseException | None = error
    while link:
        link.__suppress_context__, link = False, link.__context__
    logger.error("%s", printable(masked("".join(format_exception(error)))))


@contextmanager
def waiting(what: str) -> Iterator[None]:
    """Say what the block is waiting for, if it takes more than a few seconds."""
    timer = Timer(SECONDS_BEFORE_NOTICE, say, [f"Waiting for {what}. Ctrl-C stops."])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
