"""The part of a run's summary that concerns its groups, for any kind of run that has some."""

from collections.abc import Iterator, Mapping, Sequence

import sqlalchemy as sa

from tracker.core.jobs import Record
from tracker.core.rows import Row
from tracker.core.summary import Point, Section, thinned
from tracker.kinds.landscape.spec.groups import role
from tracker.kinds.landscape.store.group_schema import group_trace

_CURVE_POINTS = 60
CURVES = {"mass": "mass", "mean_reward": "mean_reward"}


def section(groups: Sequence[Row], columns: Sequence[str]) -> Section:
    """The table of `tracker show` with a row for each group. Empty columns are left out."""
    rows = [{key: value for key, value in row.items() if key != "written"} for row in groups]
    shown = [key for key in columns if any(row[key] is not None for row in rows)]
    return Section(rows, ["group_name", *shown], "gains are in standard deviations at the start")


def metrics(groups: Sequence[Row], columns: Sequence[str]) -> Row:
    """These columns of every group, under names such as gain_final.safe."""
    return {f"{key}.{row['group_name']}": row[key] for key in columns for row in groups}


def params(groups: Sequence[Row]) -> Row:
    """The names that the spec gave its groups, which the resolved spec calls r1, r2 and so on."""
    named = (row for row in groups if row["written"])
    return {f"groups_{role(row['position'] - 1)}_name": row["group_name"] for row in named}


def curves(
    record: Record, table: sa.Table = group_trace, columns: Mapping[str, str] = CURVES
) -> Iterator[Point]:
    """Each group's curves, if the record holds that table. `columns` has their names."""
    if (rows := record.arrays.get(table.name)) is None:
        return
    names, groups = table.columns.keys()[1:], record.rows["group_result"]
    for column, name in columns.items():
        for n, group in enumerate(groups):
            points = rows[n :: len(groups), [0, names.index(column)]].tolist()
            for t, value in thinned(points, _CURVE_POINTS):
                yield f"{name}.{group['group_name']}", value, int(t)
