"""`tracker import`: storing the logs that other programs wrote."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from shlex import quote
from typing import TYPE_CHECKING

import click

from tracker.commands import options
from tracker.core.text import count
from tracker.kinds import LOG_FORMATS

if TYPE_CHECKING:
    from tracker.core.output import Output


@click.command("import")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...", shell_complete=options.FILES)
@click.option("--experiment", metavar="NAME", help="Default: the name of the logs' folder.")
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    help="Give every run a parameter that its log lacks, such as seed=1.",
)
@click.option(
    "--only", type=click.Choice(LOG_FORMATS, case_sensitive=False), help="Import only this format."
)
@click.option("--tag", multiple=True, metavar="K=V", help="Tag every imported run.")
@click.option("--note", help="Add a note to every imported run.")
@options.mlflow
@options.address
@options.output
def command(
    paths: Sequence[str],
    experiment: str | None,
    settings: Sequence[str],
    only: str | None,
    tag: Sequence[str],
    note: str | None,
    mlflow: str,
    address: str | None,
    out: Output,
) -> bool:
    """Import the logs of trainings and evaluations.

    PATH is a file, or a folder to search. It finds a Trainer's trainer_state.json, TensorBoard's
    event files, Inspect's logs and lm-evaluation-harness's results. Importing a log again stores
    nothing new, and a log that has grown replaces its earlier run.
    """
    from tracker.core.address import resolve_address
    from tracker.core.arguments import LaunchOptions
    from tracker.kinds.external.logs.importing import REFUSED, import_logs
    from tracker.specs.documents import parse_override
    from tracker.store.database import Database

    chosen = LaunchOptions(options.pairs(tag, "--tag"), note, mlflow=mlflow)
    done = import_logs(
        address, paths, experiment, dict(map(parse_override, settings)), only, chosen
    )
    out.rows(done.table(), only=["run_id", "name", "outcome", "format", "points"])
    outcomes = Counter(row["outcome"] for row in done.rows)
    parts = ", ".join(f"{n:,} {outcome}" for outcome, n in outcomes.items())
    out.sentence(f"\n{done.experiment}: {count(len(done.rows), 'log')}, {parts}.")
    out.sentence("\nTo look further:")
    tracker = options.program(Database(resolve_address(address)))
    out.sentence(
        f"  {tracker} compare results --experiment {quote(done.experiment)} --plot runs.png"
    )
    return REFUSED in outcomes
