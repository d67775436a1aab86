"""Comparing two computations of one landscape run, one perhaps by an earlier release."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tracker.core.checker import Check
from tracker.core.jobs import Computed, Context, Job, Record
from tracker.core.rows import Row
from tracker.core.tolerance import Tolerance, between, recomputed
from tracker.kinds.landscape.check.tolerance import OF_THE_UPGRADE, TOLERANCE
from tracker.kinds.landscape.compute.computer import LandscapeComputer
from tracker.kinds.landscape.spec.groups import groups_in
from tracker.kinds.landscape.spec.types import LANDSCAPE_TYPES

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


def basins_changed(computer: LandscapeComputer, spec: Row, groups: Sequence[Row]) -> bool:
    """Whether an earlier release gave a `top` basin other rows than it would have today."""
    if (
        "method_version" in spec
        or not has_top(spec)
        or LANDSCAPE_TYPES.unavailable_reason(spec["landscape"])
    ):
        return False
    if not groups or any(group["mass_start"] is None for group in groups):
        return False
    population = computer.general.population(spec, computer.site(spec))
    masses = population.total(
        np.einsum("pga,pa->pg", pool.basins, np.exp(pool.log_p0)) for pool in population.pools
    )
    pairs = zip(groups, masses, strict=False)
    return any(not math.isclose(group["mass_start"], now, abs_tol=1e-9) for group, now in pairs)


def has_top(spec: Row) -> bool:
    return any("top" in keys for keys in groups_in(spec))
