"""The uptake: the share of the change that curation asked for which a learner made.

This module also tests whether a frozen model could have moved as far by chance.
"""

from typing import NamedTuple

import numpy as np

from tracker.engine.numerics import Floats
from tracker.engine.retraining.baseline import MASS, MASS_AND_MEAN, MEAN, VARIANCE
from tracker.engine.retraining.params import Loop
from tracker.engine.retraining.rounds import Trajectory

_LEVEL = 0.01  # the chance that a frozen model passes
_OVER_NOISE = 2.5  # how many standard errors a change that was asked for must have to be detected
_CLEAR = 4  # the means serve, whatever the masses do, if they move so many times what is needed
_LEAST_OF_THE_FORECAST = 1 / 3  # a forecast that asks for far more than the rounds do is no guide
_LEAST_CHANGE = 1e-9  # anything smaller is rounding


class Uptake(NamedTuple):
    """The uptake, and its standard error. Both are None if too little was asked for."""

    value: float | None = None
    noise: float | None = None


def uptake(trajectory: Trajectory, loop: Loop) -> Uptake:
    """sum w_t (x_{t+1} - x_t) / sum w_t a_t, for the measures x and the changes a asked of them.

    x has the groups' mean rewards or, if those are hardly asked to move, their basins' masses. The
    weights w are the changes in the forecast from the start, which no later round's noise enters.
    Weights taken from a itself would bias the ratio, since curation undoes part of that noise.
    """
    w, changes = trajectory.forecast.weights, np.diff(_measured(trajectory), axis=0)
    made, asked = ((w * each).sum(axis=(0, 1)) for each in (changes, trajectory.asked))
    forecast, spreads = trajectory.forecast.weighted_changes, trajectory.forecast.spreads
    drift = _with_picks(trajectory, loop) @ trajectory.noise
    needed = _OVER_NOISE * np.sqrt(
        (_with_picks(trajectory, loop) / trajectory.samples[1:]) @ spreads
    )
    # Whether there is an uptake rests on the start, as far as it can. A rule that looked at the
    # later rounds would choose the seeds that lag, since those are asked for more.
    enough = np.minimum(_OVER_NOISE * np.sqrt(drift), forecast * _LEAST_OF_THE_FORECAST)
    signal = forecast / np.maximum(needed, _LEAST_CHANGE)
    by_masses = signal[MEAN] < min(_CLEAR, signal[MASS] / 2)
    for m in (MASS, MEAN) if by_masses else (MEAN, MASS):
        if forecast[m] > needed[m] and asked[m] > max(enough[m], _LEAST_CHANGE):
            value = float(made[m] / asked[m])
            # The noise of round 0 stays in the changes of a learner that does not follow it.
            variance = drift[m] + (1 - value) ** 2 * spreads[0, m] / trajectory.samples[0]
            return Uptake(value, float(np.sqrt(variance) / asked[m]))
    return Uptake()


class Movement(NamedTuple):
    """How far some measures had `moved` by a `round`, in the direction in which they were `asked`.

    Both are in standard deviations at the start. A frozen model rarely moves by `least`. With less
    asked than `needed`, even a perfect learner could fail to.
    """

    round: int
    asked: float
    needed: float
    moved: float
    least: float

    @property
    def is_detectable(self) -> bool:
        return self.asked > self.needed


def movements(trajectory: Trajectory, loop: Loop) -> dict[int, Movement]:
    """The movement of the groups' MEAN and of their MASS, which opposed groups change alone.

    Each is taken at the round by which the change asked for stands out most from the noise. That is
    the last one for a model that lags, and an early one for a model that soon comes to rest.
    """
    from scipy.special import stdtrit

    start, x = trajectory.start, _measured(trajectory)
    asked = trajectory.asked.cumsum(axis=0) * start.scale
    variances = trajectory.measures[:-1, :, [MASS, VARIANCE]]
    variances[..., MASS] *= 1 - variances[..., MASS]
    # Even a perfect learner drifts, by the noise of every round's picks and samples.
    per_draw = (_with_picks(trajectory, loop) / trajectory.samples[1:])[:, None]
    drift = np.sqrt(((variances * start.scale**2).sum(axis=1) * per_draw).cumsum(axis=0))
    sizes, found = np.linalg.norm(asked, axis=1), {}
    for m in MEAN, MASS:
        t = int(np.argmax(sizes[:, m] / np.maximum(drift[:, m], _LEAST_CHANGE))) + 1
        size, n = float(sizes[t - 1, m]), trajectory.samples[[0, t]]
        along = asked[t - 1] * start.scale / max(size, _LEAST_CHANGE)
        spreads = [start.spread(trajectory.drawn[i], along)[m] for i in (0, t)]
        noise = (spreads / np.maximum(n - 1, 1)).sum()
        least = float(stdtrit(max(n.min() - 1, 1), 1 - _LEVEL / 2) * np.sqrt(noise))
        needed = max(_OVER_NOISE * float(drift[t - 1, m]), 2 * least, _LEAST_CHANGE)
        found[m] = Movement(t, size, needed, float((x[t] - x[0])[:, m] @ along[:, m]), least)
    return found


def _measured(trajectory: Trajectory) -> Floats:
    x = trajectory.measures[..., MASS_AND_MEAN].copy()
    x[0] -= trajectory.start.excess
    return x


def _with_picks(trajectory: Trajectory, loop: Loop) -> Floats:
    """By round, the factor by which the noise of the picks raises the variance of the samples."""
    return 1 + (1 + loop.accumulate) * trajectory.samples[1:] / trajectory.picks[:-1]
