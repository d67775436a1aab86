"""Comparing two computations of one landscape run, of which one may be from an earlier release."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from tracker.core.checker import Check, Checker, Verifier
from tracker.core.jobs import Computed, Computer, Context, Inputs, Job, Record
from tracker.core.rows import Row
from tracker.core.tolerance import Tolerance, between, recomputed
from tracker.engine.groups.pools import expected
from tracker.kinds.landscape.check.tolerance import (
    BACKFILLED_COLUMNS,
    TOLERANCE,
    tolerance_of_votes,
)
from tracker.kinds.landscape.compute.computer import LandscapeComputer
from tracker.kinds.landscape.spec.resolved import ResolvedLandscape
from tracker.kinds.landscape.spec.types import LANDSCAPE_TYPES

_SAMPLE_CHECK_TABLES = ("gain_interval", "gain_replicate", "step_divergence", "run_result")
_Run = TypeVar("_Run", Record, Computed)


class LandscapeChecker(Checker):
    """Compares the results that both runs have, and that were computed by the same method."""

    def disagreement(self, first: Record, second: Record) -> str | None:
        for votes in first.rows.get("vote_run", ()):
            return between(first, second, tolerance_of_votes(votes["is_pairs"]))
        if _needs_backfill(first) or _needs_backfill(second):
            tolerance = _ignoring(*BACKFILLED_COLUMNS)
        elif _has_old_sample_check(first) or _has_old_sample_check(second):
            tolerance = _ignoring("horizon")
        else:
            return between(first, second, TOLERANCE)
        ours, theirs = map(_without_sample_check, (first, second))
        return between(ours, theirs, tolerance)

    def verifier(self, computer: Computer, inputs: Inputs, options: Row) -> Verifier:
        return partial(_verify, LandscapeComputer(inputs))


def _verify(computer: LandscapeComputer, record: Record) -> Check:
    for votes in record.rows.get("vote_run", ()):
        tolerance = tolerance_of_votes(votes["is_pairs"])
        return Check("computed again", recomputed(computer, record.job(), record, tolerance))
    if _needs_backfill(record):
        return Check("it lacks results that `tracker db upgrade` adds", None, skipped=True)
    spec = ResolvedLandscape.model_validate(record.spec)
    if basins_changed(computer, spec, record.rows.get("group_result", ())):
        return Check("its basins treat ties as an earlier release did", None, skipped=True)
    if not _has_old_sample_check(record):
        return Check("computed again", recomputed(computer, record.job(), record, TOLERANCE))

    def compute_the_rest(job: Job, context: Context) -> Computed:
        return _without_sample_check(computer(job, context))

    stored = _without_sample_check(record)
    return Check(
        "computed again, but for the horizon and the intervals of an earlier release",
        recomputed(compute_the_rest, record.job(), stored, _ignoring("horizon")),
    )


def _needs_backfill(record: Record) -> bool:
    return any(row["sample"] is None for row in record.rows.get("landscape_run", ()))


def _has_old_sample_check(record: Record) -> bool:
    on_sample = any(row["sample"] for row in record.rows.get("landscape_run", ()))
    return on_sample and ResolvedLandscape.model_validate(record.spec).predates_method_version


def _without_sample_check(run: _Run) -> _Run:
    rows = {table: own for table, own in run.rows.items() if table not in _SAMPLE_CHECK_TABLES}
    arrays = {table: own for table, own in run.arrays.items() if table not in _SAMPLE_CHECK_TABLES}
    return replace(run, rows=rows, arrays=arrays)


def _ignoring(*columns: str) -> Tolerance:
    return replace(TOLERANCE, ignored={*TOLERANCE.ignored, *columns})


def basins_changed(
    computer: LandscapeComputer, spec: ResolvedLandscape, groups: Sequence[Row]
) -> bool:
    """Whether an earlier release gave a `top` basin other rows than it would have today."""
    if not (spec.predates_method_version and spec.has_top_basin):
        return False
    if LANDSCAPE_TYPES.unavailable_reason(spec.landscape.to_json()):
        return False
    if not groups or any(group["mass_start"] is None for group in groups):
        return False
    population = computer.engines.general.population(spec, computer.inputs(spec))
    masses = population.total(expected(p.basins, np.exp(p.log_p0)) for p in population.pools)
    pairs = zip(groups, masses, strict=False)
    return any(not math.isclose(group["mass_start"], now, abs_tol=1e-9) for group, now in pairs)
