"""What `tracker show` writes of a landscape run for `--trace` and `--distribution`."""

from heapq import nlargest

from tracker.core.output import Output
from tracker.core.rows import Rows
from tracker.kinds.landscape.compute.distribution import distribution
from tracker.kinds.landscape.store.columns import CURVES
from tracker.store import runs
from tracker.store.database import Database
from tracker.store.readonly import literal, stream


def trace(db: Database, run: str, out: Output) -> None:
    """Write a run's recorded steps, for `--trace`."""
    with db.reading() as connection:
        record = runs.find_record(connection, run, ["summary"])
    own = f"run_id = {literal(record.run['run_id'])}"
    query, only = f"SELECT * FROM all_trace_rows WHERE {own} ORDER BY t", ["t", *CURVES]
    in_paper = any(row["audit_form"] != "groups" for row in record.rows.get("landscape_run", ()))
    if "group_result" in record.rows and not in_paper:
        query = f"SELECT * FROM all_group_traces WHERE {own} ORDER BY t, group_name"
        only = ["t", "group_name", "mass", "mean_reward", "var_reward"]
    if "held_out_gain" in record.rows:
        query = f"SELECT * FROM all_held_out_gains WHERE {own} ORDER BY t, group_name"
        only = ["t", "group_name", "gain", "ci_low", "ci_high"]
    with stream(db, query) as rows:
        if not out.rows(rows, only=only):
            out.sentence("This run has no trace.")


def atoms(db: Database, run: str, out: Output, step: int | None) -> None:
    """Write a run's distribution, for `--distribution`. A cut table shows the heaviest atoms."""
    rows = distribution(db, run, step)
    if out.is_table and out.most:
        # A grid's first hundred atoms would show nothing but its empty edge.
        place = rows.columns.index("log_mass")
        rows = Rows(rows.columns, nlargest(out.most + 1, rows.rows, key=lambda row: row[place]))
        out.sentence("Atoms, heaviest first:")
    texts = [name for name in rows.columns if name not in ("atom", "log_mass", "density")]
    out.rows(rows, only=texts if "text" in texts else ())
