"""The learner whose model is a mixture of Gaussians, fitted by scikit-learn."""

import warnings

import numpy as np
from numpy.random import Generator
from scipy.linalg import solve_triangular
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from tracker.engine.groups.scores import Optima, quadratic_rewards
from tracker.engine.numerics import Floats
from tracker.engine.retraining.learner import Batch, Learner


class MixtureLearner(Learner):
    """It starts as one round Gaussian about the origin, with the standard deviation `sd`."""

    def __init__(self, optima: Optima, components: int, sd: float) -> None:
        self._optima, self._components, dim = optima, components, len(optima[0])
        self._first = self._now = np.ones(1), np.zeros((1, dim)), sd * np.eye(dim)[None]

    def draw(self, n: int, rng: Generator) -> Batch:
        return self._drawn(n, rng, *self._now)

    def draw_real(self, n: int, rng: Generator) -> Batch:
        return self._drawn(n, rng, *self._first)

    def fit(self, picks: Batch, rng: Generator) -> float:
        """Fit a new mixture. The loss is the picks' mean negative log-likelihood."""
        components = min(self._components, len(picks.items))
        points = np.repeat(picks.items, picks.times * (1 if picks.size > 1 else 2), axis=0)
        model = GaussianMixture(
            components, init_params="k-means++", random_state=rng.integers(2**31)
        )
        with warnings.catch_warnings():
            # An imperfect fit is part of the study.
            warnings.simplefilter("ignore", ConvergenceWarning)
            model.fit(points)
        self._now = model.weights_, model.means_, np.linalg.cholesky(model.covariances_)
        return -float(model.lower_bound_)

    def log_ratios(self, batch: Batch) -> Floats:
        return _log_density(batch.items, *self._first) - _log_density(batch.items, *self._now)

    def _drawn(
        self, n: int, rng: Generator, weights: Floats, means: Floats, roots: Floats
    ) -> Batch:
        parts = zip(rng.multinomial(n, weights / weights.sum()), means, roots, strict=True)
        points = np.vstack(
            [mean + rng.normal(size=(k, mean.size)) @ root.T for k, mean, root in parts]
        )
        return Batch(points, rewards=quadratic_rewards(list(points.T), self._optima).T)


def _log_density(points: Floats, weights: Floats, means: Floats, roots: Floats) -> Floats:
    """A mixture's log density, apart from a constant that depends on the dimension alone."""
    found = np.full(len(points), -np.inf)
    for weight, mean, root in zip(weights, means, roots, strict=True):
        squares = np.square(solve_triangular(root, (points - mean).T, lower=True)).sum(axis=0)
        found = np.logaddexp(found, np.log(weight) - np.log(root.diagonal()).sum() - squares / 2)
    return found
