"""Alembic's entry point. The tracker hands it a connection; the `alembic` command does not."""

from alembic import context
from sqlalchemy import Connection

from tracker.migrations import VERSION_TABLE
from tracker.schema import metadata
from tracker.store.database import Database


def migrate(connection: Connection) -> None:
    context.configure(connection=connection, target_metadata=metadata, version_table=VERSION_TABLE)
    context.run_migrations()


if given := context.config.attributes.get("connection"):
    migrate(given)
else:
    with Database(None, create=True) as db:
        if db.path:
            db.path.parent.mkdir(parents=True, exist_ok=True)
        with db.writing() as opened:
            migrate(opened)
