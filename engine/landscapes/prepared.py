"""A landscape arranged for the kernels. The work here is shared by every q of a sweep."""

import math
from functools import cached_property

import numpy as np

from tracker.engine.landscapes import kernels
from tracker.engine.landscapes.geometry import OUTSIDE, geometry_of
from tracker.engine.landscapes.hull import Hull, Points
from tracker.engine.landscapes.landscape import Landscape
from tracker.engine.numerics import Floats, Ints


class Prepared:
    """A landscape with the arrays and hulls that the kernels need, each made on first use.

    u = e^r1 and v = e^r2 are scaled so that the best atom with mass has 1, which changes no W.

    Only `geometry` may be asked of a landscape with an infinite reward.
    """

    def __init__(self, landscape: Landscape) -> None:
        self.landscape = landscape
        self.geometry = geometry_of(landscape)
        self.has_mass = landscape.log_p0 > -np.inf

    @cached_property
    def points(self) -> Points:
        r1, r2 = self.landscape.r1, self.landscape.r2
        return Points(r1 - r1[self.has_mass].max(), r2 - r2[self.has_mass].max())

    @cached_property
    def outside_hull(self) -> Hull:
        """The hull of the outside atoms. It includes massless ones, since rho is taken over all."""
        return self.points.hull(self.points.front(self.geometry.region == OUTSIDE))

    @cached_property
    def _segments(self) -> tuple[Ints, Ints]:
        """The atoms with mass in the kernels' order, and the index at which each region starts.

        They are sorted by region. Within one, those that will lose their mass first come last.
        """
        promise = np.maximum(self.points.log_u, self.points.log_v)
        parts = [np.flatnonzero(self.has_mass & (self.geometry.region == s)) for s in range(4)]
        order = np.concatenate([part[np.argsort(-promise[part])] for part in parts])
        return order, np.cumsum([0, *(part.size for part in parts)])

    @property
    def order(self) -> Ints:
        return self._segments[0]

    @property
    def starts(self) -> Ints:
        return self._segments[1]

    @cached_property
    def all_outside_has_mass(self) -> bool:
        return bool(self.starts[1] == self.geometry.counts[OUTSIDE])

    @cached_property
    def rewards(self) -> Floats:
        return np.stack([self.landscape.r1[self.order], self.landscape.r2[self.order]])

    @cached_property
    def span(self) -> float:
        """The larger of the two rewards' ranges, over the atoms with mass."""
        return float(np.ptp(self.rewards, axis=1).max())

    @cached_property
    def plain(self) -> tuple[tuple[Floats, Floats, Ints], Floats, Floats]:
        """For `kernels.fast`: its atoms, its start, and its per-segment state."""
        sizes = np.diff(self.starts)
        starts = np.cumsum([0, *(-(-sizes // kernels.BLOCK) * kernels.BLOCK)])
        table = kernels.aligned(np.zeros(5 * starts[-1])).reshape(5, -1)
        uv, r, p = table[:2], table[2:4], table[4]
        best = self.rewards.max(axis=1, keepdims=True)
        segment = np.zeros((5, 4))
        for s in np.flatnonzero(sizes):
            source, part = slice(*self.starts[s : s + 2]), slice(starts[s], starts[s] + sizes[s])
            log_p = self.landscape.log_p0[self.order[source]]
            scale = np.floor(log_p.max() / kernels.LN2)
            r[:, part] = self.rewards[:, source]
            r[:, part.stop : starts[s + 1]] = r[:, part.start, None]  # padding stays within `span`
            uv[:, part] = _exp_above(r[:, part] - best, kernels.TINY_FACTOR)
            p[part] = _exp_above(np.minimum(log_p - scale * kernels.LN2, 1.0), kernels.TINY_MASS)
            sum_u, sum_v = (uv[:, part] * p[part]).sum(axis=1)
            segment[:, s] = p[part].sum(), sum_u, sum_v, scale, sizes[s] * kernels.TINY_MASS
        return (uv, r, starts), p, segment

    @cached_property
    def segment_hulls(self) -> tuple[Floats, Ints]:
        """Rows u, v and dv / du to the next vertex, for the four hulls end to end."""
        tables = []
        for s in range(4):
            chosen = self.has_mass & (self.geometry.region == s)
            same = s == OUTSIDE and self.all_outside_has_mass
            hull = self.outside_hull if same else self.points.hull(self.points.front(chosen))
            table = np.full((3, hull.atoms.size), np.inf)
            table[0], table[1] = np.exp(hull.log_u), np.exp(hull.log_v)
            table[2, :-1] = np.exp(np.minimum(hull.slope, 700.0))
            tables.append(table)
        return np.hstack(tables), np.cumsum([0, *(table.shape[1] for table in tables)])

    @cached_property
    def wide_factors(self) -> Floats:
        """For `kernels.wide`: u and v, each as a row of fractions and a row of exponents."""
        log_uv = self.rewards - self.rewards.max(axis=1, keepdims=True)
        return np.vstack([fraction_and_exponent(row) for row in log_uv])

    @cached_property
    def wide_start(self) -> Floats:
        """For `kernels.wide`: the starting masses, as fractions and exponents."""
        return fraction_and_exponent(self.landscape.log_p0[self.order])


def _exp_above(log_x: Floats, least: float) -> Floats:
    return np.where(log_x > math.log(least), np.exp(np.maximum(log_x, math.log(least))), 0.0)


def fraction_and_exponent(log_x: Floats) -> Floats:
    """Split each x, given as log x, into rows f and e with x = f 2^e.

    The clip acts only where log x is so large that it has no fractional digits.
    """
    exponent = np.floor(np.maximum(log_x / kernels.LN2, kernels.NO_WEIGHT))
    fraction = np.exp(np.clip(log_x - exponent * kernels.LN2, -1.0, 1.0))
    return np.stack([np.where(log_x > -np.inf, fraction, 0.0), exponent])
