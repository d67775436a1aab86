"""Tags, notes and voids, each with its author and time. Repeating one adds nothing."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from tracker.core.provenance import user_name
from tracker.core.text import digest
from tracker.store.bulk import batches
from tracker.store.runs import among
from tracker.store.schema import FINISHED, annotation, run

VOIDINGS = ("void", "unvoid")

# An upgrade puts this tag on the runs whose audit or finding is now known to be wrong.
OUTDATED = "outdated"
IS_OUTDATED = sa.exists().where(
    annotation.c.run_key == run.c.run_key, annotation.c.kind == "tag", annotation.c.key == OUTDATED
)


def mark_outdated(connection: sa.Connection, keys: Iterable[int], reason: str) -> int:
    """Tag runs whose audit or finding is known to be wrong, and return how many were new.

    `reason` is a sentence that says what is wrong and what to do. Copies of one history get the
    same rows wherever they are upgraded, so merging them doubles nothing.
    """
    query = sa.select(*run.c["run_key", "run_id", "created_at"]).where(~IS_OUTDATED)
    shared = {"kind": "tag", "key": OUTDATED, "value": reason, "author": "upgrade"}
    rows = [
        {"annotation_id": digest([run_id, reason])[:32], "run_key": key, "created_at": at, **shared}
        for key, run_id, at in among(connection, query, run.c.run_key, keys)
    ]
    if rows:
        connection.execute(annotation.insert(), rows)
    return len(rows)


def outdated(connection: sa.Connection, keys: Iterable[int]) -> dict[int, str]:
    """The reason for each of these runs that an upgrade has marked as outdated, by its key."""
    query = sa.select(*annotation.c["run_key", "value"]).filter_by(kind="tag", key=OUTDATED)
    return dict(among(connection, query, annotation.c.run_key, keys))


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
    """Mark runs as void."""
    return _set_void(connection, keys, reason, "void")


def unvoid(connection: sa.Connection, keys: Sequence[int], reason: str | None) -> int:
    """Undo the voids of runs. The caller then reconciles their duplicates."""
    return _set_void(connection, keys, reason, "unvoid")


def _set_void(connection: sa.Connection, keys: Sequence[int], reason: str | None, kind: str) -> int:
    query = sa.select(run.c.run_key).where(run.c.void != (kind == "void"))
    fresh = [key for (key,) in among(connection, query, run.c.run_key, keys)]
    flag_void(connection, dict.fromkeys(fresh, kind == "void"))
    if reason:  # a run that needs no change keeps the reason as a note
        add_note(connection, sorted(set(keys) - set(fresh)), reason)
    after = max((row.created_at for row in voidings(connection, fresh)), default=None)
    return add(connection, fresh, kind, None, reason, after)


def flag_void(connection: sa.Connection, wanted: Mapping[int, bool]) -> None:
    """Set the flag `void` of runs, by their keys.

    A finished run that comes back is an alias until its identity is settled, since another run may
    have taken its place meanwhile.
    """
    back = {"void": False, "alias": FINISHED}
    for state, values in (True, {"void": True}), (False, back):
        for batch in batches(key for key, void in wanted.items() if void == state):
            connection.execute(run.update().where(run.c.run_key.in_(batch)).values(values))


def voidings(connection: sa.Connection, keys: Iterable[int]) -> list[Any]:
    """These runs' own voids and unvoids."""
    query = sa.select(annotation).where(annotation.c.kind.in_(VOIDINGS), ~annotation.c.inherited)
    return among(connection, query, annotation.c.run_key, keys)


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
