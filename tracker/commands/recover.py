"""`tracker recover`: storing what killed programs had logged."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracker.commands import options
from tracker.core.messages import say

if TYPE_CHECKING:
    from tracker.store.database import Database


@click.command("recover")
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@options.mlflow
@options.database
def recover(files: tuple[Path, ...], mlflow: str, db: Database) -> None:
    """Store what killed programs had recorded.

    Each becomes a failed run, with all that it logged. A program that is still recording is left
    alone. FILES are local journals to store instead, such as one from another machine.
    """
    from tracker.execution import recover as recovering
    from tracker.store.recovery import notices

    if not recovering.recover(db, mlflow, files):
        say("There is nothing to recover.")
    for notice in notices(db):
        say(notice)
