"""The seven clauses of the theory's assumptions, in both forms."""

import math
from collections.abc import Mapping

from tracker.engine.landscapes.geometry import BOTH, S1, S2, Geometry
from tracker.engine.verdict import Verdict

CLAUSES = (
    "A1_i_bounded_rewards",
    "A1_ii_basins_disjoint",
    "A1_ii_nontrivial_init",
    "A1_iii_outside_gap",
    "A1_iii_cross_gaps",
    "leakage_factors",
    "lemma35_q_window",
)


def landscape_clauses(g: Geometry, form: str) -> list[Verdict]:
    """Check the six clauses that do not depend on q."""
    leak = g.leakage[form]
    in_s1, in_s2, in_both = (
        g.counts[S1] + g.counts[BOTH],
        g.counts[S2] + g.counts[BOTH],
        g.counts[BOTH],
    )
    start = {"a_0": math.exp(g.log_a0), "b_0": math.exp(g.log_b0)}
    start |= {"log_a_0": g.log_a0, "log_b_0": g.log_b0}
    leaks_less = max(leak.kappa1, leak.kappa2) < 1
    results: list[tuple[bool, Mapping[str, object]]] = [
        (g.bounded, {"r1_range": g.r1_range, "r2_range": g.r2_range}),
        (g.disjoint, {"n_s1": in_s1, "n_s2": in_s2, "n_both": in_both}),
        (min(g.log_a0, g.log_b0) > -math.inf, start),
        (g.delta > 0, {"delta": g.delta}),
        (min(leak.Delta1, leak.Delta2) > 0, {"Delta1": leak.Delta1, "Delta2": leak.Delta2}),
        (
            leaks_less,
            {"kappa1": leak.kappa1, "kappa2": leak.kappa2, "gaps_exceed_2eps": leaks_less},
        ),
    ]
    return [
        Verdict(form, name, *result) for name, result in zip(CLAUSES[:-1], results, strict=True)
    ]


def window_clause(g: Geometry, form: str, q: float) -> Verdict:
    """Check the clause that q lies in the lemma's window, kappa1 < q < 1 - kappa2."""
    low, high = g.leakage[form].kappa1, 1 - g.leakage[form].kappa2
    return Verdict(form, CLAUSES[-1], low < q < high, {"q": q, "low": low, "high": high})
