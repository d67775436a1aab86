"""The interface that turns the points of a spec into jobs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from tracker.core.address import Address
from tracker.core.jobs import Job
from tracker.core.rows import Row


class Resolver(ABC):
    """Turns the points of one spec's grid into jobs. It reads each file once, into `inputs`."""

    slowest: Sequence[str] = ()  # keys that vary slowest, so that consecutive jobs share work
    whole: Sequence[str] = ()  # dotted keys whose one value is a list or a table
    allow_code = False  # whether the user lets Python source that the spec itself holds be run
    takes_every_core = False  # set it if a job does, so that workers start only when asked for

    def __init__(self, folder: Path, address: Address) -> None:
        """Paths are relative to `folder`. The history at `address` may be read, and not written."""
        self.folder, self.address = folder, address
        self.inputs: dict[str, Any] = {}

    @abstractmethod
    def resolve(self, point: Row) -> Job:
        """Check one point, and make its job. Bad input raises an InputError."""

    def grids(self, grid: Row) -> list[Row]:
        """Expand the kind's shorthands, such as globs, in one part of a spec."""
        return [grid]

    def order(self, keys: Iterable[str]) -> list[str]:
        """Sort a spec's top-level keys, from the one that is to vary slowest to the fastest."""
        return sorted(keys, key=lambda key: key not in self.slowest)

    def whole_keys(self, grid: Row) -> Collection[str]:
        """`whole`, for a resolver in which those keys depend on the rest of the spec."""
        return self.whole

    def warnings(self) -> Iterable[str]:
        """Warn about keys and columns that had no effect. It is called after the last point."""
        return ()

    def notes(self, missing: Iterable[Job]) -> Iterable[str]:
        """Give the notes that a dry run prints about the jobs that it would compute."""
        return ()
