"""Asking the history: in process against MLflow's API, and from the command line."""

import sys

from benchmarks.measure import TRACKER, command, race, report, speedup, sweep
from tracker import open as open_history
from tracker.engine.landscapes.trajectory import RHO_VIOLATED
from tracker.mirror import client

RUNS = 300


def run() -> None:
    history = open_history()
    history.launch(sweep(RUNS), mlflow="off")
    importing, helping, asking = race(
        lambda: command(sys.executable, "-c", "import mlflow"),
        lambda: command(TRACKER, "--help"),
        lambda: command(TRACKER, "sql", "SELECT count(*) FROM runs"),
    )
    for name, time, most in ("--help", helping, 0.1), ("sql", asking, 1 / 3):
        detail = f"{time:.3f} against {importing:.3f} s"
        report(
            f"tracker {name}", time / importing, "of importing MLflow", detail, most=round(most, 3)
        )

    with client.connect() as mlflow:
        from mlflow.entities import Metric

        experiment = mlflow.create_experiment("full histories")
        for run_id, rows in history.trace_rows.groupby("run_id"):
            made = mlflow.create_run(experiment, run_name=run_id).info.run_id
            points = zip(rows["rho_t"], rows["t"], strict=True)
            mlflow.log_batch(made, [Metric("rho_t", rho, 0, t) for rho, t in points])

        def theirs() -> dict[str, int]:
            found = {}
            for each in mlflow.search_runs([experiment]):
                points = mlflow.get_metric_history(each.info.run_id, "rho_t")
                found[each.info.run_name] = min(m.step for m in points if m.value >= RHO_VIOLATED)
            return found

        def ours() -> object:
            return history.sql("SELECT run_id, first_t FROM rho_violations")

        assert theirs() == dict(history.sql("SELECT run_id, first_t FROM rho_violations").values)
        speedup(f"the first rho violation of {RUNS} runs", *race(theirs, ours, rounds=5), least=500)
