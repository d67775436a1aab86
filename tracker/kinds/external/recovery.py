"""Finding the journals of killed programs, and storing them as failed runs."""

import platform
import time
from collections.abc import Iterator
from functools import partial

import psutil
import sqlalchemy as sa

from tracker.core.choices import check_mlflow
from tracker.core.messages import say
from tracker.core.rows import Row
from tracker.core.text import count
from tracker.kinds.external import journal
from tracker.mirror import sync
from tracker.store.database import Database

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


def notices(db: Database) -> Iterator[str]:
    """Tell the user of recordings that are not runs yet."""
    with db.reading() as connection:
        abandoned = [is_abandoned(head) for head in journal.heads(connection)]
    if n := abandoned.count(True):
        yield f"{count(n, 'recording')} ended in a kill. `tracker recover` stores what was logged."
    if n := abandoned.count(False):
        yield (
            f"Still being recorded, and listed once finished: {count(n, 'run')}. A program on "
            f"another machine counts as killed after {SECONDS_OF_SILENCE // 60} silent minutes."
        )


def recover(db: Database, mlflow: str) -> list[str]:
    """Store each abandoned journal as a failed run, and return the runs' ids."""
    check_mlflow(mlflow)
    with db.reading() as connection:
        found = list(filter(is_abandoned, journal.heads(connection)))
    recovered = []
    for head in found:
        if stored := db.write(partial(_store, head=head)):
            keys, run_id = stored
            recovered.append(run_id)
            say(f"Recovered run {run_id[:8]}, {head['name']}, into {head['experiment']!r}.")
            sync.after_launch(
                db, head["experiment"], keys, "off" if head["mlflow"] == "off" else mlflow
            )
    return recovered


def _store(connection: sa.Connection, head: Row) -> tuple[list[int], str] | None:
    if not any(
        now["run_id"] == head["run_id"] and is_abandoned(now) for now in journal.heads(connection)
    ):
        return None  # someone else has recovered it, or its program has written again
    return journal.store(connection, head, journal.read(connection, head), journal.KILLED)
