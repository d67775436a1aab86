"""`tracker sql`: running a user's read-only statement."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from tracker.commands import options

if TYPE_CHECKING:
    from tracker.core.output import Output
    from tracker.store.database import Database


@click.command("sql")
@click.argument("query")
@options.database
@options.output
def command(query: str, db: Database, out: Output) -> None:
    """Run one read-only SQL statement.

    A QUERY of - is read from standard input. `tracker schema` lists what there is to ask.
    """
    from tracker.store.readonly import stream

    with stream(db, sys.stdin.read() if query == "-" else query) as rows:
        if not out.rows(rows) and out.is_table:
            out.sentence("No rows.")
