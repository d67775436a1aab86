"""The rows of a run in the paper's setting, from the kernels for two groups."""

import math
from collections.abc import Sequence

from tracker.core.jobs import Computed, verdict_rows
from tracker.core.rows import Row
from tracker.engine.groups.params import GONE
from tracker.engine.landscapes.params import FiniteK, Params
from tracker.engine.landscapes.study import Level, Result, Study
from tracker.engine.landscapes.trajectory import RHO_VIOLATED, Reached
from tracker.engine.verdict import Verdict
from tracker.kinds.landscape.spec.atoms import Site
from tracker.kinds.landscape.summary.findings import pair_outcome


def to_params(spec: Row, site: Site) -> Params:
    """A resolved spec as the kernels for two groups take it."""
    random = {key: spec[key] for key in ("n_mc", "seed") if key in spec}
    return Params(
        site.shape,
        start=site.start,
        refine=spec.get("refine", False),
        finite_k=FiniteK(spec["k"], spec["k_method"], **random) if "k" in spec else None,
        **{key: spec[key] for key in ("q", "temperature", "steps", "record_every", "audit_form")},
    )


class PairComputer:
    """Computes runs in the paper's setting, keeping the work that a sweep of q shares."""

    def __init__(self) -> None:
        self.study = Study()
        self._last: dict[tuple[str, str], tuple[Verdict, Row]] = {}

    def _verdict_rows(self, verdicts: list[Verdict]) -> list[Row]:
        """Turn verdicts into rows, reusing the last run's row where a verdict is the same object.

        In a sweep of q, that is so for twelve of the fourteen.
        """
        for verdict in verdicts:
            if (last := self._last.get(verdict[:2])) is None or last[0] is not verdict:
                self._last[verdict[:2]] = verdict, verdict_rows([verdict])[0]
        return [self._last[verdict[:2]][1] for verdict in verdicts]

    def __call__(self, spec: Row, site: Site, reached: Reached) -> Computed:
        """Compute a run. Its rows have the results, and none of the parameters or labels."""
        params = to_params(spec, site)
        result = self.study.run(params, reached)
        trajectory = result.base.trajectory
        trace = trajectory.trace() if trajectory else None
        summary = _findings(result, spec["q"])
        summary["settled"] = trajectory.has_settled(GONE) if trajectory and "k" in spec else None
        summary["eps"] = result.base.geometry.eps
        groups: list[Row] = [{}, {}]
        if trace is not None:
            first, last = trace[0].tolist(), trace[-1].tolist()
            summary["log_m_final"], summary["rho_final"] = last[4:6]
            means = self.study.limit_means(params, result.base.limit)
            groups = group_results(summary, params, first, last, means)
        rows = {
            "landscape_run": [summary],
            "verdict": self._verdict_rows(result.verdicts),
            "claim": [{"claim": name, **claim._asdict()} for name, claim in result.claims.items()],
            "grid_level": [_level(name, level) for name, level in result.levels.items()],
            "group_result": groups,
        }
        return Computed(result.base.audit_ok, rows, {} if trace is None else {"trace": trace})


def group_results(
    run: Row,
    params: Params,
    first: Sequence[float],
    last: Sequence[float],
    limit_means: Sequence[float] | None,
) -> list[Row]:
    """Both groups' results, from a run's row and the first and last rows of its trace."""
    rows, scale = [], params.temperature
    for n, basin in enumerate("ab"):
        mean, sd, final = first[6 + 2 * n], math.sqrt(first[7 + 2 * n]), last[6 + 2 * n]
        limit = run[f"{basin}_limit"]
        rows.append(
            {
                "temperature": scale,
                "mass_start": first[1 + n],
                "mass_final": last[1 + n],
                "mass_limit": limit,
                "mean_start": mean * scale,
                "sd_start": sd * scale,
                "mean_final": final * scale,
                "gain_final": (final - mean) / sd if sd else None,
                "gain_limit": (limit_means[n] - mean) / sd if sd and limit_means else None,
                "kept": last[1 + n] > GONE
                if params.finite_k
                else None
                if limit is None
                else limit > 0,
            }
        )
    return rows


def _findings(result: Result, q: float) -> Row:
    base = result.base
    main, appendix = base.geometry.leakage["main"], base.geometry.leakage["appendix"]
    rho = base.trajectory.rho() if base.trajectory else (None,) * 5
    limit = base.limit.masses if base.limit else None
    return {
        **_ends(base),
        "outside_gap": base.geometry.delta,
        "kappa1_main": main.kappa1,
        "kappa2_main": main.kappa2,
        "kappa1_appendix": appendix.kappa1,
        "kappa2_appendix": appendix.kappa2,
        **dict(
            zip(("rho_max", "rho_max_t", "n_violations", "first_t", "last_t"), rho, strict=True)
        ),
        "persistent": base.limit.rho >= RHO_VIOLATED if base.limit else None,
        "outcome": _outcome(base),
        "nash_gap": abs(limit.a - q) if limit else None,
        "exact_status": base.window.status,
        "exact_low": base.window.low,
        "exact_high": base.window.high,
        "grid_error": result.grid_error,
        "method": base.trajectory.method if base.trajectory else None,
    }


def _ends(level: Level) -> Row:
    unknown = (None, None, None)
    a, b, m = level.final or unknown
    a_limit, b_limit, m_limit = (level.limit and level.limit.masses) or unknown
    return {
        "n_atoms": level.geometry.region.size,
        "a_final": a,
        "b_final": b,
        "m_final": m,
        "a_limit": a_limit,
        "b_limit": b_limit,
        "m_limit": m_limit,
        "rho_limit": level.limit.rho if level.limit else None,
    }


def _level(name: str, level: Level) -> Row:
    statuses = {claim: verdict.status for claim, verdict in level.claims.items()}
    n = getattr(level.shape, "n", None) or level.shape.atoms().r1.size
    return {"level": name, "n": n, "audit_ok": level.audit_ok} | _ends(level) | statuses


def _outcome(level: Level) -> str | None:
    """Name where the mass ends up, or return None if that is undefined.

    It is judged by the limit. With finite K no limit is known, and the last step is used.
    """
    masses, gone = (level.limit.masses, 0.0) if level.limit else (level.final, GONE)
    if not masses or not level.geometry.disjoint:
        return None
    return pair_outcome(*(mass > gone for mass in masses))
