"""The built-in landscapes: each turns a few parameters, or a table, into atoms with two rewards."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from tracker.engine.landscapes.params import EPS, GRID, Atoms, Samples


class _OnOneGrid:
    def other_grids(self) -> None:
        return None


@dataclass(frozen=True)
class Plateau(_OnOneGrid):
    """Three atoms: each group's favourite, and a compromise outside both basins."""

    delta1: float
    delta2: float
    delta_outside: float
    eps: float = EPS

    def atoms(self) -> Atoms:
        r1 = np.array([0.0, -self.delta1, -self.delta_outside])
        r2 = np.array([-self.delta2, 0.0, -self.delta_outside])
        return Atoms(r1, r2, self.eps, np.array([0.3, 0.3, 0.4]))


@dataclass(frozen=True)
class Quadratic:
    """A grid on which each reward is minus the squared distance to an optimum, at -d/2 or d/2."""

    d: float
    eps: float = EPS
    n: int = GRID["n"]
    half_width: float = GRID["half_width"]
    dim: int = GRID["dim"]

    def atoms(self) -> Atoms:
        # Cell centres are counted from the middle, so that the grid is symmetric to the last bit.
        width = 2 * self.half_width / self.n
        axis = (np.arange(self.n) - (self.n - 1) / 2) * width
        grid = (axis,) if self.dim == 1 else (np.repeat(axis, self.n), np.tile(axis, self.n))
        x, across = grid[0], grid[-1] ** 2 if self.dim == 2 else 0.0
        r1, r2 = -((x + self.d / 2) ** 2 + across), -((x - self.d / 2) ** 2 + across)
        return Atoms(r1, r2, self.eps, None, grid, np.broadcast_to(width**self.dim, x.shape))

    def other_grids(self) -> tuple["Quadratic", "Quadratic"]:
        return _other_grids(self)


@dataclass(frozen=True)
class Scored(_OnOneGrid):
    """A user's table of scored samples, with an atom for each row."""

    samples: Samples
    eps: float = EPS

    def atoms(self) -> Atoms:
        rows = self.samples
        coordinates = () if rows.x is None else (rows.x,)
        return Atoms(rows.r1, rows.r2, self.eps, rows.p0, coordinates, rows.volume)


@lru_cache(maxsize=1)
def _other_grids(shape: Quadratic) -> tuple[Quadratic, Quadratic]:
    """About half and about twice the atoms. An odd n stays odd, keeping its atom at the centre."""
    factor, odd = 2 ** (1 / shape.dim), shape.n % 2
    coarse, fine = (2 * round((shape.n - odd) * f / 2) + odd for f in (1 / factor, factor))
    coarse, fine = max(min(coarse, shape.n - 2), 1), max(fine, shape.n + 2)
    return replace(shape, n=coarse), replace(shape, n=fine)
