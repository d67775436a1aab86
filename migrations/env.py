"""Alembic's entry point. The tracker hands it a connection; the `alembic` command does not."""

from typing import Any

from alembic import context
from sqlalchemy import Connection

from tracker.store.database import Database
from tracker.store.migrate import migrating
from tracker.store.revisions import VERSION_TABLE
from tracker.store.schema import whole_schema


def migrate(connection: Connection, **options: Any) -> None:
    context.configure(connection=connection, version_table=VERSION_TABLE, **options)
    context.run_migrations()


if given := context.config.attributes.get("connection"):
    migrate(given)
else:
    with Database(None, create=True) as db, migrating(db) as opened:
        migrate(opened, target_metadata=whole_schema(), render_as_batch=True)
