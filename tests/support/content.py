"""What a history holds, apart from its random ids and times."""

import re

from tracker.store.views import views

_ACCIDENTAL = {"run_id", "created_at", "added_at", "source_run_id"}


def content(user, ids=False):
    """Every view's rows. Without `ids`, a run is known by its identity."""
    identity = {row["run_id"]: row["identity"] for row in user.rows("SELECT * FROM runs")}
    found = {}
    for name in views():
        rows = user.rows(f"SELECT * FROM {name}")
        if not ids:
            rows = [
                {k: v for k, v in row.items() if k not in _ACCIDENTAL}
                | {"run": identity.get(row.get("run_id"))}
                for row in rows
            ]
        keys = (
            [key for key, value in rows[0].items() if not isinstance(value, dict)] if rows else []
        )
        found[name] = sorted(rows, key=lambda row: [str(row[key]) for key in keys])
    return found


def mirror_content(mlflow):
    """Every run that MLflow has, deleted ones too."""
    from mlflow.entities import ViewType

    from tracker.mirror.description import KEY

    found = []
    for experiment in mlflow.search_experiments():
        for run in mlflow.search_runs([experiment.experiment_id], run_view_type=ViewType.ALL):
            points = sorted(
                (m.step, m.value) for m in mlflow.get_metric_history(run.info.run_id, "rho_t")
            )
            tags = {k: v for k, v in run.data.tags.items() if k != "tracker.run_id"}
            tags[KEY] = re.sub(r"\b[0-9a-f]{6,32}\b", "ID", tags[KEY])  # run ids, and lines' hashes
            state = run.info.status, run.info.lifecycle_stage, run.data.params, run.data.metrics
            found.append((experiment.name, run.info.run_name, *state, tags, points))
    return sorted(found, key=lambda run: run[:2])
