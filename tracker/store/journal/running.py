"""The row of `run` through which a journal's run can be seen while it is in progress.

The row is made with the journal's head, joins its experiment, and gets its tags and its note. When
the run is stored, it takes that row's place, and so keeps its id and whatever people have added.

The head's `details` have the run's `provenance`, `tags`, `note` and `mlflow` mode. Those of a job
have its stored fields too, as `job`.
"""

import time
import uuid
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from tracker.core.catalog import manifest_of
from tracker.core.jobs import Computed, Job, Record
from tracker.core.registry import load
from tracker.core.rows import Row
from tracker.core.status import Status
from tracker.core.text import digest
from tracker.errors import InputError, TrackerError
from tracker.store import annotations, experiments, runs, sqlite_retry
from tracker.store.database import Database
from tracker.store.journal import table
from tracker.store.journal.content import Content, Head
from tracker.store.schema import IN_PROGRESS, annotation, membership, provenance, run, run_metric

_SECONDS_TO_MARK = 2


def touch(connection: sa.Connection, head: Head) -> int | None:
    """Write a sign of life, and return the run's key. None means that it has yet to `begin`."""
    if not table.touch(connection, head):
        return None
    alive = run.update().filter_by(run_id=head.run_id).where(IN_PROGRESS)
    alive = alive.values(status=Status.RUNNING.value, seconds=time.time() - head.started)
    return connection.scalar(alive.returning(run.c.run_key))


def begin(connection: sa.Connection, head: Head) -> tuple[Head, int]:
    """Show a run as running. Returns its head, which may have another `run_id`, and its key."""
    is_job = "job" in head.details
    head = head._replace(run_id=(_id_of_job if is_job else _id_of_recording)(connection, head))
    if is_job:
        started = datetime.fromtimestamp(head.started, UTC)
        origin = head.details["provenance"]["provenance_id"]
        record = Record.of(Job(**head.details["job"]), Computed(), head.run_id, started, origin)
    else:
        record = record_of(head, Content(), None)
        table.drop_parts(connection, [head.journal_id])  # its owner writes them all again
    state = {"status": Status.RUNNING.value, "started_at": record.run["created_at"]}
    state["seconds"] = time.time() - head.started
    key = insert(connection, head, replace(record, run=record.run | state))
    announce(connection, head, key)
    table.put(connection, head)
    return head, key


def _id_of_job(connection: sa.Connection, head: Head) -> str:
    """A job goes on with the run of an earlier try that has died."""
    if dead := _dead(connection, [head.journal_id]):
        return str(dead[0].run_id)
    taken = connection.scalar(sa.select(run.c.run_key).filter_by(run_id=head.run_id))
    return uuid.uuid4().hex if taken else head.run_id


def _id_of_recording(connection: sa.Connection, head: Head) -> str:
    """A recording that was taken for killed while it slept goes on under an id made of its own."""
    run_id, query = head.journal_id, sa.select(run.c.status)
    while status := connection.scalar(query.filter_by(run_id=run_id)):
        if Status(status).in_progress and not is_taken_over(connection, head, run_id):
            break
        run_id = digest(run_id)
    return run_id


def is_taken_over(connection: sa.Connection, head: Head, run_id: str) -> bool:
    """Whether a later process than this head's has resumed the run."""
    return any(other.succeeds(head) for other in table.heads(connection, run_id))


def record_of(head: Head, content: Content, error: str | None) -> Record:
    """Make a run from its journal alone, for a kind whose manifest has `from_journal`."""
    if not (from_journal := manifest_of(head.kind).from_journal):
        raise InputError(f"a {head.kind} run is not recovered. Launch it again, and it resumes")
    job, result = load(from_journal)(head, content)
    if error is not None:
        result = replace(result, error=error, audit_ok=None)
    return Record.of(
        # Equal parameters do not make equal runs, since the code that computed them is unknown.
        job._replace(identity=digest([head.kind, head.run_id])),
        replace(result, seconds=head.seconds),
        head.run_id,
        datetime.fromtimestamp(head.details.get("first_started", head.started), UTC),
        head.details["provenance"]["provenance_id"],
    )


def insert(connection: sa.Connection, head: Head, record: Record) -> int:
    """Write a run with the provenance in its head, and return its key."""
    runs.insert_missing(connection, provenance, head.details["provenance"])
    return runs.insert_runs(connection, [record])[0]


def announce(connection: sa.Connection, head: Head, key: int) -> None:
    """Add a run to the experiment in its head, with the tags and the note there."""
    experiments.join(connection, head.experiment, [key], head.details["mlflow"] != "summary")
    annotations.set_tags(connection, [key], head.details["tags"])
    if head.details["note"]:
        annotations.add_note(connection, [key], head.details["note"])


def withdraw(connection: sa.Connection, stored: Mapping[str, int], own: Collection[str]) -> None:
    """Remove the tries of jobs that another run has answered, and move their notes to that run.

    `stored` has that run's key by the job's identity. The tries that are removed are those that
    have died, and those with the ids `own`.
    """
    tries = sa.select(*run.c["run_key", "run_id", "identity"]).where(IN_PROGRESS)
    if not (found := [row for row in connection.execute(tries) if row.identity in stored]):
        return
    gone = {*own, *(row.run_id for row in _dead(connection, [row.identity for row in found]))}
    for key, run_id, identity in (row for row in found if row.run_id in gone):
        notes = annotation.update().filter_by(run_key=key, kind="note")
        connection.execute(notes.values(run_key=stored[identity]))
        for part in annotation, membership, run_metric, run:
            connection.execute(part.delete().filter_by(run_key=key))
        table.close(connection, [run_id])


def _dead(connection: sa.Connection, identities: Collection[str]) -> list[Any]:
    query = sa.select(*run.c["run_id", "status"]).where(IN_PROGRESS, ~run.c.void)
    return [
        row
        for row in runs.among(connection, query, run.c.identity, identities)
        if row.status == Status.DIED
        or all(head.is_abandoned() for head in table.heads(connection, row.run_id))
    ]


def mark_dead(db: Database) -> None:
    """Give the status `died` to each running run whose process has ended.

    A reader that may not write, or would have to wait, leaves it to the next.
    """

    def abandoned(connection: sa.Connection) -> list[str]:
        query = sa.select(run.c.run_id).where(IN_PROGRESS, run.c.status == Status.RUNNING.value)
        ids = set(connection.scalars(query))
        heads = table.heads(connection) if ids else []
        return [head.run_id for head in heads if head.run_id in ids and head.is_abandoned()]

    with suppress(TrackerError), sqlite_retry.at_most(_SECONDS_TO_MARK):
        with db.reading() as connection:
            if not abandoned(connection):
                return
        db.write(lambda connection: _set_died(connection, abandoned(connection)))


def give_up(db: Database, launch: Row) -> None:
    """Mark the jobs that a stopped launch leaves behind, as its process may live on in a notebook.

    `launch` is the owner of their heads.
    """

    def mark(connection: sa.Connection) -> None:
        _set_died(connection, [h.run_id for h in table.heads(connection) if h.owner == launch])

    with suppress(TrackerError), sqlite_retry.at_most(_SECONDS_TO_MARK):
        db.write(mark)


def _set_died(connection: sa.Connection, run_ids: Collection[str]) -> None:
    chosen = run.update().where(IN_PROGRESS, run.c.run_id.in_(run_ids))
    connection.execute(chosen.values(status=Status.DIED.value))
