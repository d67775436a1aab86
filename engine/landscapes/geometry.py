"""Basins and gaps: all that the audit needs to know and that does not depend on q."""

import math
import sys
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tracker.engine.landscapes.landscape import Landscape
from tracker.engine.numerics import Floats, exp, logsumexp

# A region is two bits: whether the atom is in S1, and whether it is in S2.
OUTSIDE, S1, S2, BOTH = 0, 1, 2, 3
REGION_NAMES = ("outside", "S1", "S2", "both")
FORMS = ("main", "appendix")


@dataclass(frozen=True)
class Leakage:
    """The cross gaps Delta_i and the leakage factors kappa_i, in one form of the assumptions.

    Delta_i is how far the other basin falls short of the best r_i, and
    kappa_i = exp(-(Delta_i - 2 eps)).
    """

    Delta1: float
    Delta2: float
    kappa1: float
    kappa2: float


@dataclass(frozen=True, eq=False)
class Geometry:
    """The region of each atom, the regions' starting masses, and the gaps between them."""

    eps: float
    region: NDArray[np.uint8]
    counts: tuple[int, ...]  # atoms by region
    r1_range: tuple[float, float]
    r2_range: tuple[float, float]
    log_a0: float
    log_b0: float
    log_m0: float
    delta: float
    leakage: dict[str, Leakage]  # by form

    @cached_property
    def bounded(self) -> bool:
        return all(map(math.isfinite, self.r1_range + self.r2_range))

    @property
    def disjoint(self) -> bool:
        return self.counts[BOTH] == 0


def geometry_of(landscape: Landscape) -> Geometry:
    """Find a landscape's basins and gaps.

    S_i = {r_i >= r_i* - eps}, where r_i* is the best reward. delta is the least r_i* - r_i outside
    both basins, and Delta_1 is the least r_1* - r_1 over S2.
    """
    eps = landscape.eps
    gap1, slack1 = _shortfall(landscape.r1, eps)
    gap2, slack2 = _shortfall(landscape.r2, eps)
    in1, in2 = gap1 <= eps + slack1, gap2 <= eps + slack2
    region = in1.astype(np.uint8) + 2 * in2.astype(np.uint8)
    outside = region == OUTSIDE

    def kappa(Delta: float, slack: float) -> float:
        return 1.0 if abs(Delta - 2 * eps) <= slack else exp(-(Delta - 2 * eps))

    leakage = {}
    for form, extra in zip(FORMS, (0.0, eps), strict=True):
        Delta1, Delta2 = float(gap1[in2].min()) + extra, float(gap2[in1].min()) + extra
        leakage[form] = Leakage(Delta1, Delta2, kappa(Delta1, slack1), kappa(Delta2, slack2))
    return Geometry(
        eps=eps,
        region=region,
        counts=tuple(int(np.count_nonzero(region == code)) for code in range(4)),
        r1_range=(float(landscape.r1.min()), float(landscape.r1.max())),
        r2_range=(float(landscape.r2.min()), float(landscape.r2.max())),
        log_a0=logsumexp(landscape.log_p0[in1]),
        log_b0=logsumexp(landscape.log_p0[in2]),
        log_m0=logsumexp(landscape.log_p0[outside]),
        delta=float(np.minimum(gap1, gap2)[outside].min(initial=np.inf)),
        leakage=leakage,
    )


def _shortfall(r: Floats, eps: float) -> tuple[Floats, float]:
    """r* - r, and the rounding to forgive when it is compared with eps.

    In doubles 0.8 - 0.7 exceeds 0.1 and 1.0 - 0.9 does not. Without the slack, a score exactly eps
    below the best would be in or out of the basin by luck, and shifting a reward could move it.
    """
    best = float(r.max())
    if not math.isfinite(best):
        return np.where(r == best, 0.0, np.inf), 0.0
    slack = 4 * sys.float_info.epsilon * (abs(best) + eps) if eps else 0.0
    return best - r, slack
