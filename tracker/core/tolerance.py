"""Comparing the numbers of two computations of one run."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sqlalchemy as sa

from tracker.core.jobs import Computer, Job, Record, attempt
from tracker.core.rows import Row
from tracker.core.tables import metadata
from tracker.core.text import plain, stored_json
from tracker.engine.numerics import Floats

RELATIVE, ABSOLUTE = 1e-9, 1e-12


@dataclass(frozen=True)
class Tolerance:
    """How much the numbers of two equal runs may differ.

    Two numbers agree if they are within RELATIVE of their size, or within `absolute`. The other
    fields make exceptions for single columns. `excuses` is given a row, a column and the other
    run's value, and returns True to accept a difference.
    """

    absolute: float = ABSOLUTE
    looser: Mapping[str, float] = field(default_factory=dict)  # absolute bounds, by column
    ignored: Collection[str] = ()  # labels, and how a result was reached or worded
    only: Mapping[str, Sequence[str]] | None = None  # by table: compare these and nothing else
    excuses: Callable[[Row, str, Any], bool] = lambda row, column, other: False


def between(first: Record, second: Record, tolerance: Tolerance) -> str | None:
    """Describe the first difference between two runs beyond the tolerance, or return None."""
    return next(_differences(first, second, tolerance), None)


def recomputed(computer: Computer, job: Job, stored: Record, tolerance: Tolerance) -> str | None:
    """Compute a job, and give the first difference from its stored run."""
    again = attempt(computer, job)
    fresh = Record({"audit_ok": again.audit_ok}, again.rows, again.arrays)
    return again.error or between(stored, fresh, tolerance)


def _differences(first: Record, second: Record, tolerance: Tolerance) -> Iterator[str]:
    for name in tolerance.only or sorted({*first.rows, *second.rows}):
        if (table := metadata.tables[name]).info["compared"]:
            rows, others = first.rows.get(name, []), second.rows.get(name, [])
            yield from _in_rows(table, rows, others, tolerance)
    if first.run["audit_ok"] != second.run["audit_ok"]:
        yield f"audit_ok: {first.run['audit_ok']} against {second.run['audit_ok']}"
    for name in sorted({*first.arrays, *second.arrays}):
        ours, theirs = first.arrays.get(name), second.arrays.get(name)
        if ours is None or theirs is None or ours.shape != theirs.shape:
            yield f"{name}: not the same steps"
        else:
            yield from _in_arrays(metadata.tables[name], ours, theirs, tolerance)


def _in_rows(
    table: sa.Table, first: Sequence[Row], second: Sequence[Row], tolerance: Tolerance
) -> Iterator[str]:
    keys = table.primary_key.columns.keys()[1:]
    ours, theirs = ({tuple(row[k] for k in keys): row for row in rows} for rows in (first, second))
    if ours.keys() != theirs.keys():
        yield f"{table.name}: not the same rows ({len(ours):,} against {len(theirs):,})"
        return
    columns = tolerance.only[table.name] if tolerance.only else table.columns.keys()[1:]
    readers: dict[str, Callable[[Any], Any]] = {
        column: stored_json if isinstance(table.c[column].type, sa.JSON) else plain
        for column in columns
        if column not in tolerance.ignored
    }
    for key, row in ours.items():
        for column, read in readers.items():
            x, y = read(row[column]), read(theirs[key][column])
            absolute = tolerance.looser.get(column, tolerance.absolute)
            if not (_close(x, y, absolute) or tolerance.excuses(row, column, y)):
                place = " ".join(map(str, (table.name, *key, column)))
                yield f"{place}: {x!r:.80} against {y!r:.80}"


def _close(x: Any, y: Any, absolute: float) -> bool:
    if isinstance(x, dict) and isinstance(y, dict):
        return x.keys() == y.keys() and all(_close(x[key], y[key], absolute) for key in x)
    if isinstance(x, list) and isinstance(y, list):
        return _close(dict(enumerate(x)), dict(enumerate(y)), absolute)
    if isinstance(x, float | int) and isinstance(y, float | int) and float in (type(x), type(y)):
        return math.isclose(x, y, rel_tol=RELATIVE, abs_tol=absolute)
    return x == y


def _in_arrays(
    table: sa.Table, first: Floats, second: Floats, tolerance: Tolerance
) -> Iterator[str]:
    names = table.columns.keys()[1:]
    absolute: Any = np.array([tolerance.looser.get(name, tolerance.absolute) for name in names])
    apart = ~np.isclose(first, second, RELATIVE, absolute, equal_nan=True)
    for row, column in np.argwhere(apart)[:1]:
        x, y = float(first[row, column]), float(second[row, column])
        yield f"{table.name} {names[0]}={first[row, 0]:.0f} {names[column]}: {x!r} against {y!r}"
