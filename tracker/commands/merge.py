"""`tracker push` and `pull`: copying history between two databases."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from tracker.commands import options
from tracker.core.rows import Rows

if TYPE_CHECKING:
    from tracker.core.output import Output


def _command(name: str, summary: str) -> click.Command:
    help = (
        f"{summary}\n\nURL is a database URL or a SQLite file. Repeating it adds what is missing."
    )

    @click.command(name, help=help)
    @click.argument("url", shell_complete=options.FILES)
    @click.option("--experiment", multiple=True, metavar="NAME", help="Only this experiment.")
    @click.option("--dry-run", is_flag=True, help="Count what would be copied; change nothing.")
    @options.address
    @options.output
    def command(
        url: str, experiment: Sequence[str], dry_run: bool, address: str | None, out: Output
    ) -> None:
        from tracker.history.merge import counted, transfer

        done = transfer(address, url, name == "push", experiment or None, dry_run)
        out.rows(Rows(counted(), [[done.counts[key] for key in counted()]]))
        for conflict, counting, run, difference in done.conflicts[: out.most]:
            out.sentence(
                f"Conflict: {conflict[:8]} ({run}) disagrees with {counting[:8]}, which is older "
                f"and counts. It is kept, outside the comparisons. {difference}",
                bullet=True,
            )
        if out.most and done.conflicts[out.most :]:
            out.cut()
        if dry_run:
            out.sentence("Dry run: nothing was changed.")
        elif not done.counts.total():
            out.sentence("Nothing was new.")
        else:
            out.sentence("`tracker sync` on the receiving database brings its MLflow up to date.")

    return command


push = _command("push", "Copy this history into another database.")
pull = _command("pull", "Copy another database's history into this one.")
