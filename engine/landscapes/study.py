"""Computing one run in the paper's setting: audit, dynamics, limit, claims and grid refinement."""

import math
from functools import cached_property, lru_cache
from typing import NamedTuple

from tracker.engine.landscapes import dynamics, finite_k
from tracker.engine.landscapes.audit import landscape_clauses, window_clause
from tracker.engine.landscapes.claims import Claim, Facts, judge
from tracker.engine.landscapes.geometry import FORMS, Geometry
from tracker.engine.landscapes.landscape import build
from tracker.engine.landscapes.limit import Limit, Limits, Window
from tracker.engine.landscapes.params import Params, Shape, Start
from tracker.engine.landscapes.prepared import Prepared
from tracker.engine.landscapes.trajectory import Masses, Reached, Trajectory, ignore_progress
from tracker.engine.numerics import Floats
from tracker.engine.verdict import Verdict


class Level(NamedTuple):
    """The run on one grid. With an infinite reward it has no trajectory, and so no masses."""

    shape: Shape
    geometry: Geometry
    audit_ok: bool
    trajectory: Trajectory | None
    final: Masses | None
    limit: Limit | None
    window: Window
    claims: dict[str, Claim]


class Result(NamedTuple):
    """A whole run: its own grid `base`, its audit, and for a refined run all three `levels`.

    `claims` are those of `base`, but a claim on which the grids disagree is unresolved.
    """

    base: Level
    verdicts: list[Verdict]
    claims: dict[str, Claim]
    levels: dict[str, Level]


class _Analysed(Prepared):
    """A prepared landscape, with those parts of the theory that do not depend on q."""

    @cached_property
    def clauses(self) -> dict[str, list[Verdict]]:
        return {form: landscape_clauses(self.geometry, form) for form in FORMS}

    @cached_property
    def limits(self) -> Limits:
        return Limits(self)

    @cached_property
    def window(self) -> Window:
        return self.limits.window()

    def audit(self, form: str, q: float) -> list[Verdict]:
        return [*self.clauses[form], window_clause(self.geometry, form, q)]


class Study:
    """Computes runs. It caches the last landscape and its two other grids."""

    def __init__(self) -> None:
        @lru_cache(maxsize=3)
        def analysed(shape: Shape, start: Start, temperature: float) -> _Analysed:
            return _Analysed(build(shape, start, temperature))

        self._analysed = analysed

    def run(self, params: Params, reached: Reached = ignore_progress) -> Result:
        """Compute one run, telling `reached` of its progress.

        In a refined run, the count of steps goes on from one grid to the next.
        """

        def level(n: int, shape: Shape, record_every: int = 0) -> Level:
            return self._level(params, shape, record_every, lambda t: reached(n * params.steps + t))

        base = level(0, params.shape, params.record_every)
        analysed = self._analysed(params.shape, params.start, params.temperature)
        verdicts = [verdict for form in FORMS for verdict in analysed.audit(form, params.q)]
        if not (grids := params.shape.other_grids()):
            return Result(base, verdicts, base.claims, {})
        if not params.refine:
            claims = {name: _for_one_grid(claim) for name, claim in base.claims.items()}
            return Result(base, verdicts, claims, {})
        coarse, fine = (level(n, shape) for n, shape in enumerate(grids, 1))
        levels = {"coarse": coarse, "base": base, "fine": fine}
        claims = {name: _across_grids(name, levels) for name in base.claims}
        return Result(base, verdicts, claims, levels)

    def prepared(self, params: Params) -> Prepared:
        """The run's atoms, with their geometry."""
        return self._analysed(params.shape, params.start, params.temperature)

    def log_masses(self, params: Params, t: int) -> Floats:
        """The log mass of each atom after t updates."""
        if params.finite_k:
            return finite_k.log_masses(self.prepared(params), params.q, params.finite_k, t)
        return dynamics.log_masses(self.prepared(params), params.q, t)

    def limit_means(self, params: Params, limit: Limit | None = None) -> list[float] | None:
        """The mean of each reward over the temperature in the limit, which the caller may pass.

        There are none for finite K, or if they depend on the path.
        """
        analysed = self._analysed(params.shape, params.start, params.temperature)
        if params.finite_k or not (found := (limit or analysed.limits.at(params.q)).atoms):
            return None
        return [
            float(r[found[0]] @ found[1]) for r in (analysed.landscape.r1, analysed.landscape.r2)
        ]

    def _level(self, params: Params, shape: Shape, record_every: int, reached: Reached) -> Level:
        analysed = self._analysed(shape, params.start, params.temperature)
        geometry, q, steps = analysed.geometry, params.q, params.steps
        failed = [
            verdict.clause for verdict in analysed.audit(params.audit_form, q) if not verdict.ok
        ]
        trajectory, limit, window, rise = None, None, Window("undefined"), None
        if geometry.bounded and params.finite_k:
            trajectory = finite_k.evolve(analysed, q, params.finite_k, steps, record_every, reached)
        elif geometry.bounded:
            trajectory = dynamics.evolve(analysed, q, steps, record_every, reached)
            limit, window = analysed.limits.at(q), analysed.window
        if trajectory and steps and not failed and geometry.log_m0 > -math.inf:
            rise = trajectory.largest_rise()
        facts = Facts(q, geometry.eps, geometry.leakage[params.audit_form], steps, limit, rise)
        final = trajectory.final() if trajectory else None
        return Level(
            shape, geometry, not failed, trajectory, final, limit, window, judge(facts, failed)
        )


def _for_one_grid(claim: Claim) -> Claim:
    return claim._replace(reason=f"{claim.reason}; for this grid alone (refine = false)")


def _across_grids(name: str, levels: dict[str, Level]) -> Claim:
    claim = levels["base"].claims[name]
    statuses = {label: level.claims[name].status for label, level in levels.items()}
    if claim.status in ("refused", "not_applicable") or len(set(statuses.values())) == 1:
        return claim
    each = ", ".join(f"{label} {status}" for label, status in statuses.items())
    return Claim("unresolved", claim.margin, f"the grids disagree ({each}); {claim.reason}")
