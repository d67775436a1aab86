"""`tracker experiment`: listing and renaming experiments, and moving runs into and out of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from tracker.commands import options
from tracker.core.messages import say
from tracker.core.text import count

if TYPE_CHECKING:
    from tracker.analysis.filters import Filters
    from tracker.core.output import Output
    from tracker.store.database import Database


@click.group("experiment")
def command() -> None:
    """List and rename experiments, and add or remove their runs."""


@command.command("list")
@options.database
@options.output
def list_(db: Database, out: Output) -> None:
    """List the experiments, the latest first.

    The column `shared` counts the runs that are in another experiment too.
    """
    from tracker.history import edit_experiments

    if not out.rows(edit_experiments.listing(db)):
        out.sentence("No experiments yet. `tracker launch` runs an example.")


@command.command()
@click.argument("old")
@click.argument("new")
@click.option("--combine", is_flag=True, help="Allow NEW to exist, and keep the runs of both.")
@options.mlflow
@options.database
def rename(old: str, new: str, combine: bool, mlflow: str, db: Database) -> None:
    """Give an experiment another name."""
    from tracker.history import edit_experiments

    n = edit_experiments.rename(db, old, new, combine, mlflow)
    say(f"{count(n, 'run')} moved from {old!r} to {new!r}. Change the name in its spec too.")


@command.command()
@click.argument("name")
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@options.dry_run
@options.mlflow
@options.database
@options.filters
@options.output
def remove(
    name: str,
    runs: Sequence[str],
    dry_run: bool,
    mlflow: str,
    db: Database,
    filters: Filters,
    out: Output,
) -> None:
    """Take runs out of an experiment; by default all of them.

    Nothing is voided or deleted, and the runs stay in their other experiments.
    """
    from tracker.history import edit_experiments

    gone = edit_experiments.remove(db, name, runs or None, filters, dry_run, mlflow)
    options.report_change(gone, f"taken out of {name!r}", dry_run, out, filters.nothing("runs"))


@command.command()
@click.argument("name")
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@options.mlflow
@options.database
@options.filters
def add(name: str, runs: Sequence[str], mlflow: str, db: Database, filters: Filters) -> None:
    """Put stored runs into an experiment, which may be a new one."""
    from tracker.history import edit_experiments

    added = edit_experiments.add(db, name, runs or None, filters, mlflow)
    say(f"{count(added, 'run')} added to {name!r}.")
