"""Runs in the paper's setting, computed by the compiled kernels for two groups."""

import math
from collections.abc import Sequence

import numpy as np

from tracker.core.rows import Row
from tracker.engine.groups.params import GONE
from tracker.engine.landscapes.geometry import REGION_NAMES
from tracker.engine.landscapes.params import Params
from tracker.engine.landscapes.study import Level, Study
from tracker.engine.landscapes.trajectory import RHO_VIOLATED, TRACE_COLUMNS, Reached
from tracker.engine.numerics import Floats
from tracker.kinds.landscape.compute.result import (
    AtomTable,
    GridResult,
    GroupResult,
    LandscapeResult,
)
from tracker.kinds.landscape.spec.inputs import LandscapeInputs
from tracker.kinds.landscape.spec.resolved import ResolvedLandscape

_RHO_COLUMNS = ("rho_max", "rho_max_t", "n_violations", "first_t", "last_t")


class PaperEngine:
    """The `Engine` for two groups with none of the extensions."""

    def __init__(self) -> None:
        self.study = Study()

    def run(
        self, spec: ResolvedLandscape, inputs: LandscapeInputs, reached: Reached
    ) -> LandscapeResult:
        params = to_params(spec, inputs)
        run = self.study.run(params, reached)
        level, base = run.base, _grid(run.base)
        columns, groups, traces, settled = _theory(level, params.q), [], {}, None
        if trajectory := level.trajectory:
            traces["trace"] = trace = trajectory.trace()
            first, last = (
                dict(zip(TRACE_COLUMNS, trace[t].tolist(), strict=True)) for t in (0, -1)
            )
            columns |= {"log_m_final": last["log_m_t"], "rho_final": last["rho_t"]}
            columns |= {"method": trajectory.method}
            columns |= zip(_RHO_COLUMNS, trajectory.rho(), strict=True)
            means = self.study.limit_means(params, level.limit)
            groups = group_results(params.temperature, first, last, base.limit, means)
            settled = trajectory.has_settled(GONE) if params.finite_k else None
        return LandscapeResult(
            level.geometry.eps,
            base,
            run.verdicts,
            run.claims,
            {name: _grid(each) for name, each in run.levels.items()},
            groups,
            traces,
            settled,
            level.geometry.disjoint,
            columns,
        )

    def log_masses(self, spec: ResolvedLandscape, inputs: LandscapeInputs, t: int) -> Floats:
        return self.study.log_masses(to_params(spec, inputs), t)

    def atoms(
        self, spec: ResolvedLandscape, inputs: LandscapeInputs, names: Sequence[str]
    ) -> AtomTable:
        prepared = self.study.prepared(to_params(spec, inputs))
        atoms, region = prepared.landscape, np.array(REGION_NAMES, object)[prepared.geometry.region]
        columns = {"r1": atoms.r1, "r2": atoms.r2, "region": region}
        return AtomTable(atoms.coordinates, atoms.volume, columns)


def to_params(spec: ResolvedLandscape, inputs: LandscapeInputs) -> Params:
    """A resolved spec as the kernels take it."""
    assert spec.q is not None and spec.audit_form is not None
    return Params(
        inputs.shape,
        spec.q,
        inputs.start,
        spec.temperature,
        spec.steps,
        spec.record_every,
        spec.audit_form,
        bool(spec.refine),
        spec.finite_k(),
    )


def group_results(
    temperature: float,
    first: Row,
    last: Row,
    limit_masses: Sequence[float | None] | None,
    limit_means: Sequence[float] | None,
) -> list[GroupResult]:
    """Both groups' results, from the first and last rows of a trace.

    The kernels' rewards are divided by the temperature, and those of the results are not.
    """
    results = []
    for n, (mass, reward) in enumerate([("a_t", "r1"), ("b_t", "r2")]):
        start, final = first[f"mean_{reward}"], last[f"mean_{reward}"]
        sd = math.sqrt(first[f"var_{reward}"])
        result = GroupResult(
            temperature,
            mass_start=first[mass],
            mass_final=last[mass],
            mass_limit=limit_masses[n] if limit_masses else None,
            mean_start=start * temperature,
            sd_start=sd * temperature,
            mean_final=final * temperature,
            gain_final=(final - start) / sd if sd else None,
            gain_limit=(limit_means[n] - start) / sd if sd and limit_means else None,
        )
        results.append(result)
    return results


def _grid(level: Level) -> GridResult:
    limit = level.limit
    return GridResult(
        getattr(level.shape, "n", None),
        level.geometry.region.size,
        level.audit_ok,
        level.final or (),
        (limit.masses or (None, None, None)) if limit else None,
        level.claims,
        limit.rho if limit else None,
    )


def _theory(level: Level, q: float) -> Row:
    """The columns for the quantities of the paper's theorems."""
    main, appendix = level.geometry.leakage["main"], level.geometry.leakage["appendix"]
    limit = level.limit
    return {
        "outside_gap": level.geometry.delta,
        "kappa1_main": main.kappa1,
        "kappa2_main": main.kappa2,
        "kappa1_appendix": appendix.kappa1,
        "kappa2_appendix": appendix.kappa2,
        "persistent": limit.rho >= RHO_VIOLATED if limit else None,
        "nash_gap": abs(limit.masses.a - q) if limit and limit.masses else None,
        "exact_status": level.window.status,
        "exact_low": level.window.low,
        "exact_high": level.window.high,
    }
