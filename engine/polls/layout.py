"""A map of the populations in two dimensions, on which a model's answers can be placed.

The populations alone make the map, by classical scaling of their mean distances on the questions
that they share. A model is projected onto it (Gower, 1968), so its place shows which way it leans,
and not how far it is from everyone.
"""

from dataclasses import dataclass

import numpy as np

from tracker.engine.numerics import Floats, Ints
from tracker.engine.polls.measures import Measure, Poll
from tracker.engine.polls.relative import LEAST_QUESTIONS, Relative

_FILLINGS = 60


@dataclass(frozen=True)
class Layout:
    """The places of some populations, and the share of their variation that each axis `keeps`."""

    poll: Poll
    measure: Measure
    populations: Ints
    places: Floats
    keeps: Floats
    typical_distance: float  # between two populations
    squares: Floats  # each population's squared distance from the centre, in all dimensions
    weights: Floats

    def place(self, answers: Floats) -> tuple[Floats, float]:
        """A model's place, and its mean distance from the populations. NaN if it has none."""
        values = self.measure(self.poll, answers[self.poll.option])
        relative = Relative(self.poll, values).scores.value
        if (known := ~np.isnan(relative[self.populations])).sum() < min(known.size, 3):
            return np.full(2, np.nan), np.nan
        level = np.nanmean(values - relative[self.poll.population])
        distances = np.maximum(1 - level - relative[self.populations], 0)
        design = np.column_stack([-2 * self.places, np.ones(known.size)]) * self.weights[:, None]
        target = (distances**2 - self.squares) * self.weights
        found = np.linalg.lstsq(design[known], target[known], rcond=1e-6)[0]
        return found[:2], float(np.nanmean(distances))


def layout(poll: Poll, measure: Measure) -> Layout | None:
    """Map the largest group of populations that can be ranked, if there is one."""
    design = Relative(poll, measure(poll, poll.uniform[poll.option]))
    if not design.groups:
        return None
    shown = np.flatnonzero(design.groups[0] & design.ranked)
    poll = poll.only(design.groups[0][poll.population])
    distances, shared = _distances(poll, measure, shown)
    typical = float(np.average(distances, weights=shared + 1e-9))
    # Two populations that share few questions, or none, lean on what the map says of them.
    trust = shared / (shared + LEAST_QUESTIONS * (shared < shared.max()) + 1e-9)
    fitted = np.full(trust.shape, typical**2)
    centring = np.eye(shown.size) - 1 / shown.size
    for _ in range(_FILLINGS):
        squares = (trust * distances**2 + (1 - trust) * fitted) * (1 - np.eye(shown.size))
        inner = -centring @ squares @ centring / 2
        sizes, axes = np.linalg.eigh(inner)
        places = axes[:, :-3:-1] * np.sqrt(np.maximum(sizes[:-3:-1], 0))
        fitted = np.maximum(np.diag(inner), (places**2).sum(axis=1))
        fitted = fitted[:, None] + fitted - 2 * places @ places.T
    places *= np.where(places[np.abs(places).argmax(axis=0), [0, 1]] < 0, -1, 1)
    keeps = (places**2).sum(axis=0) / max(sizes[sizes > 0].sum(), 1e-300)
    weights = np.sqrt(design.n_shared[shown])
    return Layout(poll, measure, shown, places, keeps, typical, np.diag(inner), weights)


def _distances(poll: Poll, measure: Measure, shown: Ints) -> tuple[Floats, Floats]:
    """Each two populations' mean distance, and the number of questions that it rests on."""
    totals, shared = np.zeros((2, len(poll.populations), len(poll.populations)))
    for n in shown:
        own = poll.only(poll.population == n)
        answers = np.full(poll.uniform.size, np.nan)
        answers[own.option] = own.shares
        later = poll.only(np.isin(poll.question, own.question) & (poll.population > n))
        values = measure(later, answers[later.option])
        known = ~np.isnan(values)
        totals[n] = np.bincount(later.population[known], 1 - values[known], len(totals))
        shared[n] = np.bincount(later.population[known], minlength=len(totals))
    totals, shared = ((each + each.T)[np.ix_(shown, shown)] for each in (totals, shared))
    return totals / np.maximum(shared, 1), shared
