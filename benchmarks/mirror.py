"""The MLflow mirror, against the bare MLflow calls that write the same content."""

from itertools import count

import tracker
from benchmarks.measure import race, report
from tracker.mirror import client
from tracker.mirror.writer import Mirror
from tracker.store.migrate import open_database

RUNS = 20


def run() -> None:
    from mlflow.entities import Param, RunTag

    history, names, laps = tracker.open(), count(), 5
    spec = {
        "q": {"from": 0.1, "to": 0.9, "count": RUNS},
        "landscape": {"type": "quadratic", "d": 4},
    }
    for n in range(laps + 2):
        history.launch(spec | {"name": str(n)}, mlflow="off")
    with open_database(None) as db, client.connect() as mlflow:

        def ours() -> Mirror:
            mirror = Mirror(db, mlflow, str(next(names)))
            assert mirror.write(draw="never") == RUNS
            return mirror

        content = []
        for each in mlflow.search_runs([ours().experiment_id]):
            points = [
                p
                for key in each.data.metrics
                for p in mlflow.get_metric_history(each.info.run_id, key)
            ]
            params = [Param(*pair) for pair in each.data.params.items()]
            content.append((points, params, [RunTag(*pair) for pair in each.data.tags.items()]))
        copies = count()

        def bare() -> None:
            experiment = mlflow.create_experiment(f"bare-{next(copies)}")
            for batch in content:
                own = mlflow.create_run(experiment).info.run_id
                mlflow.log_batch(own, *batch, synchronous=True)
                mlflow.set_terminated(own)

        plain, mirrored = race(bare, ours, rounds=laps, at_least=0)
    detail = f"{mirrored / RUNS * 1000:.0f} ms for a run with its curves"
    report("the mirror", mirrored / plain, "times the bare calls", detail, most=1.3)
