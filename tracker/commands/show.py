from __future__ import annotations

from typing import TYPE_CHECKING

import click

from tracker.commands import options
from tracker.engine.errors import InputError

if TYPE_CHECKING:
    from tracker.output import Output
    from tracker.queries.one_run import RunView
    from tracker.store.database import Database

_LEVEL_COLUMNS = ("level", "n", "audit_ok", "a_final", "m_final", "a_limit", "m_limit", "rho_limit")
_PROVENANCE = """run_id created_at user_name host device git_commit git_dirty versions experiments
    tags aliases identity"""


@click.command("show")
@click.argument("run")
@click.option("--trace", is_flag=True, help="Give the trace rows.")
@click.option("--distribution", is_flag=True, help="Give each atom's mass and density.")
@click.option("--step", type=int, metavar="T", help="With --distribution: after T updates.")
@options.database
@options.output
def command(
    run: str, trace: bool, distribution: bool, step: int | None, db: Database, out: Output
) -> None:
    """One run: its finding, audit, evidence and provenance.

    RUN is a run id, or enough of its start to be unique.
    """
    from tracker.queries.one_run import one_run
    from tracker.rows import Rows
    from tracker.store.readonly import literal, stream

    if (step is not None and not distribution) or (trace and distribution):
        raise InputError("--step goes with --distribution, and --trace with neither")
    if distribution:
        _distribution(db, run, step, out)
        return
    found = one_run(db, run)
    if trace:
        query = f"SELECT * FROM trace_rows WHERE run_id = {literal(found.run['run_id'])} ORDER BY t"
        with stream(db, query) as rows:
            if not out.rows(rows, only=["t", "a_t", "b_t", "m_t", "log_m_t", "rho_t"]):
                out.sentence("This run has no trace.")
    elif out.is_table:
        _describe(found, out)
    else:
        out.rows(Rows.of([found.run | found.sections]))


def _distribution(db: Database, run: str, step: int | None, out: Output) -> None:
    from heapq import nlargest

    from tracker.landscapes.distribution import distribution
    from tracker.rows import Rows

    rows = distribution(db, run, step)
    if out.is_table and out.most:
        # A grid's first hundred atoms would show nothing but its empty edge.
        place = rows.columns.index("log_mass")
        rows = Rows(rows.columns, nlargest(out.most + 1, rows.rows, key=lambda row: row[place]))
        out.sentence("Atoms, heaviest first:")
    out.rows(rows)


def _describe(found: RunView, out: Output) -> None:
    from tracker.rows import Rows

    run = found.run
    out.sentence(f"{run['run_id'][:8]}  {run['name']}\n")
    for sentence in found.sentences():
        out.sentence(sentence, bullet=True)
    for name, rows in found.sections.items():
        only = _LEVEL_COLUMNS if name == "grid_levels" and rows else ()
        title = name.replace("_", " ").capitalize()
        if name == "grid_levels" and rows:
            title += f" (grid_error = {run['grid_error']:.3g})"
        if name in ("profile", "calibration") and not run["audit_ok"]:
            title += " (AUDIT FAILED)"
        out.rows(Rows.of(rows), title, only)
    out.rows(Rows(["key", "value"], list(run["spec"].items())), "Resolved spec")
    known = [(key, run[key]) for key in _PROVENANCE.split() if run[key] not in (None, [], {})]
    out.rows(Rows(["key", "value"], known), "Provenance")
