"""`tracker recover`: storing what killed programs had logged."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from tracker.commands import options

if TYPE_CHECKING:
    from tracker.store.database import Database


@click.command("recover")
@options.mlflow
@options.database
def recover(mlflow: str, db: Database) -> None:
    """Store what killed programs had recorded.

    Each becomes a failed run, with all that it logged up to its last seconds. A program that is
    still recording is left alone.
    """
    from tracker.core.messages import say
    from tracker.kinds.external import recovery

    if not recovery.recover(db, mlflow):
        say("There is nothing to recover.")
    for notice in recovery.notices(db):
        say(notice)
