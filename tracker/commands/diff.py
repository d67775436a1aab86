"""`tracker diff`: what differs between two runs."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from tracker.commands import options

if TYPE_CHECKING:
    from tracker.core.output import Output
    from tracker.store.database import Database


@click.command("diff")
@click.argument("first", metavar="RUN")
@click.argument("second", metavar="RUN")
@options.database
@options.output
def command(first: str, second: str, db: Database, out: Output) -> None:
    """What differs between two runs: spec, results, audit and provenance."""
    from tracker.analysis.difference import difference

    views, rows = difference(db, first, second)
    for which, view in zip(("first", "second"), views, strict=True):
        run = view.run
        out.sentence(f"{which}: {run['run_id'][:8]}, {run['name']}: {run['finding']}.", bullet=True)
    if not out.rows(rows, "Differences"):
        out.sentence("Nothing differs.")
