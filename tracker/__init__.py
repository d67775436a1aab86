"""A database-backed tracker for experiments on whether models keep plural values."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tracker.engine.errors import InputError, TrackerError

if TYPE_CHECKING:
    from os import PathLike

    from tracker.api import Tracker

__all__ = ["InputError", "TrackerError", "open"]
__version__ = "0.1.0"


def open(url: str | PathLike[str] | None = None) -> Tracker:
    """The history at a database URL or in a SQLite file; by default, the command line's."""
    from tracker.api import Tracker

    return Tracker(url)
