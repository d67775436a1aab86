"""`tracker sync`: bringing the MLflow mirror up to date."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from tracker.commands import options
from tracker.core.messages import say
from tracker.core.text import count
from tracker.errors import MirrorError

if TYPE_CHECKING:
    from tracker.store.database import Database


@click.command("sync")
@click.option("--experiment", multiple=True, metavar="NAME", help="Only this experiment.")
@click.option("--curves", is_flag=True, help="Add curves to runs that have only summaries.")
@options.database
def command(experiment: Sequence[str], curves: bool, db: Database) -> None:
    """Bring the MLflow mirror up to date.

    It draws each experiment's pictures, and puts back whatever was deleted or lost there.
    """
    from tracker.mirror.client import address
    from tracker.mirror.sync import sync

    try:
        written = sync(db, experiment, curves)
    except MirrorError as error:
        raise MirrorError(f"{error}. Repeat `tracker sync` when MLflow is back") from None
    say(f"{address()} is up to date: {count(written, 'run')} written.")
