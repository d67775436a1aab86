from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracker.commands import options

if TYPE_CHECKING:
    from tracker.queries.filters import Filters
    from tracker.store.database import Database


@click.command("report")
@click.argument("name", metavar="[EXPERIMENT]", required=False)
@click.option(
    "--output", type=options.FILE, default="report.html", show_default=True, help="The page."
)
@options.profiles
@options.database
@options.filters
def command(
    name: str | None, output: Path, baseline: str | None, pool: bool, db: Database, filters: Filters
) -> None:
    """Write one HTML page on an experiment, or on all runs. It opens offline."""
    from dataclasses import replace

    from tracker.compare.answer import Ask
    from tracker.progress import say
    from tracker.report import write_report

    if name:
        filters = replace(filters, experiments=[name, *filters.experiments])
        filters.check(db)
    written = write_report(db, Ask(filters, baseline, pool), output)
    say(f"Wrote {output}" if written else filters.nothing("runs"))
