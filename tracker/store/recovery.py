"""Storing runs from their journals, for the kinds whose manifest has `from_journal`.

A run that ended during an outage waits in a local file, and the next command that opens the history
stores it. The journal of a killed program becomes a failed run when the user asks for that. The
head's `details` have the run's `provenance`, `tags`, `note` and `mlflow` mode.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from tracker.core.catalog import manifest_of
from tracker.core.jobs import Record
from tracker.core.messages import say, warn
from tracker.core.registry import load
from tracker.core.text import count, digest
from tracker.errors import InputError
from tracker.store import annotations, experiments, runs, sqlite_retry
from tracker.store.database import Database
from tracker.store.journal import files, folders, table
from tracker.store.journal.content import SECONDS_OF_SILENCE, Content, Head
from tracker.store.journal.folders import ENDED, OPEN, WAITING
from tracker.store.schema import provenance, run

KILLED = "its program was killed, and this is what it had logged"
_SECONDS_TO_WAIT = 5


class Stored(NamedTuple):
    """A run that was stored from its journal."""

    head: Head
    run_id: str
    keys: list[int]  # of the runs that this changed, with the new one last

    def __str__(self) -> str:
        return f"run {self.run_id[:8]}, {self.head.name}, into {self.head.experiment!r}"


def store(connection: sa.Connection, head: Head, content: Content) -> Stored:
    """Store a run and drop its journal. Doing so twice stores it once.

    A run that has not ended was killed. But a program that only slept may have been taken for
    killed. The run that was recovered from it is then voided, and the whole one gets another id.
    """
    table.drop(connection, [run_id := head.journal_id])
    query, changed = sa.select(*run.c["run_key", "error", "seconds"]), []
    while earlier := connection.execute(query.filter_by(run_id=run_id)).first():
        changed.append(earlier.run_key)
        if earlier.error != KILLED or (not head.ended and head.seconds == earlier.seconds):
            return Stored(head, run_id, changed)
        run_id = digest(run_id)
    annotations.void(connection, changed, f"its program went on, and is stored as run {run_id[:8]}")
    details = head.details
    runs.insert_missing(connection, provenance, details["provenance"])
    keys = runs.insert_runs(connection, [_record(head, content, run_id)])
    experiments.join(connection, head.experiment, keys, details["mlflow"] != "summary")
    annotations.set_tags(connection, keys, details["tags"])
    if details["note"]:
        annotations.add_note(connection, keys, details["note"])
    return Stored(head, run_id, changed + keys)


def _record(head: Head, content: Content, run_id: str) -> Record:
    if not (from_journal := manifest_of(head.kind).from_journal):
        raise InputError(f"a {head.kind} run is not recovered. Launch it again, and it resumes")
    job, result = load(from_journal)(head, content)
    if (error := head.error if head.ended else KILLED) is not None:
        result = replace(result, error=error, audit_ok=None)
    return Record.of(
        # Equal parameters do not make equal runs, since the code that computed them is unknown.
        job._replace(identity=digest([head.kind, run_id])),
        replace(result, seconds=head.seconds),
        run_id,
        datetime.fromtimestamp(head.started, UTC),
        head.details["provenance"]["provenance_id"],
    )


def store_file(db: Database, path: Path) -> Stored:
    """Store the run in a local journal, and delete this history's copies of the file.

    It raises FileNotFoundError if another process has stored the run first.
    """
    head, content = files.read(path)
    stored = db.write(lambda connection: store(connection, head, content))
    path.stat()
    for copy in folders.find(db.address, path.suffix):
        if copy.stem == head.journal_id:
            with suppress(OSError):
                copy.unlink()
                copy.parent.rmdir()  # if that was its last
    return stored


def store_abandoned(connection: sa.Connection, journal_id: str) -> Stored | None:
    """Store a run from its journal in the database, unless that is gone or in use again."""
    for head in table.heads(connection):
        if head.journal_id == journal_id and head.is_abandoned():
            return store(connection, head, table.read(connection, journal_id))
    return None


def store_waiting(db: Database) -> None:
    """Store the runs that ended while the history was out of reach. A failure is only reported."""
    for path in folders.find(db.address):
        try:
            if path.suffix == WAITING or files.read_head(path).is_abandoned():
                with sqlite_retry.at_most(_SECONDS_TO_WAIT):
                    stored = store_file(db, path)
                db.stored_on_opening.append(stored.run_id)
                mirrored = stored.head.details["mlflow"] != "off"
                advice = " `tracker sync` adds it to MLflow." if mirrored else ""
                say(f"Stored {stored}. It had waited in a local file.{advice}")
        except (FileNotFoundError, PermissionError):  # it is stored by now, or is another user's
            pass
        except Exception as error:  # a damaged journal must not keep the history from opening
            warn(f"The run in {path} is not stored yet: {error}.")


def recoverable(db: Database) -> list[tuple[Head, Path | None]]:
    """List the journals that runs can be stored from, each with its file if it has one here."""
    if db.is_placeholder:  # what is stored there is thrown away
        return []
    with db.reading() as connection:
        heads = {head.journal_id: head for head in table.heads(connection)}
    paths = {}
    for path in folders.find(db.address, OPEN, ENDED, WAITING):
        with suppress(OSError, InputError):
            head = files.read_head(path)
            seen = max(head.seen, heads.get(head.journal_id, head).seen)
            heads[head.journal_id], paths[head.journal_id] = head._replace(seen=seen), path
    return [(h, paths.get(key)) for key, h in heads.items() if manifest_of(h.kind).from_journal]


def notices(db: Database) -> Iterator[str]:
    """Tell the user of recordings that are not stored yet."""
    abandoned = [head.is_abandoned() for head, _ in recoverable(db)]
    if n := abandoned.count(True):
        yield f"{count(n, 'recording')} ended in a kill. `tracker recover` stores what was logged."
    if n := abandoned.count(False):
        yield (
            f"Still being recorded, and listed once finished: {count(n, 'run')}. A program on "
            f"another machine counts as killed after {SECONDS_OF_SILENCE // 60} silent minutes."
        )
