"""What the first rounds say of a learner: the posterior of its parameters, and of its masses.

Learners are drawn from the prior, and weighted by the likelihood of the changes that were measured.
That likelihood is normal in the drift, the noise and each round's sampling error, so those are
integrated out exactly.
"""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from tracker.engine.numerics import Floats
from tracker.engine.retraining.cells import Cells
from tracker.engine.retraining.imperfect_learner import DRIFT_MEMORY, Learners, tilted
from tracker.engine.retraining.params import Loop

CANDIDATES = 2000
_MOST_CHANGES = 4  # of a longer pilot, the latest are used
_LEAST_VARIANCE = 0.02  # along a direction, so that a basin with no sample is not taken as certain


def posterior(
    cells: Cells,
    asked: Sequence[Floats],
    measures: Floats,
    sizes: Sequence[int],
    picks: int,
    loop: Loop,
    n: int,
    rng: Generator,
) -> tuple[Learners, Floats]:
    """Draw n learners, and the masses that each has after the last round of the pilot.

    `asked` has what each round but the last asked for. `measures` and `sizes` have every round's
    measurement, and its number of samples.
    """
    last, x = len(asked), cells.directions
    rounds, eye = range(max(last - _MOST_CHANGES, 0), last), np.eye(x.shape[1])
    learners = Learners.from_prior(CANDIDATES, cells, loop, rng)
    seen = [cells.smoothed(t, sizes[t]) for t in range(last + 1)]
    changes = np.diff(measures.reshape(last + 1, -1), axis=0) @ cells.axes
    surprises: list[Floats] = []
    effects = []
    for t in rounds:
        learners = learners.a_round_later(rng) if surprises else learners
        expected = learners.fitted(seen[t], asked[t], cells, loop, t)
        surprises.append(changes[t] - (expected - seen[t]) @ x)
        # A tilt moves the measures by their covariance, which changes on the way.
        effects.append(_covariance((expected + seen[t + 1]) / 2, x))
    surprise, effect = np.hstack(surprises), np.stack(effects, axis=1)

    # The covariance of the surprises has the axes (learner, round, direction, round, direction).
    lags = np.abs(np.subtract.outer(rounds, rounds))
    drifts = learners.drift_size[..., None] ** 2 * DRIFT_MEMORY**lags
    tilts = drifts + learners.tilt_sd(loop, picks)[..., None] ** 2 * (lags == 0)
    flat = effect.reshape(CANDIDATES, -1, len(eye))
    products = (flat @ flat.swapaxes(1, 2)).reshape(*effect.shape[:3], *effect.shape[1:3])
    covariance = products * tilts[:, :, None, :, None]
    for i, t in enumerate(rounds):
        kept = np.ones((1, 1, 1)) if loop.curation.beta else 1 - learners.uptake(loop, t)[..., None]
        before, after = (_covariance(seen[s], x) / sizes[s] for s in (t, t + 1))
        covariance[:, i, :, i] += kept**2 * before + after
        if i:  # a round's sampling error enters the change into it, and the change out of it
            covariance[:, i, :, i - 1] -= kept * before
            covariance[:, i - 1, :, i] -= kept * before
    covariance = covariance.reshape(CANDIDATES, *[surprise.shape[1]] * 2)
    solved = np.linalg.solve(covariance, surprise[..., None])[..., 0]
    log_weights = -(np.linalg.slogdet(covariance)[1] + (surprise * solved).sum(axis=1)) / 2
    weights = np.exp(log_weights - log_weights.max()).cumsum()
    rows = np.searchsorted(weights, (np.arange(n) + 0.5) / n * weights[-1])

    learners = learners.taken(rows)
    with_drift = (effect[rows] * drifts[rows, -1, :, None, None]).reshape(n, -1, len(eye))
    gain = np.linalg.solve(covariance[rows], with_drift).swapaxes(1, 2)
    rest = (learners.drift_size[..., None] ** 2 + 1e-12) * eye - gain @ with_drift
    luck = np.linalg.cholesky(rest) @ rng.normal(size=(n, len(eye), 1))
    learners = learners._replace(drift=(gain @ surprise[rows, :, None] + luck)[..., 0])

    # What a learner expected of the last round is worth some samples of it.
    expected = tilted(expected[rows], learners.drift @ x.T)
    worth = 1 / (learners.tilt_sd(loop, picks) ** 2 + 2 / sizes[-2])
    return learners, cells.drawn(last, sizes[last], worth * expected, rng)


def _covariance(p: Floats, x: Floats) -> Floats:
    """The covariance of the directions x, under masses whose last axis is the cells."""
    mean, products = p @ x, np.tensordot(p, x[:, :, None] * x[:, None], 1)
    return products - mean[..., None] * mean[..., None, :] + _LEAST_VARIANCE * np.eye(x.shape[1])
