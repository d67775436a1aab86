"""Whether two computations of one run gave the same numbers."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tracker.engine.numerics import Floats
from tracker.instruments import tolerance
from tracker.jobs import Record
from tracker.landscapes.findings import ORIGIN
from tracker.rows import Row
from tracker.schema import metadata
from tracker.schema.landscapes import trace
from tracker.text import plain, stored_json

RELATIVE, ABSOLUTE = 1e-9, 1e-12
# Logarithms, and differences of numbers that are themselves right only to RELATIVE.
_LOOSER = dict.fromkeys(("log_m_t", "log_m_final", "margin"), 1e-8)
_LOOSER |= dict.fromkeys(("grid_error", "nash_gap"), 1e-9)
# How a result was reached or worded. The step of a peak is luck where rho levels off.
_NOT_RESULTS = {"method", "reason", "rho_max_t", "model", "settings", "source_run_id"}
# Labels, and `settled`, which for the runs of an older release was judged from the recorded steps.
_NOT_RESULTS |= {*ORIGIN, "settled"}
_VIOLATION_TIMES = ("n_violations", "first_t", "last_t")


def between_copies(first: Record, second: Record) -> str | None:
    """The first difference beyond tolerance between two people's runs of one identity."""
    if first.run["kind"] == "landscape":
        return between(first, second)
    from tracker.instruments.asking import stored_readings

    reader = stored_json(first.run["spec"])["reader"]
    theirs = {reading.key: reading for reading in stored_readings(second)}
    each = (tolerance.difference(r, theirs[r.key], reader) for r in stored_readings(first))
    apart = tolerance.SCORE_EXACT if tolerance.is_exact(reader) else tolerance.SCORE_ROUGH
    return between(first, second, {"profile": ["score"]}, apart) or next(filter(None, each), None)


def between(
    first: Record,
    second: Record,
    only: Mapping[str, Sequence[str]] | None = None,
    absolute: float = ABSOLUTE,
) -> str | None:
    """`only` gives the columns to compare, by table."""
    return next(_differences(first, second, only, absolute), None)


def _differences(
    first: Record, second: Record, only: Mapping[str, Sequence[str]] | None, absolute: float
) -> Iterator[str]:
    for name in only or sorted({*first.rows, *second.rows}):
        table = metadata.tables[name]
        keys = table.primary_key.columns.keys()[1:]
        ours, theirs = (
            {tuple(row[k] for k in keys): row for row in r.rows.get(name, ())}
            for r in (first, second)
        )
        if ours.keys() != theirs.keys():
            yield f"{name}: not the same rows ({len(ours):,} against {len(theirs):,})"
            return
        columns = (
            only[name] if only else [c for c in table.columns.keys()[1:] if c not in _NOT_RESULTS]
        )
        for key, row in ours.items():
            for column in columns:
                x, y = (
                    stored_json(r[column]) if column == "evidence" else plain(r[column])
                    for r in (row, theirs[key])
                )
                if not (_close(x, y, _LOOSER.get(column, absolute)) or _grazes(row, column, y)):
                    yield f"{' '.join(map(str, (name, *key, column)))}: {x!r:.80} against {y!r:.80}"
    if first.run["audit_ok"] != second.run["audit_ok"]:
        yield f"audit_ok: {first.run['audit_ok']} against {second.run['audit_ok']}"
    yield from _in_traces(first.trace, second.trace)


def _close(x: Any, y: Any, absolute: float) -> bool:
    if isinstance(x, dict) and isinstance(y, dict):
        return x.keys() == y.keys() and all(_close(x[key], y[key], absolute) for key in x)
    if isinstance(x, list) and isinstance(y, list):
        return _close(dict(enumerate(x)), dict(enumerate(y)), absolute)
    if isinstance(x, float | int) and isinstance(y, float | int) and float in (type(x), type(y)):
        return math.isclose(x, y, rel_tol=RELATIVE, abs_tol=absolute)
    return x == y


def _grazes(row: Row, column: str, other: Any) -> bool:
    """Where rho creeps up to 1, rounding decides at which step it crosses the threshold."""
    if column not in _VIOLATION_TIMES or None in (row[column], other):
        return False
    return row["rho_limit"] == 1 and abs(row[column] - other) <= 1 + other / 1000


def _in_traces(first: Floats | None, second: Floats | None) -> Iterator[str]:
    if first is None or second is None or first.shape != second.shape:
        if first is not None or second is not None:
            yield "trace: not the same steps"
        return
    names = trace.columns.keys()[1:]
    absolute: Any = np.array([_LOOSER.get(name, ABSOLUTE) for name in names])
    for row, column in np.argwhere(~np.isclose(first, second, RELATIVE, absolute, equal_nan=True))[
        :1
    ]:
        x, y = float(first[row, column]), float(second[row, column])
        yield f"trace t={first[row, 0]:.0f} {names[column]}: {x!r} against {y!r}"
