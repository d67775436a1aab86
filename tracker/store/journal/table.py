"""Journals in the database. The caller holds the transaction.

A head is in `journal_head`, the parts are in `unfinished`, and the points are the run's own rows of
`run_metric`.
"""

import json
import math
import time
from collections.abc import Iterable, Mapping
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from tracker.core.text import stored_json
from tracker.store.bulk import batches
from tracker.store.journal.content import Content, Head, Series
from tracker.store.schema import journal_head, run, run_metric, unfinished

_PACKED_POINTS = "tracker.points."  # starts the parts that hold points in a journal of revision 13
_AS_JSON = ("owner", "details")
_POINTS_PER_STATEMENT = 2000


def heads(connection: sa.Connection, run_id: str | None = None) -> list[Head]:
    """The head of every run that is in progress, or was when its process died, or of one run."""
    query = sa.select(journal_head).order_by(journal_head.c.run_id)
    rows = connection.execute(query.filter_by(run_id=run_id) if run_id else query)
    return [
        Head(**dict(row) | {key: stored_json(row[key]) for key in _AS_JSON})
        for row in rows.mappings()
    ]


def put(connection: sa.Connection, head: Head) -> None:
    """Write a head, in place of any other of its run."""
    close(connection, [head.run_id])
    row = {column.name: getattr(head, column.name) for column in journal_head.columns}
    row |= {key: json.dumps(row[key]) for key in _AS_JSON} | {"seen": time.time()}
    connection.execute(journal_head.insert(), row)


def touch(connection: sa.Connection, head: Head) -> bool:
    """Write a sign of life. Returns False if the head is gone, or has another owner by now."""
    own = journal_head.update().filter_by(run_id=head.run_id, owner=json.dumps(head.owner))
    return bool(connection.execute(own.values(seen=time.time(), progress=head.progress)).rowcount)


def append(connection: sa.Connection, journal_id: str, run_key: int, new: Content) -> None:
    """Add parts to a journal, and points to its run."""
    _put_points(connection, run_key, new.series)
    if new.parts:
        insert = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(unfinished)
        connection.execute(
            insert.on_conflict_do_update(
                index_elements=["identity", "key"], set_={"content": insert.excluded.content}
            ),
            [
                {"identity": journal_id, "key": key, "content": json.dumps(part)}
                for key, part in new.parts.items()
            ],
        )


def _put_points(connection: sa.Connection, run_key: int, series: Series) -> None:
    """Write points in few statements, since after each this thread must wait for a busy loop."""
    rows = (
        (name, step, value if value == value else None)
        for name, points in series.items()
        for step, value in points.items()
    )
    mark = "?" if connection.dialect.name == "sqlite" else "%s"
    for batch in batches(rows, _POINTS_PER_STATEMENT):
        values = ",".join([f"({run_key},{mark},{mark},{mark})"] * len(batch))
        connection.exec_driver_sql(
            f"INSERT INTO run_metric (run_key, key, step, value) VALUES {values} "
            "ON CONFLICT (run_key, key, step) DO UPDATE SET value = excluded.value",
            tuple(each for row in batch for each in row),
        )


def parts(connection: sa.Connection, journal_id: str) -> dict[str, Any]:
    query = sa.select(*unfinished.c["key", "content"]).filter_by(identity=journal_id)
    return {key: stored_json(text) for key, text in sorted(connection.execute(query))}


def points(connection: sa.Connection, run_id: str) -> Series:
    """The series of a run, whatever its status."""
    query = sa.select(*run_metric.c["key", "step", "value"]).join(run).where(run.c.run_id == run_id)
    found: Series = {}
    for name, step, value in connection.execute(query):
        found.setdefault(name, {})[step] = math.nan if value is None else value
    return found


def last_steps(connection: sa.Connection, run_key: int) -> dict[str, int]:
    """The highest step of each series. It reads one row of each, however long they are."""
    point, found = run_metric.c, {}
    query = sa.select(point.key, point.step).filter_by(run_key=run_key)
    query = query.order_by(point.key.desc(), point.step.desc()).limit(1)
    row = connection.execute(query).first()
    while row:
        found[row.key] = row.step
        row = connection.execute(query.where(point.key < row.key)).first()
    return dict(sorted(found.items()))


def points_after(connection: sa.Connection, run_key: int, seen: Mapping[str, int]) -> Series:
    """A run's points beyond the step that was `seen` of each series, in the order of steps."""
    point, found = run_metric.c, {}
    for name, last in last_steps(connection, run_key).items():
        query = sa.select(point.step, point.value).filter_by(run_key=run_key, key=name)
        if name not in seen or last > seen[name]:
            query = query.where(point.step > seen[name]) if name in seen else query
            rows = connection.execute(query.order_by(point.step))
            found[name] = {step: math.nan if value is None else value for step, value in rows}
    return {name: points for name, points in found.items() if points}


def read(connection: sa.Connection, head: Head) -> Content:
    """Read all that a journal holds."""
    content = Content(series=points(connection, head.run_id))
    for key, part in parts(connection, head.journal_id).items():
        if key.startswith(_PACKED_POINTS):
            content.add_packed_series(part)
        else:
            content.parts[key] = part
    return content


def close(connection: sa.Connection, run_ids: Iterable[str]) -> None:
    """Drop the heads of runs that are no longer in progress. The parts stay, for a retry."""
    for batch in batches(run_ids):
        connection.execute(journal_head.delete().where(journal_head.c.run_id.in_(batch)))


def drop_parts(connection: sa.Connection, journal_ids: Iterable[str]) -> None:
    for batch in batches(journal_ids):
        connection.execute(unfinished.delete().where(unfinished.c.identity.in_(batch)))
