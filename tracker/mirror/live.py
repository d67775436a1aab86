"""Keeping MLflow up to date with the runs that are in progress.

A run is written like any other when it is first seen, and again when its status or its annotations
change. In between, only its new points are sent. MLflow itself is the record of what it has, so
nothing is doubled if this process is killed or another does the same work.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from tracker.core.status import Status
from tracker.core.summary import thinned
from tracker.mirror import client, content, state
from tracker.mirror.writer import Mirror
from tracker.store.database import Database
from tracker.store.journal import running, table
from tracker.store.schema import IN_PROGRESS, MEMBER, annotation, experiment, membership, run

SECONDS_BETWEEN_UPDATES = 1
_POINTS_PER_UPDATE = 400  # of all runs, which is what MLflow takes in about a second
_POINTS_IN_FULL = 1000  # of one series. After them, an update sends only its newest point.


class _Shown(NamedTuple):
    """A run in progress in one experiment. MLflow's copy is written again if any of it changes."""

    experiment: str
    run_key: int
    run_id: str
    status: str
    wants_curves: bool
    annotations: int
    owned_since: float | None  # a process that resumes a run may drop some of its points


@dataclass
class _Sent:
    """What MLflow has of one run."""

    shown: _Shown
    mlflow_run_id: str
    timestamp: int  # that of all its points, since MLflow knows a repeated point by it
    last_steps: dict[str, int]
    counts: dict[str, int]


class LiveMirror:
    """Writes the runs in progress to MLflow, each time that `update` is called.

    With the name of a `follower`, it takes only the runs that have asked for that one.
    """

    def __init__(self, db: Database, follower: str | None = None) -> None:
        self._db, self._follower = db, follower
        self._sent: dict[tuple[str, str], _Sent] = {}  # by experiment and run id
        self.has_running = False

    def update(self, chosen: Collection[str] = ()) -> None:
        """Bring MLflow up to date, in the `chosen` experiments or else in all."""
        running.mark_dead(self._db)
        found = {
            (each.experiment, each.run_id): each
            for each in self._in_progress()
            if not chosen or each.experiment in chosen
        }
        alive = [key for key, each in found.items() if each.status == Status.RUNNING]
        self.has_running = bool(alive)
        changed = [k for k in found if k not in self._sent or self._sent[k].shown != found[k]]
        if not (alive or changed or self._sent.keys() - found.keys()):
            return
        with client.connect(long_timeout=True) as mlflow:
            for key in (key for key in alive if key not in changed and found[key].wants_curves):
                # If this fails, as when someone has deleted the run there, it is written again.
                sent = self._sent.pop(key)
                self._send_points(mlflow, sent, _POINTS_PER_UPDATE // len(alive))
                self._sent[key] = sent
            for key in changed:
                self._write(mlflow, found[key])
            for key in self._sent.keys() - found.keys():
                self._finish(mlflow, self._sent.pop(key))

    def _in_progress(self) -> list[_Shown]:
        notes = sa.select(sa.func.count()).where(annotation.c.run_key == run.c.run_key)
        query = sa.select(
            experiment.c.name,
            *run.c["run_key", "run_id", "status"],
            membership.c.wants_curves,
            notes.scalar_subquery(),
        ).select_from(run.join(membership).join(experiment))
        with self._db.reading() as connection:
            rows = connection.execute(query.where(IN_PROGRESS, MEMBER)).all()
            heads = {head.run_id: head for head in table.heads(connection)}
        return [
            _Shown._make((*row, head.owner.get("since")))
            for row in rows
            if (head := heads.get(row.run_id))
            and self._follower in (None, head.details.get("follower"))
        ]

    def _write(self, mlflow: Any, shown: _Shown) -> None:
        entry = state.Entry(
            shown.run_key, shown.run_id, False, False, shown.wants_curves, 0, None, None, None, None
        )
        with self._db.reading() as connection:  # first, so that no point falls between the two
            last = table.last_steps(connection, shown.run_key)
        if not (written := Mirror(self._db, mlflow, shown.experiment).write_in_progress(entry)):
            return
        there = mlflow.get_run(written).info
        keys = content.allowed_keys(last)
        counts = {name: len(mlflow.get_metric_history(written, keys[name])) for name in last}
        sent = _Sent(shown, written, there.start_time, last, counts)
        self._sent[shown.experiment, shown.run_id] = sent

    def _send_points(self, mlflow: Any, sent: _Sent, most: int) -> None:
        """Send what is new, thinned where a run logs more than MLflow can take or should keep."""
        from mlflow.entities import Metric

        with self._db.reading() as connection:
            new = table.points_after(connection, sent.shown.run_key, sent.last_steps)
        keys, metrics = content.allowed_keys([*sent.last_steps, *new]), []
        for name, series in new.items():
            *earlier, (step, value) = series.items()
            earlier = [point for point in earlier if math.isfinite(point[1])]
            if sent.counts.get(name, 0) >= _POINTS_IN_FULL:
                earlier = []
            points = thinned(earlier, max(most // len(new), 2))
            points.append((step, value if math.isfinite(value) else math.nan))
            metrics += [Metric(keys[name], y, sent.timestamp, t) for t, y in points]
            sent.last_steps[name], sent.counts[name] = step, sent.counts.get(name, 0) + len(points)
        if metrics:
            mlflow.log_batch(sent.mlflow_run_id, metrics=metrics, synchronous=True)

    def _finish(self, mlflow: Any, sent: _Sent) -> None:
        """Complete a run that is stored by now, or delete one that has left its experiment."""
        name, key, run_id = sent.shown[:3]
        with self._db.reading() as connection:
            stored = state.entries(connection, client.address(), name, [key])
            held = sa.select(run.c.run_id).select_from(run.join(membership).join(experiment))
            held = held.where(MEMBER, experiment.c.name == name, run.c.run_id == run_id)
            is_member = connection.scalar(held)
        if not is_member:
            mlflow.delete_run(sent.mlflow_run_id)
        elif stored:
            Mirror(self._db, mlflow, name).write([key], "never")
