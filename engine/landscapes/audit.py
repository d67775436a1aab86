"""The seven clauses of the theory's assumptions, in both forms."""

import math

from tracker.engine.landscapes.geometry import BOTH, S1, S2, Geometry
from tracker.engine.verdict import Verdict


def standing_clauses(g: Geometry, form: str) -> list[Verdict]:
    """The six clauses that do not depend on q."""
    leak = g.leakage[form]
    clauses: dict[str, tuple[bool, dict[str, object]]] = {
        "A1_i_bounded_rewards": (g.bounded, {"r1_range": g.r1_range, "r2_range": g.r2_range}),
        "A1_ii_basins_disjoint": (
            g.disjoint,
            {
                "n_s1": g.counts[S1] + g.counts[BOTH],
                "n_s2": g.counts[S2] + g.counts[BOTH],
                "n_both": g.counts[BOTH],
            },
        ),
        "A1_ii_nontrivial_init": (
            min(g.log_a0, g.log_b0) > -math.inf,
            {
                "a_0": math.exp(g.log_a0),
                "b_0": math.exp(g.log_b0),
                "log_a_0": g.log_a0,
                "log_b_0": g.log_b0,
            },
        ),
        "A1_iii_outside_gap": (g.delta > 0, {"delta": g.delta}),
        "A1_iii_cross_gaps": (
            min(leak.Delta1, leak.Delta2) > 0,
            {"Delta1": leak.Delta1, "Delta2": leak.Delta2},
        ),
        "leakage_factors": (
            max(leak.kappa1, leak.kappa2) < 1,
            {
                "kappa1": leak.kappa1,
                "kappa2": leak.kappa2,
                "gaps_exceed_2eps": max(leak.kappa1, leak.kappa2) < 1,
            },
        ),
    }
    return [Verdict(form, clause, *result) for clause, result in clauses.items()]


def window_clause(g: Geometry, form: str, q: float) -> Verdict:
    """kappa1 < q < 1 - kappa2."""
    low, high = g.leakage[form].kappa1, 1 - g.leakage[form].kappa2
    return Verdict(form, "lemma35_q_window", low < q < high, {"q": q, "low": low, "high": high})
