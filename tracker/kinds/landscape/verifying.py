"""Comparing two computations of one landscape run, one perhaps by an earlier release."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tracker.core.agreement import Tolerance, between, recomputed
from tracker.core.jobs import Computed, Context, Job, Record
from tracker.core.kind import Check
from tracker.kinds.landscape.computing import LandscapeComputer
from tracker.kinds.landscape.marking import basins_changed
from tracker.kinds.landscape.tolerance import OF_THE_UPGRADE, TOLERANCE

_OF_THE_SAMPLE_CHECK = ("gain_interval", "run_result")


def verify(computer: LandscapeComputer, record: Record) -> Check:
    """Compute a stored run again, as far as today's methods are those that it was made with."""
    if _is_incomplete(record):
        return Check("it lacks results that `tracker db upgrade` adds", None, skipped=True)
    if basins_changed(computer, record.spec, record.rows.get("group_result", ())):
        return Check("its basins treat ties as an earlier release did", None, skipped=True)
    if not _has_earlier_check(record):
        return Check("computed again", recomputed(computer, record.job(), record, TOLERANCE))

    def without_check(job: Job, context: Context) -> Computed:
        found = computer(job, context)
        return replace(found, rows=_without_check(found.rows))

    stored = Record(record.run, _without_check(record.rows), record.arrays)
    return Check(
        "computed again, but for the horizon and the intervals of an earlier release",
        recomputed(without_check, record.job(), stored, _ignoring("horizon")),
    )


def disagreement(first: Record, second: Record) -> str | None:
    """The first difference between two copies of a run, in the results that both have."""
    if _is_incomplete(first) or _is_incomplete(second):
        tolerance = _ignoring(*OF_THE_UPGRADE)
    elif _has_earlier_check(first) or _has_earlier_check(second):
        tolerance = _ignoring("horizon")
    else:
        return between(first, second, TOLERANCE)
    ours, theirs = (Record(r.run, _without_check(r.rows), r.arrays) for r in (first, second))
    return between(ours, theirs, tolerance)


def _is_incomplete(record: Record) -> bool:
    return any(row["sample"] is None for row in record.rows.get("landscape_run", ()))


def _has_earlier_check(record: Record) -> bool:
    on_sample = any(row["sample"] for row in record.rows.get("landscape_run", ()))
    return on_sample and "method_version" not in record.spec


def _without_check(rows: Mapping[str, Any]) -> dict[str, Any]:
    return {table: own for table, own in rows.items() if table not in _OF_THE_SAMPLE_CHECK}


def _ignoring(*columns: str) -> Tolerance:
    return replace(TOLERANCE, ignored={*TOLERANCE.ignored, *columns})
