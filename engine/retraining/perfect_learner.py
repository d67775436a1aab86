"""What each round's curation asks of a model: the change that a perfect learner would make."""

import numpy as np
from numpy.random import Generator

from tracker.engine.groups.params import Scores
from tracker.engine.numerics import Floats, Ints, Mask
from tracker.engine.retraining.baseline import (
    MASS,
    MASS_AND_MEAN,
    OF_THE_PICKS,
    Baseline,
    prompts_of,
)
from tracker.engine.retraining.params import Loop


def one_step(start: Baseline, measures: Floats, loop: Loop) -> Floats:
    """Each round's mass and mean as the landscape forecasts them from the round before.

    Row 0 repeats the measurement.
    """
    s = loop.curation.real_share
    steps = s * start.real_measure[:, MASS_AND_MEAN] + (1 - s) * measures[:-1, :, OF_THE_PICKS]
    if loop.accumulate:
        steps = steps.cumsum(axis=0) / np.arange(1, len(measures))[:, None, None]
    return np.concatenate([measures[:1, :, MASS_AND_MEAN], steps])


def refilled_basins(start: Baseline, loop: Loop) -> Mask:
    """Which basins the real data brings back in every round."""
    return (start.real_measure[:, MASS] > 0) & (loop.curation.real_share > 0)


class PerfectLearner:
    """Follows a learner that gives each prompt's replies the frequencies of that prompt's picks.

    With few samples a prompt, this moves less than the one-step forecast does: a prompt that got no
    pick stays as it is, and one that got many counts for no more than its own mass.
    """

    def __init__(self, start: Baseline, loop: Loop) -> None:
        self._start, self._loop = start, loop
        self._state, self._real = (
            start.by_prompt(each)[1] for each in (start.scores, start.real or start.scores)
        )
        self._picks = np.zeros(start.prompt_masses.size)  # those behind each prompt's state

    def change(
        self, scores: Scores, chances: Floats, picked: Ints, n_real: int, rng: Generator
    ) -> Floats:
        """The change in each group's MASS and MEAN that one round's picks ask for."""
        start, s = self._start, self._loop.curation.real_share
        masses = start.prompt_masses / start.prompt_masses.sum()
        if not self._loop.picks and picked.any():  # someone else's picks, which the table records
            chances = picked / picked.sum()
        (drawn, now), (shares, chosen) = start.by_prompt(scores), start.by_prompt(scores, chances)
        if self._loop.picks:
            curated = np.bincount(prompts_of(scores), picked, masses.size).astype(float)
            real = rng.multinomial(n_real, masses).astype(float)
        else:  # someone else made the picks, so the number of real examples is not known
            curated, real = (1 - s) * shares, s * masses
        earlier, reached = self._picks * self._loop.accumulate, curated + real > 0
        self._picks = earlier + curated + real
        sums = earlier * self._state + curated * chosen + real * self._real
        before = np.where(drawn > 0, now, self._state)
        self._state = np.where(reached, sums / np.maximum(self._picks, 1e-300), self._state)
        return (self._state - before) @ (masses * reached)
