"""`tracker db`: looking at the database's schema revision, and upgrading it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from tracker.commands import options

if TYPE_CHECKING:
    from tracker.core.output import Output


@click.group("db")
def command() -> None:
    """The database's schema revision."""


@command.command()
@options.address
@options.output
def status(address: str | None, out: Output) -> None:
    """Where the database is, its revision, and how many runs it has."""
    from tracker.core.rows import Rows
    from tracker.store import migrate

    out.rows(Rows.of([migrate.status(address)]))


@command.command()
@options.address
def upgrade(address: str | None) -> None:
    """Set up or upgrade the schema. A SQLite file is copied first."""
    from tracker.core.messages import say
    from tracker.migrations import HEAD
    from tracker.store import migrate
    from tracker.store.database import Database

    with Database(address, create=True) as db:
        found = migrate.upgrade(db)
    done = "already" if found == HEAD else f"upgraded from {found}, and" if found else "set up, and"
    say(f"{db.name} is {done} at revision {HEAD}.")
