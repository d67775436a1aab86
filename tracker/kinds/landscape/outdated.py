"""Finding the runs of an experiment that a launch replaces, as when a table was corrected."""

from collections.abc import Iterator
from functools import cache
from pathlib import PurePath
from typing import Any

import numpy as np
import sqlalchemy as sa

from tracker.core.plan import Plan
from tracker.core.rows import Row
from tracker.core.text import digest, stored_json
from tracker.engine.groups.params import ScoredTable
from tracker.kinds.landscape.spec.groups import UNWRITTEN, role
from tracker.kinds.landscape.store.datasets import load_samples
from tracker.kinds.landscape.store.vote_table import VoteTable
from tracker.kinds.landscape.store.votes import is_votes, origin_of
from tracker.specs.tables.grids import header_key
from tracker.store import experiments
from tracker.store.schema import run


def outdated_runs(
    connection: sa.Connection, plan: Plan, file_name: sa.Column[Any], table_key: str
) -> Iterator[int]:
    """Yield the keys of the experiment's runs that the plan's runs take the place of.

    Such a run was read from the same path when a column had other values, or without the prompts
    that are now found there, or with its groups' columns exchanged. Or it differs from one of
    the plan's runs only in its groups' names or the version of its method.

    `file_name` is the column with each run's file, and `table_key` the part of a resolved spec
    whose `data` is the id of its table.
    """
    query = experiments.members(plan.experiment, file_name.table)
    query = query.add_columns(file_name, sa.cast(run.c.spec, sa.Text))
    own = set(plan.jobs.keys)
    if not (others := [row for row in connection.execute(query) if row[0] not in own]):
        return
    read = [each for each in plan.inputs.values() if isinstance(each, ScoredTable) and each.fresh]
    votes = [each for each in plan.inputs.values() if isinstance(each, VoteTable)]
    settings = {_setting(job.spec) for job in plan.jobs if plan.jobs.keys[job.place]}
    group_names = {digest(stored_json(job.spec).get("names")) for job in plan.jobs}

    @cache
    def is_superseded(name: str, table_id: str, old_method: bool, same_groups: bool) -> bool:
        if table_id in plan.inputs:
            return False
        if is_votes(connection, table_id):
            old_origin = origin_of(connection, table_id)
            return any(_corrects(new.origin, old_origin) for new in votes)
        same_name = [table for table in read if _base(table.origin.get("file_name")) == _base(name)]
        if not same_name:
            return False
        old = load_samples(connection, table_id)
        path, sheet = old.origin.get("path", name), old.origin.get("sheet")
        for new in (table for table in same_name if table.origin.get("sheet") == sheet):
            if _has_changed(old, new) or (same_groups and _exchanged_columns(old, new)):
                if new.origin.get("path", new.origin["file_name"]) == path:
                    return True
            elif old_method and _pooled_the_prompts(old, new):
                return True
        return False

    for key, name, spec in others:
        keys = stored_json(spec)
        table_id, old_method = keys[table_key].get("data"), "method_version" not in keys
        same_groups = digest(keys.get("names")) in group_names
        if _setting(spec) in settings or (
            isinstance(table_id, str) and is_superseded(name, table_id, old_method, same_groups)
        ):
            yield key


def _base(path: str | None) -> str:
    return PurePath(path or "").name


def _setting(spec: str) -> str:
    return digest({key: v for key, v in stored_json(spec).items() if key not in UNWRITTEN})


def _corrects(new: Row, old: Row) -> bool:
    """Whether votes were read from the path of older ones, and the same keys gave other content."""
    same_file = all(new.get(key) == old.get(key) for key in ("path", "sheet"))
    before = old["checksums"]
    return same_file and any(before.get(key, now) != now for key, now in new["checksums"].items())


def _has_changed(old: ScoredTable, new: ScoredTable) -> bool:
    """Whether a column that both tables used has other values."""
    before = _by_column(old)
    return any(
        not np.array_equal(before[name], values, equal_nan=values.dtype != object)
        for name, values in _by_column(new).items()
        if name in before and before[name].dtype == values.dtype
    )


def _exchanged_columns(old: ScoredTable, new: ScoredTable) -> bool:
    """Whether both tables have the same columns of rewards, in another order."""
    before, now = (
        [header_key(table.origin.get(f"{role(n)}_column") or "") for n in range(len(table.rewards))]
        for table in (old, new)
    )
    return before != now and sorted(before) == sorted(now)


def _pooled_the_prompts(old: ScoredTable, new: ScoredTable) -> bool:
    """Whether an earlier release (it stored no path) read these rewards without prompts."""
    lacked = "path" not in old.origin and "prompt" in new.numbers.keys() - old.numbers.keys()
    return lacked and np.array_equal(old.rewards, new.rewards)


def _by_column(table: ScoredTable) -> dict[str, Any]:
    values: dict[str, Any] = dict(table.numbers)
    if "text" in table.texts:
        values["text"] = np.array(table.texts["text"], object)
    return {header_key(table.origin.get(f"{own}_column") or own): v for own, v in values.items()}
