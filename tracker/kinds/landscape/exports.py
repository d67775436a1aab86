"""What `tracker show` writes of a landscape run for `--trace` and `--distribution`."""

from heapq import nlargest

from tracker.core.output import Output
from tracker.core.rows import Rows
from tracker.store import runs
from tracker.store.database import Database
from tracker.store.readonly import literal, stream

CURVES = ("a_t", "b_t", "m_t", "log_m_t", "rho_t")  # the columns of a trace that people look at


def trace(db: Database, run: str, out: Output) -> None:
    """Write a run's recorded steps, for `--trace`."""
    with db.reading() as connection:
        _, run_id = runs.find_run(connection, run)
    with stream(
        db, f"SELECT * FROM trace_rows WHERE run_id = {literal(run_id)} ORDER BY t"
    ) as rows:
        if not out.rows(rows, only=["t", *CURVES]):
            out.sentence("This run has no trace.")


def atoms(db: Database, run: str, out: Output, step: int | None) -> None:
    """Write a run's distribution, for `--distribution`. A cut table shows the heaviest atoms."""
    from tracker.kinds.landscape.distribution import distribution

    rows = distribution(db, run, step)
    if out.is_table and out.most:
        # A grid's first hundred atoms would show nothing but its empty edge.
        place = rows.columns.index("log_mass")
        rows = Rows(rows.columns, nlargest(out.most + 1, rows.rows, key=lambda row: row[place]))
        out.sentence("Atoms, heaviest first:")
    out.rows(rows)
