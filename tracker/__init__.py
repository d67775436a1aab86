"""A database-backed tracker for experiments on whether models keep plural values.

Start with `tracker.open()`, which gives the history as a `Tracker`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tracker.errors import (
    ConnectionLost,
    InputError,
    MirrorError,
    StorageError,
    TrackerError,
    TrainingError,
)
from tracker.version import __version__

if TYPE_CHECKING:
    from os import PathLike

    from tracker.api import Launch, Tracker
    from tracker.callback.trainer import TrackerCallback as TrackerCallback

__all__ = [
    "ConnectionLost",
    "InputError",
    "Launch",
    "MirrorError",
    "StorageError",
    "Tracker",
    "TrackerError",
    "TrainingError",
    "__version__",
    "open",
]


def open(url: str | PathLike[str] | None = None) -> Tracker:
    """Open the history at a database URL or in a SQLite file; by default, the command line's."""
    from tracker.api import Tracker

    return Tracker(url)


def __getattr__(name: str) -> Any:
    """Import the classes on first use, so that the command line starts without them."""
    if name == "TrackerCallback":  # not in `__all__`, since it needs transformers
        from tracker.core import extras

        extras.require("hf", "TrackerCallback")
        from tracker.callback.trainer import TrackerCallback

        return TrackerCallback
    if name not in ("Tracker", "Launch"):
        raise AttributeError(f"module 'tracker' has no attribute {name!r}")
    from tracker import api

    return getattr(api, name)
