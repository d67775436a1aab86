"""`tracker schema`: the public views, and what their columns mean."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from tracker.commands import options
from tracker.core.rows import Rows
from tracker.core.text import suggest
from tracker.errors import InputError

if TYPE_CHECKING:
    from tracker.core.output import Output


@click.command("schema")
@click.argument("view", required=False)
@options.address
@options.output
def command(view: str | None, address: str | None, out: Output) -> None:
    """The views, and what each column means."""
    from tracker.store.views import TWINS, views

    if view and view not in views():
        raise InputError(f"there is no view {view!r}. {suggest(view, views())}")
    chosen = {view: views()[view]} if view else {n: v for n, v in views().items() if not v.is_twin}
    if not out.is_table:
        rows = [(name, *column) for name, v in chosen.items() for column in v.columns.items()]
        out.rows(Rows(["view", "column", "meaning"], rows))
        return
    for name, found in chosen.items():
        out.rows(
            Rows(["column", "meaning"], found.columns.items()), f"{name}: a row per {found.row}"
        )
    out.sentence(f"\n{TWINS}")
