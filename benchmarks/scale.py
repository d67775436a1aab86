"""100,000 runs and 20 million trace rows on each database, and a table of 10 million rows.

The questions are asked with 1,000 profiles among them. It needs about 10 GB of disk.
"""

import statistics
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.measure import TRACKER, command, report, sweep
from benchmarks.survey import survey
from tests.support.servers import Postgres
from tracker import open as open_history
from tracker.core.catalog import comparisons


def run() -> None:
    _history("SQLite", "small.db", "large.db")
    Path("large.db").unlink()
    with Postgres(durable=True) as server:
        _history("PostgreSQL", server.new_database(), server.new_database())
    _table()


def _history(name: str, small: str, large: str) -> None:
    def launch(url: str, landscapes: int) -> tuple[float, float]:
        shape = {"type": "quadratic", "d": {"from": 1.4, "to": 6, "count": landscapes}}
        return command(
            TRACKER, "launch", sweep(1000, landscape=shape), "--mlflow", "off", "--db", url
        )

    (short, small_peak), (long, peak) = launch(small, 10), launch(large, 100)
    detail = f"{long / 100:.2f} against {short / 10:.2f} ms"
    report(
        f"{name}, time per run at 100,000 over that at 10,000",
        long / short / 10,
        "times",
        detail,
        most=1.2,
    )
    report(
        f"{name}, the launching process's peak",
        peak,
        "MB",
        f"{small_peak:.0f} at 10,000",
        most=1000,
    )
    command(TRACKER, "launch", survey(1000), "--mlflow", "off", "--db", large)
    run_id = open_history(large).sql("SELECT max(run_id) FROM landscape_runs").iloc[0, 0]
    questions = (f"compare {question}" for question in (*comparisons(), "profiles --baseline m0"))
    for words in "runs", f"show {run_id}", *questions:
        for chosen in [""] if words.startswith("show") else ["", " --experiment sweep"]:
            time = statistics.median(
                command(TRACKER, *(words + chosen).split(), "--db", large)[0] for _ in range(3)
            )
            report(f"{name}, {words.removesuffix(f' {run_id}')}{chosen}", time, "s", most=2)
    query = "SELECT * FROM trace_rows LIMIT 2000000"
    time, peak = command(TRACKER, "sql", query, "--format", "csv", "--db", large)
    report(f"{name}, peak of sql over 2 million rows", peak, "MB", f"{time:.0f} s")


def _table() -> None:
    r1, r2 = np.random.default_rng(0).normal(size=(2, 10**7))
    pyarrow.csv.write_csv(pa.table({"r1": r1, "r2": r2}), "large.csv")
    spec = sweep(1, q=0.3, landscape={"type": "table", "path": "large.csv"})
    time, peak = command(TRACKER, "launch", spec, "--mlflow", "off")
    report("a run on a CSV of 10 million rows", time, "s", f"peak {peak:,.0f} MB")
