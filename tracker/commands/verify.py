"""`tracker verify`: computing stored runs again, and comparing the results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from tracker.commands import options
from tracker.commands.extensible import Extensible
from tracker.core.catalog import verify_options
from tracker.core.rows import Rows

if TYPE_CHECKING:
    from tracker.analysis.filters import Filters
    from tracker.core.output import Output
    from tracker.store.database import Database


@click.command("verify", cls=Extensible, more_options=lambda: verify_options().values())
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@click.option("--all", "every", is_flag=True, help="Every finished, unvoided run.")
@click.option("--sample", type=click.IntRange(1), metavar="N", help="N of them, at random.")
@options.mlflow
@options.database
@options.filters
@options.output
def command(
    runs: Sequence[str],
    every: bool,
    sample: int | None,
    mlflow: str,
    db: Database,
    filters: Filters,
    out: Output,
    **given: Any,
) -> bool:
    """Compute stored runs again from the database alone, and compare.

    The outcome is recorded under your name. Exits with 1 if a run differs.
    """
    from collections import Counter

    from tracker.history.verify import Verified, choose, verify

    keys = choose(db, runs or None, every, sample, filters)
    found = sorted(verify(db, keys, given, mlflow), key=lambda v: v.result != "differs")
    out.rows(Rows(Verified._fields, found), only=Verified._fields[:4])
    for run in found[: out.most]:
        if run.difference:
            out.sentence(f"{run.run_id[:8]}, stored against new: {run.difference}", bullet=True)
    counts = Counter(run.result for run in found)
    out.sentence(
        ", ".join(f"{n:,} {result}" for result, n in counts.items()) or filters.nothing("runs")
    )
    return bool(counts["differs"])
