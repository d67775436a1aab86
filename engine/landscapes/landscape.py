"""Atoms with two rewards and a start, built from parameters."""

from dataclasses import dataclass

import numpy as np

from tracker.engine.landscapes.params import Plateau, Quadratic, Samples, Shape, Start
from tracker.engine.numerics import Floats, logsumexp


@dataclass(frozen=True, eq=False)
class Landscape:
    """Rewards are already divided by the temperature. The start is kept as logarithms, so that a
    mass of e^-800 is not mistaken for none."""

    r1: Floats
    r2: Floats
    eps: float
    log_p0: Floats
    coordinates: tuple[Floats, ...] = ()
    volume: Floats | None = None


def build(shape: Shape, start: Start, temperature: float = 1.0) -> Landscape:
    if isinstance(shape, Quadratic):
        coordinates, cell = _grid(shape)
        x = coordinates[0]
        across = coordinates[1] ** 2 if shape.dim == 2 else 0.0
        r1, r2 = -((x + shape.d / 2) ** 2 + across), -((x - shape.d / 2) ** 2 + across)
        volume: Floats | None = np.broadcast_to(cell, x.shape)
        own = None
    else:
        atoms = _plateau(shape) if isinstance(shape, Plateau) else shape.samples
        r1, r2, own, volume = atoms.r1, atoms.r2, atoms.p0, atoms.volume
        coordinates = () if atoms.x is None else (atoms.x,)

    weights = own if start.type == "own" else volume
    with np.errstate(divide="ignore"):
        log_p0 = np.zeros(r1.size) if weights is None else np.log(weights)
    if start.type == "gaussian":
        squares = (coordinates[0] - start.mean) ** 2 + sum(y**2 for y in coordinates[1:])
        log_p0 = log_p0 - (squares - squares.min()) / (2 * start.sd**2)
    log_p0 -= logsumexp(log_p0)
    return Landscape(r1 / temperature, r2 / temperature, shape.eps, log_p0, coordinates, volume)


def _plateau(shape: Plateau) -> Samples:
    return Samples(
        "",
        r1=np.array([0.0, -shape.delta1, -shape.delta_outside]),
        r2=np.array([-shape.delta2, 0.0, -shape.delta_outside]),
        p0=np.array([0.3, 0.3, 0.4]),
    )


def _grid(shape: Quadratic) -> tuple[tuple[Floats, ...], float]:
    """Cell centres, counted from the middle so that the grid is symmetric to the last bit."""
    width = 2 * shape.half_width / shape.n
    axis = (np.arange(shape.n) - (shape.n - 1) / 2) * width
    if shape.dim == 1:
        return (axis,), width
    return (np.repeat(axis, shape.n), np.tile(axis, shape.n)), width**2
