"""`tracker report`: writing the history's findings as one HTML page."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracker.commands import options
from tracker.commands.extensible import Extensible
from tracker.core.catalog import comparison_options
from tracker.core.messages import say

if TYPE_CHECKING:
    from tracker.analysis.filters import Filters
    from tracker.store.database import Database


@click.command("report", cls=Extensible, more_options=lambda: comparison_options().values())
@click.argument("name", metavar="[EXPERIMENT]", required=False)
@click.option(
    "--output", type=options.FILE, default="report.html", show_default=True, help="The page."
)
@options.database
@options.filters
def command(name: str | None, output: Path, db: Database, filters: Filters, **given: Any) -> None:
    """Write one HTML page on an experiment, or on all runs. It opens offline."""
    from dataclasses import replace

    from tracker.analysis.answer import ComparisonRequest
    from tracker.analysis.report import write_report

    if name:
        filters = replace(filters, experiments=[name, *(filters.experiments or ())])
        filters.check(db)
    written = write_report(db, ComparisonRequest(filters, given), output)
    say(f"Wrote {output}" if written else filters.nothing("runs"))
