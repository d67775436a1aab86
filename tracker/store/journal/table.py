"""Journals in the database. The caller holds the transaction."""

import json
import time
from collections.abc import Iterable

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from tracker.core.text import stored_json
from tracker.store.bulk import batches
from tracker.store.journal.content import Content, Head
from tracker.store.schema import journal_head, unfinished

_POINTS = "tracker.points."  # starts the keys of the rows that hold points, which are numbered
_AS_JSON = ("owner", "details")


def heads(connection: sa.Connection) -> list[Head]:
    """The head of every run that is in progress, or was when its process died."""
    rows = connection.execute(sa.select(journal_head).order_by(journal_head.c.journal_id))
    return [
        Head(**dict(row) | {key: stored_json(row[key]) for key in _AS_JSON})
        for row in rows.mappings()
    ]


def touch(connection: sa.Connection, head: Head) -> bool:
    """Write a head, with now as its last sign of life. Returns whether it was there already."""
    existed = connection.execute(journal_head.delete().filter_by(journal_id=head.journal_id))
    row = {column.name: getattr(head, column.name) for column in journal_head.columns}
    row |= {key: json.dumps(row[key]) for key in _AS_JSON} | {"seen": time.time()}
    connection.execute(journal_head.insert(), row)
    return bool(existed.rowcount)


def append(connection: sa.Connection, journal_id: str, new: Content) -> None:
    """Add parts and points to a journal."""
    parts = dict(new.parts)
    if new.series:
        rows = sa.select(sa.func.count()).select_from(unfinished).filter_by(identity=journal_id)
        parts[f"{_POINTS}{connection.scalar(rows):012}"] = new.packed_series()
    if parts:
        insert = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(unfinished)
        connection.execute(
            insert.on_conflict_do_update(
                index_elements=["identity", "key"], set_={"content": insert.excluded.content}
            ),
            [
                {"identity": journal_id, "key": k, "content": json.dumps(v)}
                for k, v in parts.items()
            ],
        )


def read(connection: sa.Connection, journal_id: str) -> Content:
    """Read all that a journal holds."""
    query = sa.select(*unfinished.c["key", "content"]).filter_by(identity=journal_id)
    content = Content()
    for key, text in sorted(connection.execute(query)):
        if key.startswith(_POINTS):
            content.add_packed_series(stored_json(text))
        else:
            content.parts[key] = stored_json(text)
    return content


def close(connection: sa.Connection, journal_ids: Iterable[str]) -> None:
    """Drop the heads of runs that are no longer in progress. Their content stays, for a retry."""
    for batch in batches(journal_ids):
        connection.execute(journal_head.delete().where(journal_head.c.journal_id.in_(batch)))


def drop(connection: sa.Connection, journal_ids: Iterable[str]) -> None:
    """Drop whole journals."""
    for batch in batches(journal_ids):
        close(connection, batch)
        connection.execute(unfinished.delete().where(unfinished.c.identity.in_(batch)))
