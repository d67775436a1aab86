"""`tracker void` and `unvoid`: withdrawing runs, and bringing them back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from tracker.commands import options

if TYPE_CHECKING:
    from tracker.analysis.filters import Filters
    from tracker.core.output import Output
    from tracker.store.database import Database


def _command(name: str, done: str, help: str) -> click.Command:
    @click.command(name, help=help)
    @click.argument("runs", metavar="[RUN]...", nargs=-1)
    @click.option("--reason", metavar="TEXT", help="Why.")
    @options.dry_run
    @options.mlflow
    @options.database
    @options.filters
    @options.output
    def command(
        runs: Sequence[str],
        reason: str | None,
        dry_run: bool,
        mlflow: str,
        db: Database,
        filters: Filters,
        out: Output,
    ) -> None:
        from tracker.history.voiding import set_void

        changed = set_void(db, name == "void", runs or None, filters, reason, dry_run, mlflow)
        kept = "; the reason is kept as a note" if reason and not dry_run else "; nothing changed"
        nothing = f"The runs were {'already' if name == 'void' else 'not'} void{kept}."
        options.report_change(
            changed,
            done,
            dry_run,
            out,
            nothing if runs else f"No runs to {name} match these filters.",
        )

    return command


void = _command(
    "void",
    "voided",
    "Withdraw runs, named by their ids or chosen by filters.\n\nA void run stays stored, leaves "
    "every comparison in all of its experiments, and is computed anew by the next launch. "
    "`tracker unvoid` undoes it.",
)
unvoid = _command(
    "unvoid",
    "brought back",
    "Bring void runs back.\n\nIf a run was computed again meanwhile, it becomes an alias of the "
    "new one if their numbers agree. If they differ, the older counts and the newer is a conflict.",
)
