"""Finding the runs of an experiment that a launch replaces: of corrected tables or names."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
import sqlalchemy as sa

from tracker.core.plan import Plan
from tracker.core.text import digest, stored_json
from tracker.engine.groups.params import ScoredTable
from tracker.kinds.landscape.spec.groups import UNWRITTEN
from tracker.kinds.landscape.store.datasets import load_samples
from tracker.specs.tables.grids import header_key
from tracker.store import experiments
from tracker.store.schema import run


def outdated_runs(
    connection: sa.Connection, plan: Plan, file_name: sa.Column[Any], table_key: str
) -> Iterator[int]:
    """Yield the keys of the experiment's runs that the plan's runs take the place of.

    Such a run was read from a file of the same name in which a column had other values, or it
    differs from one of the plan's only in its groups' names or the version of its method.
    `file_name` is the column with each run's file, and `table_key` the part of a resolved spec
    whose `data` is the id of its table.
    """
    query = experiments.members(plan.experiment, file_name.table)
    query = query.add_columns(file_name, sa.cast(run.c.spec, sa.Text))
    own = set(plan.jobs.keys)
    if not (others := [row for row in connection.execute(query) if row[0] not in own]):
        return
    read = [each for each in plan.inputs.values() if isinstance(each, ScoredTable) and each.fresh]
    settings = {_setting(job.spec) for job in plan.jobs if plan.jobs.keys[job.place]}

    @cache
    def corrected(name: str, table_id: str) -> bool:
        namesakes = [table for table in read if table.origin.get("file_name") == name]
        if not namesakes or table_id in plan.inputs:
            return False
        return _differs(load_samples(connection, table_id), namesakes)

    for key, name, spec in others:
        table_id = stored_json(spec)[table_key].get("data")
        if _setting(spec) in settings or (isinstance(table_id, str) and corrected(name, table_id)):
            yield key


def _setting(spec: str) -> str:
    return digest({key: v for key, v in stored_json(spec).items() if key not in UNWRITTEN})


def _differs(old: ScoredTable, namesakes: Iterable[ScoredTable]) -> bool:
    """Whether a column that both readings of one sheet used has changed."""
    before = _by_column(old)
    return any(
        not np.array_equal(before[name], values, equal_nan=values.dtype != object)
        for new in namesakes
        if new.origin.get("sheet") == old.origin.get("sheet")
        for name, values in _by_column(new).items()
        if name in before and before[name].dtype == values.dtype
    )


def _by_column(table: ScoredTable) -> dict[str, Any]:
    values: dict[str, Any] = dict(table.numbers)
    if "text" in table.texts:
        values["text"] = np.array(table.texts["text"], object)
    return {header_key(table.origin.get(f"{own}_column") or own): v for own, v in values.items()}
