"""`tracker runs`: listing the runs, stored or in progress."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from tracker.commands import options
from tracker.core.catalog import KINDS, manifest_of
from tracker.core.messages import say
from tracker.core.status import Status
from tracker.core.text import suggest
from tracker.errors import InputError

if TYPE_CHECKING:
    from tracker.analysis.filters import Filters
    from tracker.core.output import Output
    from tracker.store.database import Database


@click.command("runs")
@click.option("--kind", metavar="KIND", help="Of this kind, such as landscape or external.")
@click.option("--status", type=click.Choice([*map(str, Status)]), help="With this status.")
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
    from tracker.analysis.listing import TABLE_COLUMNS, runs_query
    from tracker.store.readonly import fetch, stream
    from tracker.store.recovery import notices

    if kind and (kind := kind.lower()) not in KINDS:  # a plug-in's runs may be stored without it
        stored = [name for (name,) in fetch(db, "SELECT DISTINCT kind FROM run").rows]
        if kind not in stored:
            raise InputError(f"--kind {kind!r} is unknown. {suggest(kind, [*KINDS, *stored])}")
    if show_sql:
        print(runs_query(filters, kind, status), file=out.file)
        return
    with stream(db, runs_query(filters, kind, status, out.most)) as rows:
        if not out.rows(rows, only=TABLE_COLUMNS):
            what = " ".join(filter(None, (status, kind, "runs")))
            out.sentence(filters.nothing(what, kind and manifest_of(kind).example))
    for notice in notices(db):
        say(notice)
