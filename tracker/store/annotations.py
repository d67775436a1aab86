"""Tags, notes and voids, each with its author and time. Repeating one adds nothing."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from tracker.core.provenance import user_name
from tracker.store import unfinished
from tracker.store.bulk import batches
from tracker.store.runs import among
from tracker.store.schema import annotation, run


def set_tags(connection: sa.Connection, keys: Sequence[int], tags: Mapping[str, str | None]) -> int:
    """Set tags on runs, and return how many changed. A value of None removes the tag."""
    changed = 0
    for name, value in tags.items():
        query = sa.select(annotation).filter_by(kind="tag", key=name)
        query = query.order_by(annotation.c.created_at, annotation.c.annotation_id)
        newest = {row.run_key: row for row in among(connection, query, annotation.c.run_key, keys)}
        # An inherited tag would go with its alias, so the run gets one of its own.
        now = {key: (row.value, row.inherited) for key, row in newest.items()}
        stale = [key for key in keys if now.get(key, (None, False)) != (value, False)]
        # A teammate's clock may be ahead, and this value must still be the newest.
        after = max((row.created_at for row in newest.values()), default=None)
        changed += add(connection, stale, "tag", name, value, after)
    return changed


def add_note(connection: sa.Connection, keys: Sequence[int], text: str) -> int:
    """Add a note to those runs that lack it from this user, and return how many they were."""
    query = sa.select(annotation.c.run_key).filter_by(kind="note", value=text, author=user_name())
    query = query.filter_by(inherited=False)
    noted = {key for (key,) in among(connection, query, annotation.c.run_key, keys)}
    return add(connection, [key for key in keys if key not in noted], "note", None, text)


def void(connection: sa.Connection, keys: Sequence[int], reason: str | None) -> int:
    """Mark runs as void. A failed run's unfinished work is dropped with it."""
    query = sa.select(run.c.run_key, run.c.identity, run.c.error).where(~run.c.void)
    found = among(connection, query, run.c.run_key, keys)
    fresh = [row.run_key for row in found]
    unfinished.clear(connection, (row.identity for row in found if row.error))
    for batch in batches(fresh):
        connection.execute(run.update().where(run.c.run_key.in_(batch)).values(void=True))
    if reason:  # a run that is void already keeps the reason as a note
        add_note(connection, sorted(set(keys) - set(fresh)), reason)
    return add(connection, fresh, "void", None, reason)


def add(
    connection: sa.Connection,
    keys: Iterable[int],
    kind: str,
    name: str | None,
    value: str | None,
    after: datetime | None = None,
) -> int:
    """Append one annotation to each run, dated later than `after`. Returns how many were added."""
    now = datetime.now(UTC)
    when = max(now, after + timedelta(microseconds=1)) if after else now
    shared = {"kind": kind, "key": name, "value": value, "author": user_name(), "created_at": when}
    rows = [
        {"annotation_id": uuid.uuid4().hex, "run_key": key, **shared} for key in dict.fromkeys(keys)
    ]
    if rows:
        connection.execute(annotation.insert(), rows)
    return len(rows)
