"""The upper right convex hull of the points (u, v) = (e^r1, e^r2), computed from logarithms.

W = c1 u + c2 v is linear in (u, v), so its largest value over a set of atoms is at a vertex of
their hull. No exponential of a reward is taken, so rewards may lie thousands apart.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from numba import njit

from tracker.engine.numerics import Floats, Ints, Mask, exp

# Two edges whose log slopes differ by less than this lie on one line, for the limit's purposes.
COLLINEAR = 1e-12


@dataclass(frozen=True, eq=False)
class Hull:
    """The upper right hull of some atoms, with its vertices in order of rising u and falling v.

    `slope` is log(dv / du) of each edge, and rises along the hull.
    """

    atoms: Ints
    log_u: Floats
    log_v: Floats
    slope: Floats

    def largest(self, log_c1: Floats, log_c2: Floats) -> Floats:
        """max (c1 u + c2 v), for each pair of coefficients; 0 over no atoms."""
        return _largest(log_c1, log_c2, self.log_u, self.log_v, self.slope)

    def largest_at(self, log_c1: float, log_c2: float) -> float:
        """Like `largest`, for one pair, where making arrays would cost more than the search."""
        if not self.atoms.size:
            return 0.0
        best = bisect_left(self.slope.data, log_c1 - log_c2)
        return exp(log_c1 + self.log_u.item(best)) + exp(log_c2 + self.log_v.item(best))


class Points:
    """All atoms of a landscape, sorted once, from which hulls of subsets are taken."""

    def __init__(self, log_u: Floats, log_v: Floats) -> None:
        self.log_u, self.log_v = log_u, log_v
        self._order = np.argsort(log_u)

    def front(self, chosen: Mask) -> Ints:
        """The chosen atoms that no other beats on both rewards, one of each tie, by rising u."""
        return _front(self._order, chosen, self.log_u, self.log_v)

    def hull(self, front: Ints, tolerance: float = 0.0) -> Hull:
        """Take the hull of a front. Edges whose log slopes are within `tolerance` become one."""
        atoms, slope = _chain(front, self.log_u, self.log_v, tolerance)
        return Hull(atoms, self.log_u[atoms], self.log_v[atoms], slope)

    def inside_edges(self, front: Ints, hull: Hull) -> list[tuple[int, int]]:
        """(edge, atom) for each atom of the front that lies on an edge, between its ends."""
        edges = hull.log_u.searchsorted(self.log_u[front]) - 1
        on_line = _on_line(front, edges, hull.atoms, self.log_u, self.log_v)
        return list(zip(edges[on_line].tolist(), front[on_line].tolist(), strict=True))


@njit(cache=True)
def _largest(log_c1: Floats, log_c2: Floats, log_u: Floats, log_v: Floats, slope: Floats) -> Floats:
    values, best = np.zeros(log_c1.size), 0
    for t in range(log_c1.size if log_u.size else 0):
        tilt = log_c1[t] - log_c2[t]
        if (best < slope.size and slope[best] < tilt) or (best and slope[best - 1] >= tilt):
            best = int(np.searchsorted(slope, tilt))
        values[t] = math.exp(log_c1[t] + log_u[best]) + math.exp(log_c2[t] + log_v[best])
    return values


@njit(cache=True)
def _front(order: Ints, chosen: Mask, log_u: Floats, log_v: Floats) -> Ints:
    kept = np.empty(order.size, np.int64)
    n = 0
    for atom in order[::-1]:
        if not chosen[atom] or (n and log_v[atom] <= log_v[kept[n - 1]]):
            continue
        if n and log_u[atom] == log_u[kept[n - 1]]:
            n -= 1
        kept[n] = atom
        n += 1
    return kept[:n][::-1].copy()


@njit(cache=True)
def _slope(i: int, j: int, log_u: Floats, log_v: Floats) -> float:
    """log((v_i - v_j) / (u_j - u_i))."""
    ratio = math.expm1(log_v[j] - log_v[i]) / math.expm1(log_u[i] - log_u[j])
    return log_v[i] - log_u[j] + math.log(ratio)


@njit(cache=True)
def _chain(front: Ints, log_u: Floats, log_v: Floats, tolerance: float) -> tuple[Ints, Floats]:
    """Andrew's monotone chain."""
    vertices = front.copy()
    slopes = np.empty(front.size)
    n = min(1, front.size)
    for atom in front[1:]:
        slope = _slope(vertices[n - 1], atom, log_u, log_v)
        while n > 1 and slope <= slopes[n - 2] + tolerance:
            n -= 1
            slope = _slope(vertices[n - 1], atom, log_u, log_v)
        vertices[n], slopes[n - 1] = atom, slope
        n += 1
    return vertices[:n].copy(), slopes[: max(n - 1, 0)].copy()


@njit(cache=True)
def _on_line(front: Ints, edges: Ints, vertices: Ints, log_u: Floats, log_v: Floats) -> Mask:
    found = np.zeros(front.size, np.bool_)
    for k in range(front.size):
        atom, edge = front[k], edges[k]
        if edge >= 0 and atom != vertices[edge + 1]:
            before = _slope(vertices[edge], atom, log_u, log_v)
            after = _slope(atom, vertices[edge + 1], log_u, log_v)
            found[k] = abs(after - before) <= COLLINEAR
    return found
