"""What a recording has logged, and how it is kept safe until it becomes a run.

While a program records, it appends what is new to a journal in the table `unfinished`. The journal
has a head, which says whose run it is and when its program was last alive, and numbered parts.
Storing the run and dropping its journal are one transaction. `journal_file` keeps the same on the
program's own machine.
"""

import base64
import hashlib
import json
import time
from dataclasses import dataclass, field
from datetime import datetime

import sqlalchemy as sa

from tracker.core.jobs import STORED_FIELDS, Record, make_job, verdict_rows
from tracker.core.rows import Row
from tracker.core.summary import value_rows
from tracker.core.text import digest, stored_json
from tracker.engine.verdict import Verdict
from tracker.kinds.external.values import flattened
from tracker.store import annotations, experiments, runs
from tracker.store.schema import provenance, run, unfinished
from tracker.store.unfinished import clear

KILLED = "its program was killed, and this is what it had logged"
_HEAD = "recording"


@dataclass
class Logged:
    """All that a run has logged, or the part of it that is new."""

    series: dict[str, dict[int, float]] = field(default_factory=dict)
    results: Row = field(default_factory=dict)
    checks: dict[str, tuple[bool, Row]] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def update(self, later: "Logged") -> None:
        """Add what was logged later, which replaces any earlier value."""
        for name, points in later.series.items():
            self.series.setdefault(name, {}).update(points)
        self.results |= later.results
        self.checks |= later.checks
        self.files |= later.files

    def to_text(self) -> str:
        series = {name: [list(each), list(each.values())] for name, each in self.series.items()}
        files = {name: base64.b64encode(each).decode() for name, each in self.files.items()}
        return json.dumps([series, self.results, self.checks, files])

    @classmethod
    def from_text(cls, text: str) -> "Logged":
        series, results, checks, files = stored_json(text)
        series = {name: dict(zip(*each, strict=True)) for name, each in series.items()}
        return cls(series, results, checks, {k: base64.b64decode(v) for k, v in files.items()})


def heads(connection: sa.Connection) -> list[Row]:
    """The head of every journal."""
    query = sa.select(unfinished.c.content).filter_by(key=_HEAD).order_by(unfinished.c.identity)
    return [stored_json(text) for text in connection.scalars(query)]


def touch(connection: sa.Connection, head: Row) -> bool:
    """Write a journal's head with the present time. Returns whether the journal was there."""
    own = {"identity": head["run_id"], "key": _HEAD}
    existed = connection.execute(unfinished.delete().filter_by(**own)).rowcount
    content = json.dumps(head | {"seen": time.time()})
    connection.execute(unfinished.insert(), own | {"content": content})
    return bool(existed)


def append(connection: sa.Connection, head: Row, text: str) -> None:
    """Add a part, as `Logged.to_text` gave it, to a journal."""
    own = {"identity": head["run_id"]}
    n = connection.scalar(sa.select(sa.func.count()).select_from(unfinished).filter_by(**own))
    connection.execute(unfinished.insert(), own | {"key": f"{n:012}", "content": text})


def read(connection: sa.Connection, head: Row) -> Logged:
    """All that a journal holds."""
    query = sa.select(*unfinished.c["key", "content"]).filter_by(identity=head["run_id"])
    logged = Logged()
    for key, text in sorted(connection.execute(query)):
        if key != _HEAD:
            logged.update(Logged.from_text(text))
    return logged


def store(connection: sa.Connection, head: Row, logged: Logged) -> tuple[list[int], str]:
    """Store a recording as a run, and drop its journal. Returns the keys of the runs that this
    changed, the new one last, and its id.

    The head of a run that has ended has its `error`, which is None for a finished run. Any other
    program was killed. Storing a run twice stores it once.

    A program that only slept may have been taken for killed. The run that was recovered from it is
    then voided, and the whole one gets another id.
    """
    clear(connection, [run_id := head["run_id"]])
    query, changed = sa.select(*run.c["run_key", "error", "seconds"]), []
    while earlier := connection.execute(query.filter_by(run_id=run_id)).first():
        changed.append(earlier.run_key)
        if earlier.error != KILLED or ("error" not in head and _seconds(head) == earlier.seconds):
            return changed, run_id
        run_id = digest(run_id)
    annotations.void(connection, changed, f"its program went on, and is stored as run {run_id[:8]}")
    runs.insert_missing(connection, provenance, head["provenance"])
    keys = runs.insert_runs(connection, [_record(head, run_id, logged)])
    experiments.join(connection, head["experiment"], keys, head["mlflow"] != "summary")
    annotations.set_tags(connection, keys, head["tags"])
    if head["note"]:
        annotations.add_note(connection, keys, head["note"])
    return changed + keys, run_id


def _seconds(head: Row) -> float:
    return max(head["seen"] - datetime.fromisoformat(head["started"]).timestamp(), 0)


def _record(head: Row, run_id: str, logged: Logged) -> Record:
    error = head.get("error", KILLED)
    job = make_job({"kind": "external", "params": head["params"]}, 1, head["name"])
    verdicts = [Verdict("own", name, *check) for name, check in logged.checks.items()]
    row = {key: getattr(job, key) for key in STORED_FIELDS} | {
        "run_id": run_id,
        # Equal parameters do not make equal runs, since the code that computed them is unknown.
        "identity": digest(["external", run_id]),
        "status": "finished" if error is None else "failed",
        "error": error,
        **dict.fromkeys(("void", "conflict", "alias"), False),
        "audit_ok": all(each.ok for each in verdicts) if verdicts and error is None else None,
        "created_at": datetime.fromisoformat(head["started"]),
        "seconds": _seconds(head),
        "provenance_id": head["provenance"]["provenance_id"],
    }
    rows = {
        "verdict": verdict_rows(verdicts),
        "run_param": value_rows(flattened(head["params"])),
        "run_result": value_rows(logged.results),
        "run_metric": [
            {"key": name, "step": step, "value": value}
            for name, points in logged.series.items()
            for step, value in points.items()
        ],
        "run_file": [
            {"name": k, "size": len(v), "sha256": hashlib.sha256(v).hexdigest(), "content": v}
            for k, v in logged.files.items()
        ],
    }
    return Record(row, rows, {})
