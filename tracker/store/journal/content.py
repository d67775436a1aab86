"""What a journal holds: its head, its parts and its points."""

import os
import platform
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tracker.core.rows import Row

SECONDS_OF_SILENCE = 120

Series = dict[str, dict[int, float]]  # points by the name of their series, and by step


class Head(NamedTuple):
    """Which run is in progress, and which process owns it. Times are in seconds since 1970."""

    journal_id: str  # a job's identity, or the id that a recorded run will have
    kind: str
    name: str
    experiment: str
    owner: Row  # its host, process id and time of birth, and since when it has owned the run
    started: float
    seen: float  # the owner's last sign of life
    details: Row  # all else that is needed to store the run from its journal alone
    ended: bool = False  # only a local file keeps this and the error
    error: str | None = None
    run_id: str = ""  # under which it is shown
    progress: str | None = None  # how far it is, in words

    @classmethod
    def start(cls, journal_id: str, kind: str, name: str, experiment: str, details: Row) -> "Head":
        """The head of a run that this process starts now."""
        import psutil

        own, now = psutil.Process(), time.time()
        owner = {"host": platform.node(), "pid": own.pid, "born": own.create_time()}
        owner |= {"namespace": _process_namespace(), "since": now}
        return cls(journal_id, kind, name, experiment, owner, now, now, details, run_id=journal_id)

    @property
    def seconds(self) -> float:
        """How long the run is known to have lasted."""
        return max(self.seen - self.started, 0)

    def succeeds(self, other: "Head") -> bool:
        """Whether its owner took the run up later than the other's did."""
        return self.owner.get("since", 0) > other.owner.get("since", 0)

    def is_abandoned(self) -> bool:
        """Whether its owner has ended. On another machine, only a long silence can tell."""
        import psutil

        ours = _process_namespace()
        if self.owner["host"] != platform.node() or self.owner.get("namespace", ours) != ours:
            return time.time() - self.seen > SECONDS_OF_SILENCE
        try:
            found = psutil.Process(self.owner["pid"])
            id_reused = abs(found.create_time() - self.owner["born"]) > 2
            return id_reused or found.status() == psutil.STATUS_ZOMBIE
        except psutil.Error:
            return True


def _process_namespace() -> str | None:
    """Tell containers apart, which may share a host's name but not its process ids."""
    with suppress(OSError):
        return os.readlink("/proc/self/ns/pid")
    return None


@dataclass
class Content:
    """A journal's parts by key, as JSON values, and its points by series and step.

    A later value of a part or a point replaces an earlier one.
    """

    parts: dict[str, Any] = field(default_factory=dict)
    series: Series = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.parts or self.series)

    def copy(self) -> "Content":
        return Content(dict(self.parts), {name: dict(each) for name, each in self.series.items()})

    def update(self, later: "Content") -> None:
        self.parts |= later.parts
        for name, points in later.series.items():
            self.series.setdefault(name, {}).update(points)

    def add_points(self, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            if name not in self.series:
                self.series[name] = {}
            self.series[name][step] = value

    def packed_series(self) -> list[Any]:
        """The series as JSON: the name, steps and values of each."""
        return [[name, list(points), list(points.values())] for name, points in self.series.items()]

    def add_packed_series(self, packed: list[Any]) -> None:
        for name, steps, values in packed:
            self.series.setdefault(name, {}).update(zip(steps, values, strict=True))
