"""Replacing an experiment's outdated runs with those of a launch.

A run is outdated once its input has been corrected, or its method has. It leaves the experiment and
stays stored. Where no other experiment holds it, the views of results leave it out too.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from tracker.core.catalog import KINDS
from tracker.core.plan import Plan
from tracker.history import duplicates
from tracker.store import annotations, child_runs, experiments, runs
from tracker.store.schema import annotation, run

TAG = "replaced"  # the views of results know it by this name


def replace_outdated(connection: sa.Connection, plan: Plan) -> dict[int, str]:
    """Take outdated runs out of the plan's experiment. Returns their ids, by their keys."""
    unmark(connection, plan.jobs.keys)
    if not (keys := _outdated(connection, plan)):
        return {}
    keys.update(child_runs.unshared(connection, keys, experiments.members(plan.experiment)))
    annotations.set_tags(connection, sorted(keys), {TAG: f"in {plan.experiment}"})
    experiments.leave(connection, plan.experiment, keys)
    duplicates.inherit_from_aliases(connection, runs.identities_of(connection, keys))
    return _ids(connection, keys)


def would_replace(connection: sa.Connection, plan: Plan) -> dict[int, str]:
    """Find the runs that `replace_outdated` would take out, apart from their child runs.

    Nothing is written. The plan's stored runs must be marked in it, and its others are assumed to
    succeed.
    """
    if not (members := set(connection.scalars(experiments.members(plan.experiment)))):
        return {}
    jobs = plan.jobs.as_if_launched(members)
    keys = _outdated(connection, replace(plan, jobs=jobs)) if any(jobs.keys) else set()
    return _ids(connection, keys)


def unmark(connection: sa.Connection, keys: Iterable[int]) -> None:
    """Remove the tag from those of these runs that had been replaced, and from their child runs."""
    query = sa.select(annotation.c.run_key).filter_by(kind="tag", key=TAG)
    marked = set(connection.scalars(query))
    if back := marked.intersection(keys):
        back |= marked.intersection(child_runs.of(connection, back))
        annotations.set_tags(connection, sorted(back), {TAG: None})


def _outdated(connection: sa.Connection, plan: Plan) -> set[int]:
    changed = KINDS[plan.kind].outdated_runs(connection, plan)
    return {*changed, *_of_older_methods(connection, plan)}.difference(plan.jobs.keys)


def _ids(connection: sa.Connection, keys: Iterable[int]) -> dict[int, str]:
    query = sa.select(*run.c["run_key", "run_id"]).order_by(run.c.run_key)
    return dict(runs.among(connection, query, run.c.run_key, keys))


def _of_older_methods(connection: sa.Connection, plan: Plan) -> list[int]:
    """The experiment's runs that an older method computed, and whose names the plan has too."""
    older = (run.c.result_version < KINDS[plan.kind].result_version) | annotations.IS_OUTDATED
    query = experiments.members(plan.experiment).add_columns(run.c.name)
    found: Any = connection.execute(query.where(run.c.kind == plan.kind, older)).all()
    names = {job.name for job in plan.jobs} if found else ()
    return [key for key, name in found if name in names]
