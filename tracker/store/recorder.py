"""Storing a launch's results as they arrive, each run whole or not at all."""

import time
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime

import sqlalchemy as sa

from tracker import provenance
from tracker.jobs import Computed, Job, Plan, Record, Row
from tracker.schema import runs as tables
from tracker.store import annotations, bulk, inputs, runs, staging
from tracker.store.database import Database

_SECONDS_BETWEEN_COMMITS = 0.5
_TRACE_ROWS_PER_COMMIT = 100_000


class Recorder:
    """`keys` gives the stored run of each identity of the plan, once it has one."""

    def __init__(
        self, db: Database, plan: Plan, tags: Mapping[str, str], note: str | None, curves: bool
    ) -> None:
        self._db, self._plan = db, plan
        self._tags, self._note, self._curves = tags, note, curves
        self._provenance: Row | None = None
        self._waiting: list[Record] = []
        self._rows, self._committed = 0, time.monotonic()
        self.keys: dict[str, int] = {}
        self.computed = self.failed = 0

    def reuse(self) -> list[Job]:
        """Add the runs that are stored already to the experiment, and return the other jobs."""
        for identities in bulk.batches(self._plan.jobs, 5000):
            with self._db.writing() as connection:
                found = runs.live_keys(connection, identities)
                self._enrol(connection, found)
            self.keys |= found
        return [job for identity, job in self._plan.jobs.items() if identity not in self.keys]

    def add(self, job: Job, result: Computed) -> None:
        self._provenance = self._provenance or provenance.collect(self._plan.folder)
        head = {
            "run_id": uuid.uuid4().hex,
            **{key: getattr(job, key) for key in _FROM_JOB},
            "status": "finished" if result.error is None else "failed",
            "error": result.error,
            "void": False,
            "conflict": False,
            "audit_ok": result.audit_ok,
            "created_at": datetime.now(UTC),
            "provenance_id": self._provenance["provenance_id"],
        }
        self._waiting.append(Record(head, result.rows, result.trace))
        self._rows += 0 if result.trace is None else len(result.trace)
        due = time.monotonic() - self._committed > _SECONDS_BETWEEN_COMMITS
        if due or self._rows > _TRACE_ROWS_PER_COMMIT or job.seconds > _SECONDS_BETWEEN_COMMITS:
            self.commit()

    def commit(self) -> None:
        """Safe to repeat after any interruption: a run that is stored is not stored again."""
        if self._waiting:
            keys, ours = self._db.write(self._write)
            self._waiting, self._rows, self._committed = [], 0, time.monotonic()
            self.keys |= keys
            self.failed += sum(record.run["status"] == "failed" for record in ours)
            self.computed += sum(record.run["status"] == "finished" for record in ours)

    def _write(self, connection: sa.Connection) -> tuple[dict[str, int], list[Record]]:
        """Another launch may have stored some of these runs meanwhile; then its runs stand."""
        heads = [record.run for record in self._waiting]
        keys = runs.live_keys(connection, (head["identity"] for head in heads))
        query = sa.select(tables.run.c.identity, tables.run.c.run_key)
        ids = (head["run_id"] for head in heads)
        already_ours = dict(runs.among(connection, query, tables.run.c.run_id, ids))
        keys = already_ours | keys
        new = [record for record in self._waiting if record.run["identity"] not in keys]
        if new:
            assert self._provenance
            runs.insert_missing(connection, tables.provenance, self._provenance)
            for name in inputs.needed_by(new):
                inputs.save(connection, self._plan.inputs[name], self._plan.sources.get(name, ""))
            stored = runs.insert_runs(connection, new)
            keys |= {record.run["identity"]: key for record, key in zip(new, stored, strict=True)}
        if self._plan.kind == "instrument":
            staging.clear(connection, (head["identity"] for head in heads if not head["error"]))
        self._enrol(connection, keys)
        return keys, new + [r for r in self._waiting if r.run["identity"] in already_ours]

    def _enrol(self, connection: sa.Connection, keys: dict[str, int]) -> None:
        if not keys:
            return
        runs.join_experiment(connection, self._plan.experiment, keys.values(), self._curves)
        by_tags: dict[tuple[tuple[str, str], ...], list[int]] = {}
        for identity, key in keys.items():
            tags = {**self._plan.tags.get(identity, {}), **self._tags}
            by_tags.setdefault(tuple(tags.items()), []).append(key)
        for pairs, tagged in by_tags.items():
            annotations.set_tags(connection, tagged, dict(pairs))
        if self._note:
            annotations.add_note(connection, list(keys.values()), self._note)


_FROM_JOB = ("identity", "kind", "name", "spec", "result_version")
