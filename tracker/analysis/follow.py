"""Watching one run's points arrive, for `tracker show --follow`."""

import time
from collections.abc import Iterator

import sqlalchemy as sa

from tracker.core.status import Status
from tracker.core.text import cell, count
from tracker.errors import InputError
from tracker.store import runs
from tracker.store.database import Database
from tracker.store.journal import running, table
from tracker.store.journal.content import Series
from tracker.store.schema import IN_PROGRESS, run

_SECONDS_BETWEEN_LOOKS = 0.5
_MOST_LINES = 20  # at one look


def newest_running(db: Database) -> str:
    """The id of the running run that began last."""
    query = sa.select(run.c.run_id).where(IN_PROGRESS, run.c.status == Status.RUNNING.value)
    with db.reading() as connection:
        if found := connection.scalar(query.order_by(run.c.created_at.desc())):
            return found
    raise InputError("no run is running. `tracker runs` lists the others")


def follow(db: Database, prefix: str) -> Iterator[str]:
    """Yield a line for each step that a run logs, and for its progress, until it stops running."""
    with db.reading() as connection:
        key, run_id = runs.find_run(connection, prefix)
    state = sa.select(*run.c["status", "name"]).filter_by(run_id=run_id)
    seen: dict[str, int] = {}
    progress, is_first = None, True
    while True:
        with db.reading() as connection:
            now = connection.execute(state).first()
            is_running = now is not None and now.status == Status.RUNNING
            if now is None or (is_first and not is_running):
                return
            new = table.points_after(connection, key, seen)
            heads = table.heads(connection, run_id)
        if is_first:
            yield f"Following {run_id[:8]}, {now.name}. Ctrl-C stops watching, and not the run."
        seen |= {name: max(points) for name, points in new.items()}
        yield from _lines(new)
        if not is_running:
            return
        for head in heads:
            if head.progress != progress and (progress := head.progress):
                yield f"done: {progress}"
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        running.mark_dead(db)
        is_first = False


def _lines(new: Series) -> Iterator[str]:
    steps = sorted({step for points in new.values() for step in points})
    if skipped := len(steps[:-_MOST_LINES]):
        yield f"({count(skipped, 'earlier step')} not shown)"
    for step in steps[-_MOST_LINES:]:
        values = (f"{name}={cell(each[step])}" for name, each in new.items() if step in each)
        yield f"step {step}: {'  '.join(values)}"
