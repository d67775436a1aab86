"""`tracker sql`: running a user's read-only statement."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from tracker.commands import options
from tracker.core.messages import say

if TYPE_CHECKING:
    from tracker.core.output import Output
    from tracker.store.database import Database


@click.command("sql")
@click.argument("query")
@click.option(
    "--param", multiple=True, metavar="NAME=VALUE", help="The value of :NAME in the query."
)
@options.database
@options.output
def command(query: str, param: Sequence[str], db: Database, out: Output) -> None:
    """Run one read-only SQL statement.

    A QUERY of - is read from standard input. A VALUE that reads as JSON, such as 0.5 or [1, 2],
    is taken as such, and any other as text. `tracker schema` lists the views.
    """
    from tracker.analysis.in_progress import missing_from
    from tracker.store.readonly import stream

    params = {name: _typed(text) for name, text in options.pairs(param, "--param").items()}
    query = sys.stdin.read() if query == "-" else query
    with stream(db, query, params) as rows:
        if not out.rows(rows) and out.is_table:
            out.sentence("No rows.")
    if hint := missing_from(db, query):
        say(hint)


def _typed(text: str) -> object:
    import json

    try:
        return json.loads(text)
    except ValueError:
        return text
