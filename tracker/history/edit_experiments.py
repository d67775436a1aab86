"""Listing and renaming experiments, and moving runs into and out of them. No run is changed."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

import sqlalchemy as sa

from tracker.analysis.filters import Filters
from tracker.core import labels
from tracker.core.arguments import check_mlflow
from tracker.core.messages import say
from tracker.core.rows import Rows
from tracker.core.text import count
from tracker.errors import InputError
from tracker.history import duplicates, replacing
from tracker.history.select_runs import SelectedRun, select, with_child_runs
from tracker.mirror import sync
from tracker.settings import MOST_RUNS_AT_ONCE
from tracker.store import experiments, runs
from tracker.store.database import Database
from tracker.store.readonly import fetch
from tracker.store.schema import MEMBER, experiment, membership, run

_LISTING = """\
SELECT experiment, count(*) AS runs,
  count(*) FILTER (WHERE status = 'failed') AS failed,
  count(*) FILTER (WHERE void) AS void,
  count(*) FILTER (WHERE EXISTS (
    SELECT 1 FROM experiment_runs o WHERE o.run_id = e.run_id AND o.experiment <> e.experiment
  )) AS shared,
  max(created_at) AS last_run
FROM experiment_runs e JOIN runs USING (run_id)
GROUP BY experiment ORDER BY last_run DESC, experiment"""


def listing(db: Database) -> Rows:
    """A row for each experiment. `shared` counts its runs that are in another experiment too."""

    def moment(time: str | datetime) -> datetime:  # SQLite gives an aggregate of times as text
        return datetime.fromisoformat(time).replace(tzinfo=UTC) if isinstance(time, str) else time

    found = fetch(db, _LISTING)
    return Rows(found.columns, [(*row[:-1], moment(row[-1])) for row in found.rows])


def rename(db: Database, old: str, new: str, combine: bool, mlflow: str) -> int:
    """Move all runs of an experiment to another name, and return how many they were."""
    check_mlflow(mlflow)
    new = labels.check_experiment(new)
    Filters([old]).check(db)
    if old == new:
        raise InputError(f"the experiment is named {new!r} already")
    query = sa.select(*membership.c["run_key", "wants_curves"]).join(experiment).join(run)
    with db.writing() as connection:
        if new in experiments.names(connection) and not combine:
            raise InputError(
                f"there is an experiment {new!r} already. To put the runs of both under that "
                "name, add --combine (in Python, combine=True)"
            )
        rows = connection.execute(query.where(experiment.c.name == old, MEMBER, ~run.c.alias)).all()
        for curves in {row.wants_curves for row in rows}:
            experiments.join(connection, new, (key for key, c in rows if c == curves), curves)
        _leave(connection, old, keys := [row.run_key for row in rows])
    if mlflow != "off":
        sync.rename(db, old, new)
        sync.refresh(db, keys)
    return len(keys)


def remove(
    db: Database, name: str, ids: Sequence[str] | None, filters: Filters, dry_run: bool, mlflow: str
) -> list[SelectedRun]:
    """Take runs out of an experiment, and return them.

    They are the named ones, or with None all of its runs that pass the filters.
    """
    check_mlflow(mlflow)
    Filters([name]).check(db)
    if ids is None:
        found = select(
            db,
            None,
            replace(filters, experiments=[name]) if filters.experiments is None else filters,
        )
    else:
        found = select(db, ids, filters)
    chosen = [each for each in found if name in each.experiments]
    if ids and (outsider := next((each for each in found if each not in chosen), None)):
        raise InputError(f"run {outsider.run_id[:8]} is not in the experiment {name!r}")
    staying = (
        sa.select(membership.c.run_key).join(experiment).where(experiment.c.name == name, MEMBER)
    )
    chosen = [each for each in with_child_runs(db, chosen, staying) if name in each.experiments]
    if alone := sum(each.experiments == [name] and not each.void for each in chosen):
        say(
            f"That {'would leave' if dry_run else 'leaves'} {count(alone, 'run')} in no "
            "experiment. Such runs stay stored, and count in comparisons of the whole history "
            "unless you void them."
        )
    if (keys := [each.key for each in chosen]) and not dry_run:
        with db.writing() as connection:
            _leave(connection, name, keys)
        if mlflow != "off":
            sync.refresh(db, keys)
    return chosen


def add(db: Database, name: str, ids: Sequence[str] | None, filters: Filters, mlflow: str) -> int:
    """Put stored runs into an experiment, and return how many it did not hold yet."""
    check_mlflow(mlflow)
    name = labels.check_experiment(name)
    if not (keys := [each.key for each in with_child_runs(db, select(db, ids, filters))]):
        return 0
    with db.writing() as connection:
        added = experiments.join(connection, name, keys, len(keys) <= MOST_RUNS_AT_ONCE)
        replacing.unmark(connection, keys)
        duplicates.inherit_from_aliases(connection, runs.identities_of(connection, keys))
    if mlflow != "off":
        sync.after_launch(db, name, keys, mlflow)
    return added


def _leave(connection: sa.Connection, name: str, keys: Sequence[int]) -> None:
    experiments.leave(connection, name, keys)
    duplicates.inherit_from_aliases(connection, runs.identities_of(connection, keys))
