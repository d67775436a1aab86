"""Where the dynamics end, and for which q both groups keep mass, with no iteration.

The update is Cover's algorithm for maximising q log Z1 + (1 - q) log Z2, so the limit lies on the
upper right hull of the points (u, v) of the atoms that start with mass: at a vertex, or on an edge.
"""

import math
from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from tracker.engine.landscapes.geometry import OUTSIDE, S1, S2
from tracker.engine.landscapes.hull import COLLINEAR
from tracker.engine.landscapes.prepared import Prepared
from tracker.engine.landscapes.trajectory import Masses
from tracker.engine.numerics import Floats, Ints, exp, log, logaddexp, logsumexp


class Limit(NamedTuple):
    """Where the dynamics end, for one q.

    `masses` is None if it depends on the path. Z1 and Z2 never do, so `rho` is always known.

    `variances` (of r1 and r2) is given where the limit is on one or two points of the hull.
    `atoms` has the atoms that keep mass, each with that mass. One atom stands for all that have its
    rewards. It is None if that depends on the path.
    """

    masses: Masses | None
    rho: float
    variances: tuple[float, float] | None = None
    log_Z: tuple[float, float] = (0.0, 0.0)  # in the units of `Prepared.points`
    atoms: tuple[Ints | list[int], Floats | list[float]] | None = None


class Window(NamedTuple):
    """The interval of q in which both groups keep mass.

    `status` is `open`, `empty` or `undefined`, and only an open window has ends.
    """

    status: str
    low: float | None = None
    high: float | None = None


class Limits:
    """Finds the limit for any q, from the hull of one landscape and start."""

    def __init__(self, prepared: Prepared) -> None:
        self._prepared = prepared
        points, region = prepared.points, prepared.geometry.region
        front = points.front(prepared.has_mass)
        self._hull = hull = points.hull(front, COLLINEAR)
        self._region = region[hull.atoms]
        # As q rises, the limit enters an edge at logit q = log(u dv / (v du)) of its first vertex,
        # and leaves it at that of its second.
        tilt = hull.log_u - hull.log_v
        self._enter, self._leave = tilt[:-1] + hull.slope, tilt[1:] + hull.slope
        inside = list(points.inside_edges(front, hull))
        self._crowded = {edge for edge, _ in inside}
        self._path_dependent = {
            edge
            for edge, atom in inside
            if not region[atom] == self._region[edge] == self._region[edge + 1]
        }

    def window(self) -> Window:
        """The q with a_limit > 0 and b_limit > 0: the span of the edge from S2 to S1, if any."""
        if not self._prepared.geometry.disjoint:
            return Window("undefined")
        (edges,) = ((self._region[:-1] == S2) & (self._region[1:] == S1)).nonzero()
        if not edges.size:
            return Window("empty")
        low, high = (1 / (1 + exp(-ends[edges[0]])) for ends in (self._enter, self._leave))
        return Window("open", low, high)

    def at(self, q: float) -> Limit:
        """The limit of the dynamics for this q."""
        if q in (0, 1):
            return self._for_one_group(q)
        hull = self._hull
        i = bisect_right(self._leave.data, math.log(q) - math.log1p(-q))
        j = min(i + 1, hull.atoms.size - 1)
        log_u, log_v = hull.log_u.item(j), hull.log_v.item(i)
        gap1, gap2 = log_u - hull.log_u.item(i), log_v - hull.log_v.item(j)
        share_i, share_j = _shares(q, gap1, gap2) if i < j else (1.0, 0.0)
        log_Z = (
            log_u + logaddexp(log(share_i) - gap1, log(share_j)),
            log_v + logaddexp(log(share_i), log(share_j) - gap2),
        )
        by_region = [0.0] * 4
        by_region[self._region.item(i)] += share_i
        by_region[self._region.item(j)] += share_j
        mixed = share_i * share_j
        if mixed and i in self._path_dependent:
            return Limit(None, self._rho(q, log_Z), log_Z=log_Z)
        rho = self._rho(q, log_Z, by_region[OUTSIDE] > 0)
        ends = [hull.atoms.item(i), hull.atoms.item(j)], [share_i, share_j]
        atoms = None if mixed and i in self._crowded else ends
        return Limit(_masses(by_region), rho, (mixed * gap1**2, mixed * gap2**2), log_Z, atoms)

    def _for_one_group(self, q: float) -> Limit:
        """The limit for q = 0 or 1, where only one reward counts.

        It is the start, restricted to its atoms that are best by that reward.
        """
        prepared = self._prepared
        best = (prepared.points.log_u if q == 1 else prepared.points.log_v) == 0
        log_p, region = prepared.landscape.log_p0[best], prepared.geometry.region[best]
        total = logsumexp(log_p)
        by_region = [math.exp(logsumexp(log_p[region == s]) - total) for s in range(4)]
        rho = self._rho(q, (0.0, 0.0), by_region[OUTSIDE] > 0)
        return Limit(_masses(by_region), rho, atoms=(best.nonzero()[0], np.exp(log_p - total)))

    def _rho(self, q: float, log_Z: tuple[float, float], mass_outside: bool = False) -> float:
        """The largest W outside the basins, in the limit.

        An atom that keeps mass has W = 1 exactly, whatever the rounding says.
        """
        rho = self._prepared.outside_hull.largest_at(log(q) - log_Z[0], log(1 - q) - log_Z[1])
        return 1.0 if mass_outside and rho < 1 + 1e-12 else rho


def _shares(q: float, gap1: float, gap2: float) -> tuple[float, float]:
    """The shares of an edge's ends i and j, from gap1 = log(u_j / u_i) and gap2 = log(v_i / v_j).

    That of j is q v_i / dv - (1 - q) u_i / du. Each has its own formula, so that a tiny one keeps
    its digits.
    """
    du, dv = -math.expm1(-gap1), -math.expm1(-gap2)
    share_i = max((1 - q) / du - q * math.exp(-gap2) / dv, 0.0)
    share_j = max(q / dv - (1 - q) * math.exp(-gap1) / du, 0.0)
    return share_i / (share_i + share_j), share_j / (share_i + share_j)


def _masses(by_region: list[float]) -> Masses:
    outside, only1, only2, both = by_region
    total = outside + (only1 + only2 + both)
    return Masses((only1 + both) / total, (only2 + both) / total, outside / total)
