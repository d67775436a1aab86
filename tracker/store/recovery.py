"""Storing runs from their journals, for the kinds whose manifest has `from_journal`.

A run that ended during an outage waits in a local file, and the next command that opens the history
stores it. The journal of a killed program becomes a failed run when the user asks for that.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from tracker.core.catalog import manifest_of
from tracker.core.jobs import Record
from tracker.core.messages import say, warn
from tracker.core.status import Status
from tracker.core.text import count, digest
from tracker.errors import InputError
from tracker.store import annotations, sqlite_retry
from tracker.store.database import Database
from tracker.store.journal import files, folders, running, table
from tracker.store.journal.content import Content, Head
from tracker.store.journal.folders import ENDED, OPEN, WAITING
from tracker.store.schema import FINISHED, IN_PROGRESS, run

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
    query = sa.select(*run.c["run_key", "status", "error", "seconds"])
    run_id, killed = head.journal_id, []
    while earlier := connection.execute(query.filter_by(run_id=run_id)).first():
        if Status(earlier.status).in_progress:
            if not running.is_taken_over(connection, head, run_id):
                break
        elif earlier.error == KILLED:
            killed.append(earlier.run_key)
        is_same = head.seconds == earlier.seconds and head.ended != (earlier.error == KILLED)
        if is_same or not (head.ended or earlier.error == KILLED):
            return Stored(head, run_id, [*killed, earlier.run_key])
        run_id = digest(run_id)
    table.close(connection, [run_id])
    if not any(each.journal_id == head.journal_id for each in table.heads(connection)):
        table.drop_parts(connection, [head.journal_id])
    annotations.void(connection, killed, f"its program went on, and is stored as run {run_id[:8]}")
    error = head.error if head.ended else KILLED
    record = running.record_of(head._replace(run_id=run_id), content, error)
    key = running.insert(connection, head, record)
    if not earlier:  # it was never shown as running
        running.announce(connection, head, key)
    return Stored(head, run_id, [*killed, *_void_continued(connection, head, record), key])


def _void_continued(connection: sa.Connection, head: Head, record: Record) -> list[int]:
    """Void the runs whose points this one took over. A finished one gives way only to another."""
    query = sa.select(run.c.run_key).where(sa.true() if record.finished else ~FINISHED)
    query = query.where(run.c.run_id.in_(head.details.get("continues", [])), ~run.c.void)
    keys = connection.scalars(query).all() if "continues" in head.details else []
    annotations.void(connection, keys, f"it was continued as run {record.run['run_id'][:8]}")
    return list(keys)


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
            return store(connection, head, table.read(connection, head))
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
            if not (shown := heads.get(head.journal_id, head)).succeeds(head):
                heads[head.journal_id] = head._replace(seen=max(head.seen, shown.seen))
                paths[head.journal_id] = path
    return [(h, paths.get(key)) for key, h in heads.items() if manifest_of(h.kind).from_journal]


def notices(db: Database) -> Iterator[str]:
    """Tell the user what to do about runs whose process has died."""
    if n := sum(head.is_abandoned() for head, _ in recoverable(db)):
        yield (
            f"The program of {count(n, 'recording')} has died. `tracker recover` stores what was "
            "logged."
        )
    dead = sa.select(*run.c["run_id", "kind"]).filter_by(status=Status.DIED.value, void=False)
    with db.reading() as connection:
        rows = connection.execute(dead.where(IN_PROGRESS).order_by(run.c.run_key))
        ids = [run_id[:8] for run_id, kind in rows if not manifest_of(kind).from_journal]
    if ids:
        which = "RUN" if ids[8:] else " ".join(ids)
        yield (
            f"A launch that was interrupted or killed has left {count(len(ids), 'run')} "
            f"unfinished. Launch the same spec again to finish, or give up with `tracker void "
            f"{which}`."
        )
