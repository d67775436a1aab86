from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from tracker.commands import options
from tracker.settings import OPENAI

if TYPE_CHECKING:
    from tracker.output import Output
    from tracker.queries.filters import Filters
    from tracker.store.database import Database


@click.command("verify")
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@click.option("--all", "every", is_flag=True, help="Every finished, unvoided run.")
@click.option("--sample", type=click.IntRange(1), metavar="N", help="N of them, at random.")
@click.option(
    "--items", type=click.IntRange(1), default=3, metavar="N", help="Items to read again (3)."
)
@click.option(
    "--model",
    "folders",
    multiple=True,
    metavar="DIR",
    help="A model's folder.",
    shell_complete=options.FILES,
)
@click.option("--download", is_flag=True, help="Fetch hub models that are not on this machine.")
@click.option("--api-key-env", metavar="NAME", help="The variable with a server's key.")
@click.option(
    "--base-url",
    default=OPENAI,
    metavar="URL",
    help="The one server that is sent that key. Default: OpenAI's.",
)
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
    **models: Any,
) -> bool:
    """Compute stored runs again from the database alone, and compare.

    The outcome is recorded under your name. Exits with 1 if a run differs.
    """
    from collections import Counter

    from tracker.rows import Rows
    from tracker.team.verify import Models, Verified, choose, verify

    keys = choose(db, runs, every, sample, filters)
    found = sorted(verify(db, keys, Models(**models), mlflow), key=lambda v: v.result != "differs")
    out.rows(Rows(Verified._fields, found), only=Verified._fields[:4])
    for run in found[: out.most]:
        if run.difference:
            out.sentence(f"{run.run_id[:8]}, stored against new: {run.difference}", bullet=True)
    counts = Counter(run.result for run in found)
    out.sentence(
        ", ".join(f"{n:,} {result}" for result, n in counts.items()) or filters.nothing("runs")
    )
    return bool(counts["differs"])
