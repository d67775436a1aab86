"""Recording one's own results, against MLflow's client with a local store."""

import mlflow

import tracker
from benchmarks.measure import seconds, speedup
from tracker.mirror import client

POINTS, SAMPLE = 100_000, 3000


def run() -> None:
    client.ensure_store()
    mlflow.set_tracking_uri(client.tracking_uri())

    def theirs() -> None:
        for step in range(SAMPLE):
            mlflow.log_metrics({"mass": 1 / (step + 1)}, step)

    def ours(mode: str) -> None:
        with tracker.open().record("logging", {"n": POINTS}, mlflow=mode) as recording:
            for step in range(POINTS):
                recording.log(step, mass=1 / (step + 1))

    with mlflow.start_run():
        slow = seconds(theirs) * POINTS / SAMPLE
    detail = f"MLflow's time is scaled up from its first {SAMPLE:,} steps"
    speedup("100,000 points, stored and mirrored", slow, seconds(lambda: ours("auto")), 20, detail)
    speedup("100,000 points, stored", slow, seconds(lambda: ours("off")), 20)
