"""`tracker tag` and `note`: annotating stored runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from tracker.commands import options
from tracker.core.messages import say
from tracker.core.text import count

if TYPE_CHECKING:
    from tracker.store.database import Database


@click.command()
@click.argument("words", metavar="RUN... [K=V]...", nargs=-1, required=True)
@click.option("--remove", multiple=True, metavar="K", help="Remove this tag.")
@options.mlflow
@options.database
def tag(words: Sequence[str], remove: Sequence[str], mlflow: str, db: Database) -> None:
    """Set or remove tags. Earlier values stay in the view annotations."""
    from tracker.history import annotate

    tags = dict.fromkeys(remove) | options.pairs((word for word in words if "=" in word), "tag")
    ids = [word for word in words if "=" not in word]
    if not ids:
        raise click.UsageError("name at least one run. `tracker runs` lists them")
    _say(annotate.tag(db, ids, tags, mlflow), "tag", "changed")


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@click.argument("text")
@options.mlflow
@options.database
def note(runs: Sequence[str], text: str, mlflow: str, db: Database) -> None:
    """Add a note to runs."""
    from tracker.history import annotate

    _say(annotate.note(db, runs, text, mlflow), "note", "added")


def _say(n: int, noun: str, verb: str) -> None:

    say(f"{count(n, noun)} {verb}." if n else "The runs were already that way; nothing changed.")
