"""Atoms with two rewards and a start, built from parameters."""

from dataclasses import dataclass

import numpy as np

from tracker.engine.landscapes.params import Shape, Start
from tracker.engine.numerics import Floats, logsumexp


@dataclass(frozen=True, eq=False)
class Landscape:
    """The atoms of a run, with their two rewards and their starting masses.

    Rewards are already divided by the temperature. The start is kept as logarithms, so that a mass
    of e^-800 is not mistaken for none.
    """

    r1: Floats
    r2: Floats
    eps: float
    log_p0: Floats
    coordinates: tuple[Floats, ...] = ()
    volume: Floats | None = None


def build(shape: Shape, start: Start, temperature: float = 1.0) -> Landscape:
    """Put the start's masses on a shape's atoms, and divide their rewards by the temperature."""
    r1, r2, eps, own, coordinates, volume = shape.atoms()
    weights = own if start.type == "own" else volume
    with np.errstate(divide="ignore"):
        log_p0 = np.zeros(r1.size) if weights is None else np.log(weights)
    if start.type == "gaussian":
        squares = (coordinates[0] - start.mean) ** 2 + sum(y**2 for y in coordinates[1:])
        log_p0 = log_p0 - (squares - squares.min()) / (2 * start.sd**2)
    log_p0 -= logsumexp(log_p0)
    return Landscape(r1 / temperature, r2 / temperature, eps, log_p0, coordinates, volume)
