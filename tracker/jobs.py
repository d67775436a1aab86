"""What passes between planning, computing and storing, for either kind of run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from tracker.engine.verdict import Verdict
from tracker.rows import Row
from tracker.text import digest, to_json

if TYPE_CHECKING:  # a launch starts its workers before it imports NumPy
    from tracker.engine.numerics import Floats

_NONE: Mapping[str, Any] = {}


class Job(NamedTuple):
    """A run that is wanted. Its `seconds`, `memory` and `disk` (bytes) are rough estimates.

    `hints` say how to compute it here, and are no part of its identity.
    """

    identity: str
    kind: str
    spec: str
    result_version: int
    name: str
    seconds: float = 0.0
    memory: int = 0
    disk: int = 0
    hints: Mapping[str, Any] = _NONE
    tags: Mapping[str, str] = _NONE
    place: int = 0  # in its plan


Found = list[tuple[Job, int]]  # each with the key of its stored run


def make_job(resolved: Row, version: int, name: str, **rest: Any) -> Job:
    identity = digest([version, resolved])
    return Job(identity, resolved["kind"], to_json(resolved), version, name, **rest)


@dataclass(frozen=True)
class Computed:
    """A run's rows by table, without its key. JSON is held as text. The trace stays an array.

    `machine` holds the columns of `provenance` that the launching process cannot know: a cluster
    worker's host and versions, or the device that a model ran on.
    """

    audit_ok: bool | None = None
    rows: dict[str, list[Row]] = field(default_factory=dict)
    trace: Floats | None = None
    error: str | None = None
    machine: Row = field(default_factory=dict)


@dataclass(frozen=True)
class Record:
    """A whole run, as it is written to a database and read back."""

    run: Row
    rows: dict[str, list[Row]]
    trace: Floats | None


def verdict_rows(verdicts: Iterable[Verdict]) -> list[Row]:
    return [
        {"form": form, "clause": clause, "ok": ok, "evidence": to_json(evidence)}
        for form, clause, ok, evidence in verdicts
    ]
