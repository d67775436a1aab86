"""From a landscape's shape to the atoms of a run with any number of groups."""

from collections.abc import Sequence

import numpy as np

from tracker.engine.groups.params import ScoredTable, Scores
from tracker.engine.landscapes.landscape import build
from tracker.engine.landscapes.params import Shape, Start
from tracker.engine.numerics import Floats

Optima = Sequence[Sequence[float]]


def scores_of(
    shape: Shape, start: Start, table: ScoredTable | None = None, optima: Optima = ()
) -> Scores:
    """Build a shape's atoms with their start.

    The rewards come from the table, or from the optima, or else are the shape's own two.
    """
    atoms = build(shape, start)
    if table:
        rewards = np.stack(table.rewards)
    elif optima:
        rewards = quadratic_rewards(atoms.coordinates, optima)
    else:
        rewards = np.stack([atoms.r1, atoms.r2])
    prompt = table.numbers.get("prompt") if table else None
    return Scores(rewards, atoms.log_p0, prompt, atoms.coordinates, atoms.volume)


def quadratic_rewards(coordinates: Sequence[Floats], optima: Optima) -> Floats:
    """Minus the squared distance of each point from each optimum."""
    squares = ([(x - at) ** 2 for x, at in zip(coordinates, each, strict=True)] for each in optima)
    return -np.stack([np.sum(each, axis=0) for each in squares])


def reward_sds(table: ScoredTable) -> list[float]:
    """Each reward's standard deviation about its prompt's mean, with the table's own weights."""
    prompt = table.numbers.get("prompt", np.zeros(table.n_rows)).astype(int)
    weights = table.numbers.get("p0", np.full(table.n_rows, 1 / table.n_rows))
    masses = np.maximum(np.bincount(prompt, weights), 1e-300)
    with np.errstate(invalid="ignore", over="ignore"):
        centred = (r - (np.bincount(prompt, weights * r) / masses)[prompt] for r in table.rewards)
        return [float(np.sqrt(weights @ each**2)) for each in centred]
