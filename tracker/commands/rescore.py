from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from tracker.commands import launch, options

if TYPE_CHECKING:
    from tracker.output import Output
    from tracker.store.database import Database


@click.command("rescore")
@click.argument("run", required=False)
@click.option(
    "--outdated", is_flag=True, help="In place of RUN: every run that an older audit judged."
)
@click.option(
    "--instrument",
    metavar="NAME_OR_FILE",
    help="The version to score by. Default: the current one of the run's instrument.",
    shell_complete=options.FILES,
)
@click.option("--set", "settings", multiple=True, metavar="audit.KEY=VALUE", help="A threshold.")
@options.mlflow
@options.database
@options.output
def command(
    run: str | None,
    outdated: bool,
    instrument: str | None,
    settings: Sequence[str],
    mlflow: str,
    db: Database,
    out: Output,
) -> bool:
    """Score a run's stored readings again, with no model.

    The result is a new run that names its source. Keys, dimensions, human labels, norms and
    thresholds may differ; the words that the model read may not.
    """
    from tracker.choices import Options
    from tracker.inputs.documents import parse_override
    from tracker.instruments import rescoring
    from tracker.launch import execute, mirror, together

    plans = rescoring.plan(db, run, instrument, dict(map(parse_override, settings)), outdated)
    outcomes = [execute(db, plan, Options({}, mlflow=mlflow)) for plan in plans]
    if plans:
        launch.report(db, *together(plans, outcomes), out)
    else:
        out.sentence("Every profile has been judged by today's audit already.")
    for plan, outcome in zip(plans, outcomes, strict=True):
        mirror(db, plan, outcome, mlflow)
    return any(outcome.failed for outcome in outcomes)
