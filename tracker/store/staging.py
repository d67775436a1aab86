"""The readings of unfinished runs, so that a killed launch goes on where it stopped."""

import json
from collections.abc import Iterable, Sequence

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from tracker.engine.readers.base import Reading
from tracker.schema.instruments import staged_reading
from tracker.store.database import Database
from tracker.text import stored_json


class Stage:
    def __init__(self, db: Database) -> None:
        self._db = db

    def load(self, identity: str) -> list[Reading]:
        query = sa.select(staged_reading.c.reading).filter_by(identity=identity)
        with self._db.reading() as connection:
            return [Reading(*stored_json(text)) for text in connection.scalars(query)]

    def discard(self, identity: str) -> None:
        self._db.write(lambda connection: clear(connection, [identity]))

    def save(self, identity: str, readings: Sequence[Reading]) -> None:
        """Another launch of the same run may have saved some of them."""
        names = staged_reading.columns.keys()
        rows = [dict(zip(names, (identity, *r.key, json.dumps(r)), strict=True)) for r in readings]
        insert = (sqlite.insert if self._db.path else postgresql.insert)(staged_reading)
        if rows:
            self._db.write(
                lambda connection: connection.execute(insert.on_conflict_do_nothing(), rows)
            )


def clear(connection: sa.Connection, identities: Iterable[str]) -> None:
    for identity in identities:
        connection.execute(staged_reading.delete().filter_by(identity=identity))
