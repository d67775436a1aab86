"""Writing one run to MLflow.

MLflow's run ids cannot be chosen and its batches are not atomic. So a run is tagged with our id as
it is made and looked up by that tag, only what it lacks is sent, and the run is ended last.
"""

import math
from typing import Any

from tracker.core.catalog import manifest_of
from tracker.core.jobs import Record
from tracker.core.status import Status
from tracker.mirror import content

RUN_ID_TAG = "tracker.run_id"
_WHILE_IN_PROGRESS = {Status.RUNNING: "RUNNING", Status.DIED: "KILLED"}  # MLflow's statuses


def corrected(
    mlflow: Any, copy: Any, record: Record, shown: content.Content, has_curves: bool
) -> Any:
    """Replace MLflow's copy of a run if it has, from while it ran, what the run no longer has.

    That happens when a step is logged again, or dropped on resuming. MLflow can neither change
    nor delete a point, so its tags go to a new run.
    """
    info = copy.info
    is_live = info.status in _WHILE_IN_PROGRESS.values() and info.lifecycle_stage == "active"
    if not is_live or not _contradicts(mlflow, copy, record, shown, has_curves):
        return copy
    new = mlflow.create_run(info.experiment_id, info.start_time, copy.data.tags)
    mlflow.delete_tag(info.run_id, RUN_ID_TAG)
    mlflow.delete_run(info.run_id)
    return new


def write(
    mlflow: Any, experiment_id: str, record: Record, shown: content.Content, copies: list[Any]
) -> str:
    """Send a run what its `copies` in MLflow lack, keep one of them, and return its id there."""
    from mlflow.entities import Metric, Param, RunTag

    when, end = span(record)
    # Two databases that hold the same run can race to one server. Both then keep the same copy.
    copies = sorted(copies, key=lambda c: (c.info.lifecycle_stage != "active", c.info.run_id))
    for extra in copies[1:]:
        if extra.info.lifecycle_stage == "active":
            mlflow.delete_run(extra.info.run_id)
    tag = {RUN_ID_TAG: record.run["run_id"]}
    kept = copies[0] if copies else mlflow.create_run(experiment_id, when, tag, shown.name)
    run_id = kept.info.run_id
    if kept.info.lifecycle_stage != "active":
        mlflow.restore_run(run_id)

    # Before MLflow 3.10, a large batch fails if it repeats a point.
    logged = {(key, 0) for key in kept.data.metrics.keys() & shown.metrics.keys()}
    for key in kept.data.metrics.keys() & {key for key, _, _ in shown.curves}:
        logged.update((key, point.step) for point in mlflow.get_metric_history(run_id, key))
    values = [(key, y, step) for key, y, step in shown.points() if (key, step) not in logged]
    tags = shown.tags_for(kept.data.tags) | ({} if RUN_ID_TAG in kept.data.tags else tag)
    mlflow.log_batch(
        run_id,
        metrics=[Metric(key, float(value), when, step) for key, value, step in values],
        params=[Param(k, v) for k, v in shown.params.items() if k not in kept.data.params],
        tags=[RunTag(k, v) for k, v in tags.items()],
        synchronous=True,
    )
    for key in shown.removed_tags & kept.data.tags.keys():
        mlflow.delete_tag(run_id, key)
    status = _WHILE_IN_PROGRESS.get(record.run["status"], record.run["status"].upper())
    if status == "RUNNING":
        mlflow.update_run(run_id, status)
    else:
        mlflow.set_terminated(run_id, status, end)
    return run_id


def _contradicts(
    mlflow: Any, copy: Any, record: Record, shown: content.Content, has_curves: bool
) -> bool:
    """Whether a copy in MLflow has a parameter or a point that differs from the run's."""
    if any(shown.params.get(key) != value for key, value in copy.data.params.items()):
        return True
    # A recording has all its points. A finished job has curves in their place, which are thinned.
    is_whole = has_curves and bool(manifest_of(record.run["kind"]).from_journal)
    rows = record.rows.get("run_metric", [])
    keys = content.allowed_keys(row["key"] for row in rows)
    own = {(key, step): value for key, value, step in shown.curves}
    own |= {(keys[row["key"]], row["step"]): row["value"] for row in rows}
    for key, latest in copy.data.metrics.items():
        if key in shown.metrics:
            if not _agree(latest, shown.metrics[key]):
                return True
            continue
        for point in mlflow.get_metric_history(copy.info.run_id, key):
            at = key, point.step
            if not _agree(point.value, own[at]) if at in own else is_whole:
                return True
    return False


def _agree(there: float, own: float | None) -> bool:
    if own is None or not math.isfinite(own):
        return math.isnan(there)
    return math.isclose(there, own, rel_tol=1e-9, abs_tol=1e-300)


def span(record: Record) -> tuple[int, int]:
    """When a run began and ended, in milliseconds. An unknown duration counts as zero."""
    row = record.run
    dated = int(row["created_at"].timestamp() * 1000)
    length = math.ceil(1000 * (row["seconds"] or 0))
    start = (
        dated if record.in_progress or manifest_of(row["kind"]).dated_at_start else dated - length
    )
    # A run that was shown while it ran is found in MLflow by the start that it had then.
    return int(row["started_at"].timestamp() * 1000) if row["started_at"] else start, start + length
