"""Storing the runs that their own programs could not store.

A run that has ended waits in a local journal, and whichever command next opens the history stores
it. The journals of killed programs become failed runs when the user asks for that.
"""

import platform
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import sqlalchemy as sa

from tracker.core.arguments import check_mlflow
from tracker.core.messages import say, warn
from tracker.core.rows import Row
from tracker.core.text import count
from tracker.errors import InputError
from tracker.kinds.external import journal, journal_file
from tracker.mirror import sync
from tracker.store import local_journals, sqlite_retry
from tracker.store.database import Database
from tracker.store.local_journals import ENDED, OPEN, WAITING

_SECONDS_TO_WAIT = 5
SECONDS_OF_SILENCE = 300


def this_process() -> Row:
    """What tells this process from any other, also from a later one with the same process id."""
    own = psutil.Process()
    return {"host": platform.node(), "pid": own.pid, "born": own.create_time()}


def is_abandoned(head: Row) -> bool:
    """Whether a journal's program has ended. On another machine, only its silence can tell."""
    owner = head["process"]
    if owner["host"] != platform.node():
        return time.time() - head["seen"] > SECONDS_OF_SILENCE
    try:
        found = psutil.Process(owner["pid"])
        return (
            found.status() == psutil.STATUS_ZOMBIE or abs(found.create_time() - owner["born"]) > 2
        )
    except psutil.Error:
        return True


def store_waiting(db: Database) -> None:
    """Store the runs that ended while the history was out of reach. A failure is only reported."""
    for path in local_journals.find(db.address):
        try:
            if path.suffix == WAITING or is_abandoned(journal_file.read_head(path)):
                with sqlite_retry.at_most(_SECONDS_TO_WAIT):
                    head, _, run_id = _store_file(db, path)
                db.caught_up.append(run_id)
                pending = " `tracker sync` adds it to MLflow." * (head["mlflow"] != "off")
                say(f"Stored {_described(head, run_id)}. It had waited in a local file.{pending}")
        except (FileNotFoundError, PermissionError):  # it is stored by now, or is another user's
            pass
        except Exception as error:  # a damaged journal must not keep the history from opening
            warn(f"The run in {path} is not stored yet: {error}.")


def notices(db: Database) -> Iterator[str]:
    """Tell the user of recordings that are not runs yet."""
    abandoned = [is_abandoned(head) for head, _ in _journals(db)]
    if n := abandoned.count(True):
        yield f"{count(n, 'recording')} ended in a kill. `tracker recover` stores what was logged."
    if n := abandoned.count(False):
        yield (
            f"Still being recorded, and listed once finished: {count(n, 'run')}. A program on "
            f"another machine counts as killed after {SECONDS_OF_SILENCE // 60} silent minutes."
        )


def recover(db: Database, mlflow: str, files: tuple[Path, ...] = ()) -> list[str]:
    """Store each abandoned journal, or else these files. Returns the ids of the new runs."""
    check_mlflow(mlflow)
    if db.stand_in and files:
        raise InputError("there is no history to store the run in. `tracker db upgrade` makes one")
    found: list[tuple[Row, Path | None]] = [(journal_file.read_head(path), path) for path in files]
    recovered = list(db.caught_up)
    for head, path in found or [each for each in _journals(db) if is_abandoned(each[0])]:
        try:
            stored = _store_file(db, path)[1:] if path else db.write(partial(_store, head=head))
        except FileNotFoundError:  # someone else has recovered it
            continue
        if stored:
            keys, run_id = stored
            recovered.append(run_id)
            say(f"Recovered {_described(head, run_id)}.")
            sync.after_launch(
                db, head["experiment"], keys, "off" if head["mlflow"] == "off" else mlflow
            )
    return recovered


def _described(head: Row, run_id: str) -> str:
    return f"run {run_id[:8]}, {head['name']}, into {head['experiment']!r}"


def _journals(db: Database) -> list[tuple[Row, Path | None]]:
    """The head of each recording that is not a run yet, with its local file if it has one here."""
    if db.stand_in:  # what is stored there is thrown away
        return []
    with db.reading() as connection:
        found = {head["run_id"]: head for head in journal.heads(connection)}
    files = {}
    for path in local_journals.find(db.address, OPEN, ENDED, WAITING):
        with suppress(OSError, InputError):
            head = journal_file.read_head(path)
            seen = max(head["seen"], found.get(head["run_id"], head)["seen"])
            found[head["run_id"]], files[head["run_id"]] = head | {"seen": seen}, path
    return [(head, files.get(run_id)) for run_id, head in found.items()]


def _store_file(db: Database, path: Path) -> tuple[Row, list[int], str]:
    """Store a local journal, and delete the copies of it that this history's folders have."""
    head, logged = journal_file.read(path)
    keys, run_id = db.write(lambda connection: journal.store(connection, head, logged))
    path.stat()  # if it is gone, another process has stored the run too, and reports it
    for copy in local_journals.find(db.address, path.suffix):
        if copy.stem == head["run_id"]:
            with suppress(OSError):
                copy.unlink()
                copy.parent.rmdir()  # if that was its last
    return head, keys, run_id


def _store(connection: sa.Connection, head: Row) -> tuple[list[int], str] | None:
    if not any(
        now["run_id"] == head["run_id"] and is_abandoned(now) for now in journal.heads(connection)
    ):
        return None  # someone else has recovered it, or its program has written again
    return journal.store(connection, head, journal.read(connection, head))
