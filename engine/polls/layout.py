"""A map of the populations in two dimensions, on which a model's answers can be placed.

It is a principal component analysis of the square roots of the shares, whose distances are close to
Jensen and Shannon's. Most populations were not asked most questions, so the components are fitted
to the shares that there are, by alternating ridge regressions. The ridge draws a population with
few questions towards the centre. Models take no part, so adding one moves no point.
"""

from typing import NamedTuple

import numpy as np

from tracker.engine.numerics import Floats, Ints
from tracker.engine.polls.measures import Poll
from tracker.engine.polls.relative import Relative

_SWEEPS = 60
_RIDGE = 0.3  # as a share of the second singular value


class Layout(NamedTuple):
    """The `places` of some populations. `centre` and `loadings` are by option."""

    populations: Ints
    places: Floats
    centre: Floats
    loadings: Floats
    ridge: float

    def place(self, answers: Floats) -> Floats:
        """A model's place, found as a population's is. NaN if it answered no shared question.

        It shows which way the model leans, and not how far it is from everyone.
        """
        gaps = np.sqrt(answers) - self.centre
        if not (known := ~np.isnan(gaps)).any():
            return np.full(2, np.nan)
        return _regress(np.nan_to_num(gaps)[None], known[None], self.loadings, [self.ridge] * 2)[0]


def layout(poll: Poll) -> Layout | None:
    """Map the largest group of populations that can be ranked, if it has three or more."""
    design = Relative(poll, np.zeros(poll.question.size))
    if not design.groups or (shown := np.flatnonzero(design.groups[0] & design.ranked)).size < 3:
        return None
    roots = np.full((len(poll.populations), poll.uniform.size), np.nan)
    roots[np.repeat(poll.population, poll.sizes), poll.option] = np.sqrt(poll.shares)
    shared = np.isfinite(roots[shown]).sum(axis=0) > 1
    roots = roots[np.ix_(shown, shared)]
    asked = np.isfinite(roots).astype(float)
    gaps = np.nan_to_num(roots - (mean := np.nanmean(roots, axis=0)))
    squares, axes = np.linalg.eigh(gaps @ gaps.T)
    sizes = np.sqrt(np.maximum(squares[:-3:-1], 1e-12))
    ridge, places = _RIDGE * float(sizes[1]), axes[:, :-3:-1] * np.sqrt(sizes)
    for _ in range(_SWEEPS):
        # An option's own level is fitted too, since those who were asked it may all be alike.
        fit = _regress(gaps.T, asked.T, np.c_[places, np.ones(shown.size)], [ridge, ridge, 0])
        places = _regress((gaps - fit[:, 2]) * asked, asked, fit[:, :2], [ridge] * 2)
    turn = np.linalg.svd(places, full_matrices=False)[2].T
    turn *= np.where(((places @ turn) ** 3).sum(axis=0) < 0, -1, 1)
    centre, loadings = np.full(shared.size, np.nan), np.zeros((shared.size, 2))
    centre[shared], loadings[shared] = mean + fit[:, 2], fit[:, :2] @ turn
    return Layout(shown, places @ turn, centre, loadings, ridge)


def _regress(targets: Floats, known: Floats, design: Floats, ridges: list[float]) -> Floats:
    """For each row of `targets`, the coefficients that fit its `known` values. The others are 0."""
    k = len(ridges)
    products = (design[:, :, None] * design[:, None]).reshape(-1, k * k)
    normal = (known @ products).reshape(-1, k, k) + np.diag(ridges)
    return np.asarray(np.linalg.solve(normal, (targets @ design)[..., None])[..., 0], float)
