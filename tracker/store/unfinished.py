"""The saved parts of runs that are not yet whole, so that a killed launch goes on from them."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from tracker.core.jobs import Context, Job
from tracker.core.progress import Advance, progress
from tracker.core.text import stored_json
from tracker.store.database import Database
from tracker.store.schema import unfinished


class StoredContext(Context):
    """The context of a job in the launching process, which has the database and the terminal."""

    def __init__(self, job: Job, db: Database) -> None:
        super().__init__(job)
        self._db = db

    @contextmanager
    def progress(self, total: int, unit: str = "") -> Iterator[Advance]:
        with progress(self.job.name, total, unit) as advance:
            yield advance

    def load(self) -> dict[str, Any]:
        query = sa.select(*unfinished.c["key", "content"]).filter_by(identity=self.job.identity)
        with self._db.reading() as connection:
            return {key: stored_json(text) for key, text in connection.execute(query).all()}

    def save(self, parts: Mapping[str, Any]) -> None:
        """Save finished parts. Any that another launch of this run has saved stay as they are."""
        rows = [
            {"identity": self.job.identity, "key": key, "content": json.dumps(part)}
            for key, part in parts.items()
        ]
        insert = (sqlite.insert if self._db.path else postgresql.insert)(unfinished)
        if rows:
            self._db.write(lambda c: c.execute(insert.on_conflict_do_nothing(), rows))

    def discard(self) -> None:
        self._db.write(lambda connection: clear(connection, [self.job.identity]))


def clear(connection: sa.Connection, identities: Iterable[str]) -> None:
    """Drop what was saved of these runs."""
    for identity in identities:
        connection.execute(unfinished.delete().filter_by(identity=identity))
