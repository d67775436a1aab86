"""`tracker runs`: listing the stored runs."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from tracker.commands import options
from tracker.commands.extensible import Names
from tracker.core.registry import KINDS

if TYPE_CHECKING:
    from tracker.core.output import Output
    from tracker.questions.filters import Filters
    from tracker.store.database import Database


@click.command("runs")
@click.option("--kind", type=Names(KINDS.keys), help="Of this kind.")
@click.option("--status", type=click.Choice(["finished", "failed"]), help="With this status.")
@options.show_sql
@options.database
@options.filters
@options.output
def command(
    kind: str | None,
    status: str | None,
    show_sql: bool,
    db: Database,
    filters: Filters,
    out: Output,
) -> None:
    """List runs, newest first."""
    from tracker.questions.listing import runs_query, table_columns
    from tracker.store.readonly import stream

    if show_sql:
        print(runs_query(filters, kind, status), file=out.file)
        return
    with stream(db, runs_query(filters, kind, status, out.most)) as rows:
        if not out.rows(rows, only=table_columns()):
            what = " ".join(filter(None, (status, kind, "runs")))
            out.sentence(filters.nothing(what, kind and KINDS[kind].example))
