"""`tracker ui`: serving MLflow's UI on this machine."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import click

from tracker.commands import options

if TYPE_CHECKING:
    from tracker.store.database import Database


@click.command("ui")
@click.option(
    "--port", type=click.IntRange(1, 65535), metavar="N", help="Default: the first free from 5000."
)
@click.option("--experiment", metavar="NAME", help="Open on this one. Default: the newest.")
@options.database
def command(port: int | None, experiment: str | None, db: Database) -> None:
    """Serve the MLflow UI on this machine, and keep it up to date."""
    from tracker.mirror.ui import serve

    with suppress(KeyboardInterrupt):
        serve(db, port, experiment, click.echo)
