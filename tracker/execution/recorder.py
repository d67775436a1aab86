"""Storing a launch's results as they arrive, each run whole or not at all."""

import time
import uuid
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from tracker.core import provenance
from tracker.core.jobs import Computed, Found, Job, Record, with_keys
from tracker.core.plan import Plan
from tracker.core.rows import Row
from tracker.core.status import Status
from tracker.mirror import follower
from tracker.store import annotations, bulk, child_runs, experiments, runs
from tracker.store import schema as tables
from tracker.store.database import Database
from tracker.store.journal import folders, running
from tracker.store.journal import table as journals
from tracker.store.journal.content import Head

_SECONDS_BETWEEN_COMMITS = 0.5
_ROWS_PER_COMMIT = 50_000


class Recorder:
    """Stores a launch's results in batches, and adds its runs to the experiment.

    It fills in the plan's `keys` as runs are found or stored.
    """

    def __init__(
        self, db: Database, plan: Plan, tags: Mapping[str, str], note: str | None, curves: bool
    ) -> None:
        self._db, self._plan = db, plan
        self._tags, self._note, self._curves = tags, note, curves
        self._launch = provenance.of_launch(plan.spec_file)  # now, before anyone commits again
        self._provenance: dict[tuple[Any, ...], Row] = {}  # rows of `provenance`, by machine
        self._queued: list[tuple[Job, Record]] = []
        self._child_runs: dict[str, dict[int, Record]] = {}  # by their parent's id and position
        self._journal_ids: dict[str, str] = {}  # of the queued runs, by their ids
        self._folders = folders.of_history(db.address)
        self._rows, self._committed = 0, time.monotonic()
        self.computed = self.failed = 0

    def head(self, mlflow: str) -> Head:
        """What the heads of this launch's journals share."""
        details = {
            "provenance": provenance.row(self._launch, {}),
            "tags": dict(self._tags),
            "note": self._note,
            "mlflow": "curves" if self._curves else "summary",
            "follower": follower.wanted(mlflow if self._curves else "off"),
        }
        return Head.start("", self._plan.kind, "", self._plan.experiment, details)

    def reuse(self) -> None:
        """Add the runs that are stored already to the experiment."""
        for jobs in bulk.batches(self._plan.jobs, 5000):
            with self._db.writing() as connection:
                found = runs.stored_jobs(connection, jobs)
                self._add_to_experiment(connection, found)
                running.withdraw(connection, {job.identity: key for job, key in found}, ())
            self._plan.jobs.mark(found)

    def add(self, job: Job, result: Computed) -> None:
        """Queue a job's result, and commit the queue if enough time or rows have gathered."""
        journal_id = job.identity
        job = with_keys(job, result.spec_adds) if result.spec_adds else job
        record = self._record(job, result)
        if result.child_runs:
            self._child_runs[record.run["run_id"]] = {
                position: self._record(own, replace(found, machine=result.machine | found.machine))
                for position, (own, found) in result.child_runs.items()
            }
        self._queued.append((job, record))
        self._journal_ids[record.run["run_id"]] = journal_id
        self._rows += sum(map(len, result.arrays.values()))
        due = time.monotonic() - self._committed > _SECONDS_BETWEEN_COMMITS
        if due or self._rows > _ROWS_PER_COMMIT or job.seconds > _SECONDS_BETWEEN_COMMITS:
            self.commit()

    def _record(self, job: Job, result: Computed) -> Record:
        if (machine := tuple(result.machine.items())) not in self._provenance:
            self._provenance[machine] = provenance.row(self._launch, result.machine)
        provenance_id = self._provenance[machine]["provenance_id"]
        run_id = result.run_id or uuid.uuid4().hex
        return Record.of(job, result, run_id, datetime.now(UTC), provenance_id)

    def commit(self) -> None:
        """Store the queued runs in one transaction.

        It is safe to repeat after any interruption, since a stored run is not stored again.
        """
        if self._queued:
            found, ours = self._db.write(self._write)
            finished = self._finished_journals()
            self._queued, self._rows, self._committed = [], 0, time.monotonic()
            self._child_runs.clear()
            folders.delete_of_jobs(self._folders, finished)
            self._journal_ids.clear()
            self._plan.jobs.mark(found)
            self.failed += sum(record.run["status"] == Status.FAILED for record in ours)
            self.computed += sum(record.finished for record in ours)

    def _finished_journals(self) -> set[str]:
        return {self._journal_ids[r.run["run_id"]] for _, r in self._queued if r.finished}

    def _write(self, connection: sa.Connection) -> tuple[Found, list[Record]]:
        """Insert the queued runs. Returns each job's key, and the records that this launch stored.

        If another launch has stored some of these runs meanwhile, its runs are used in their place.
        """
        records = [record for _, record in self._queued]
        heads = [record.run for record in records]
        keys = runs.reusable_keys(connection, (head["identity"] for head in heads))
        query = sa.select(tables.run.c.identity, tables.run.c.run_key).where(tables.STORED)
        ids = (head["run_id"] for head in heads)
        already_ours = dict(runs.among(connection, query, tables.run.c.run_id, ids))
        keys = already_ours | keys
        new = [record for record in records if record.run["identity"] not in keys]
        if new:
            for row in self._provenance.values():
                runs.insert_missing(connection, tables.provenance, row)
            stored = self._insert(connection, [self._linked(connection, each) for each in new])
            keys |= {record.run["identity"]: key for record, key in zip(new, stored, strict=True)}
        journals.drop_parts(connection, self._finished_journals())
        journals.close(connection, self._journal_ids)
        failed = {record.run["run_id"] for record in new if not record.finished}
        answered = (head for head in heads if head["run_id"] not in failed)
        by_journal = {self._journal_ids[h["run_id"]]: keys[h["identity"]] for h in answered}
        running.withdraw(connection, by_journal, self._journal_ids)
        found = [(job, keys[job.identity]) for job, _ in self._queued]
        self._add_to_experiment(connection, found)
        return found, new + [r for r in records if r.run["identity"] in already_ours]

    def _insert(self, connection: sa.Connection, records: list[Record]) -> list[int]:
        runs.save_inputs(connection, records, lambda _, input_id: self._plan.inputs[input_id])
        return runs.insert_runs(connection, records)

    def _linked(self, connection: sa.Connection, parent: Record) -> Record:
        """Link a run to its child runs, and store those whose identity has no run yet."""
        links = []
        for position, record in self._child_runs.get(parent.run["run_id"], {}).items():
            query = sa.select(tables.run.c.run_id).filter_by(identity=record.run["identity"])
            if not (run_id := connection.scalar(query.where(tables.REUSABLE))):
                self._insert(connection, [record])
            linked = run_id or record.run["run_id"]
            links.append({"role": child_runs.ROLE, "position": position, "linked_id": linked})
        return replace(parent, rows=parent.rows | {"run_link": links}) if links else parent

    def _add_to_experiment(self, connection: sa.Connection, found: Found) -> None:
        """Add stored runs and their child runs to the experiment, with its tags and note."""
        if not (keys := [key for _, key in found]):
            return
        jobs = {key: job for job, key in found}
        found = found + [(jobs[parent], key) for parent, key in child_runs.links(connection, keys)]
        keys = list(dict.fromkeys(key for _, key in found))
        experiments.join(connection, self._plan.experiment, keys, self._curves)
        by_tags: dict[tuple[tuple[str, str], ...], list[int]] = {}
        for job, key in found:
            by_tags.setdefault(tuple({**job.tags, **self._tags}.items()), []).append(key)
        for pairs, tagged in by_tags.items():
            annotations.set_tags(connection, tagged, dict(pairs))
        if self._note:
            annotations.add_note(connection, keys, self._note)
