"""Whole launches, from process start to exit."""

import statistics
from pathlib import Path

import numpy as np

from benchmarks.measure import TRACKER, baseline, command, seconds, speedup, sweep
from tracker.engine.landscapes.trajectory import TRACE_COLUMNS
from tracker.mirror import client


def run() -> None:
    command(TRACKER, "launch", "--mlflow", "off")  # fills Numba's cache
    per_run = 0.0
    for runs, least in (1000, 8), (10_000, 20):
        laps = []
        for _ in range(5):
            before = _plain_seconds()
            ours, _ = command(TRACKER, "launch", sweep(runs), "--mlflow", "off", "--db", "new.db")
            plain = (before + _plain_seconds()) / 2
            Path("new.db").unlink()
            laps.append((plain * runs / ours, plain * runs, ours))
        _, plain, ours = sorted(laps)[2]
        speedup(f"a sweep of {runs:,} runs", plain, ours, least, "baseline from 80 of them")
        per_run = per_run or ours / runs
    speedup(
        "per run of the 1,000, against a script that logs each step",
        _logging_script(),
        per_run,
        500,
    )


def _plain_seconds() -> float:
    return seconds(lambda: [baseline(q) for q in np.linspace(0.01, 0.99, 40)]) / 40


def _logging_script() -> float:
    import mlflow

    client.ensure_store()
    mlflow.set_tracking_uri(client.tracking_uri())

    def one_run() -> None:
        with mlflow.start_run():
            for t, *values in baseline().tolist():
                mlflow.log_metrics(dict(zip(TRACE_COLUMNS[1:], values, strict=True)), step=int(t))

    try:
        return statistics.median(seconds(one_run) for _ in range(3))
    finally:
        mlflow.set_tracking_uri(None)
