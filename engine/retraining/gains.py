"""Each group's gain between two sets of scored replies, with an interval over prompts.

Nothing is assumed about how the model was trained. Replies to one prompt are alike, so the prompt
is the unit of sampling: each has the same weight, and the jackknife leaves out one at a time. That
pairs the prompts which both sets have, and treats the others as independent samples.
"""

from collections.abc import Sequence
from math import inf, isnan, nan
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from tracker.engine.numerics import Floats, Ints
from tracker.engine.remedies import LEVEL, Interval
from tracker.engine.retraining.learner import Batch
from tracker.engine.votes.inference import Estimate

FEWEST_PROMPTS = 3  # in each set, for an interval


class _ByPrompt(NamedTuple):
    """The prompts with a scored reply: their numbers, replies, means and sums of squares."""

    prompts: Ints
    sizes: Ints
    means: Floats
    squares: Floats

    @classmethod
    def of(cls, rewards: Floats, prompt: Ints) -> "_ByPrompt":
        scored = ~np.isnan(rewards)
        prompts, first, place, sizes = np.unique(prompt[scored], True, True, True)
        base = rewards[scored][first]  # so that equal rewards have a variance of exactly 0
        apart = rewards[scored] - base[place]
        means = np.bincount(place, apart) / sizes
        squares = np.bincount(place, (apart - means[place]) ** 2).astype(float)
        return cls(prompts, sizes, base + means, squares)

    def among(self, prompts: Ints) -> "_ByPrompt":
        kept = np.isin(self.prompts, prompts)
        return _ByPrompt(*(column[kept] for column in self))  # type: ignore[arg-type]

    def ratio(self, top: Floats, bottom: Floats, every: Ints) -> Estimate:
        """sum(top) / sum(bottom), with a replicate without each of `every` prompt."""
        left_out = np.zeros((2, every.size))
        left_out[:, np.searchsorted(every, self.prompts)] = top, bottom
        rest = (top.sum() - left_out[0]) / np.maximum(bottom.sum() - left_out[1], 1)
        return Estimate(np.array(top.sum() / max(bottom.sum(), 1)), rest)

    def mean(self, every: Ints, level: float) -> Estimate:
        return self.ratio(self.means - level, np.ones(self.means.size), every)

    def sd(self, every: Ints) -> Estimate:
        """The pooled SD among replies to one prompt or, if none has two, among all replies."""
        if (self.sizes > 1).any():
            variance = self.ratio(self.squares, (self.sizes - 1).astype(float), every)
        else:
            n, apart = self.means.size, self.means - self.means[0]
            squares = (apart - apart.mean()) ** 2 * n / max(n - 1, 1)
            variance = self.ratio(squares, np.ones(n), every)
        return Estimate(*(np.sqrt(np.maximum(x, 0)) for x in variance))


class Gain:
    """The change of one group's mean reward from a `start` to the replies of `now`.

    A reward of NaN means that the group did not score that reply. A value that cannot be known is
    NaN, and so are the ends of an interval that cannot be given. If there are no prompts, or only
    one, each reply is a unit of its own.
    """

    def __init__(self, start: Batch, now: Batch, group: int) -> None:
        assert start.rewards is not None and now.rewards is not None
        before, after = _units(start, now)
        a = _ByPrompt.of(start.rewards[:, group], before)
        b = _ByPrompt.of(now.rewards[:, group], after)
        self.over_prompts = before is start.prompt
        self.paired = self.over_prompts and np.array_equal(np.unique(before), np.unique(after))
        self.n_scored = int(b.sizes.sum())
        self.mean_start = self.sd_start = self._value = self._error = self._freedom = nan
        self.variance = float(b.sd(b.prompts).value ** 2) if self.n_scored > 1 else nan
        self._own_mean = float(b.means.mean()) if self.n_scored else nan
        every = np.union1d(a.prompts, b.prompts)
        if a.prompts.size:
            self.mean_start, sd = float(a.means.mean()), a.sd(every)
            self.sd_start = float(sd.value)
        if self.paired:  # a prompt that was scored only once would pass for a change
            a, b = a.among(b.prompts), b.among(a.prompts)
        self.n_units = min(a.prompts.size, b.prompts.size)
        if not self.n_units:
            return
        level = float(a.means[0])
        change = b.mean(every, level).minus(a.mean(every, level))
        self._value = float(change.value)
        used = np.isin(every, np.union1d(a.prompts, b.prompts))
        if self.n_units < FEWEST_PROMPTS:
            return
        error, freedom = Estimate(change.value, change.replicates[used]).standard_error()
        if error > 1e-12 * max(np.abs(a.means).max(), np.abs(b.means).max()):
            self._error, self._freedom = float(error), float(freedom)
            _, self._covariance, _, self._sd_variance = (
                np.cov(change.replicates, sd.replicates, bias=True).ravel() * (every.size - 1)
            ).tolist()

    @property
    def mean(self) -> float:
        """The mean reward now: that at the start plus the change, where the change is known."""
        return self._own_mean if isnan(self._value) else self.mean_start + self._value

    def change(self) -> Interval:
        """The change in the reward's own units."""
        half = self._quantile(LEVEL) * self._error
        return Interval(self._value, self._value - half, self._value + half)

    def in_sd(self, level: float = LEVEL) -> Interval:
        """The change d over the SD s at the start, which is the gain.

        Fieller's interval allows for the error of both: it holds each g for which d - g s is not
        significant. So it excludes 0 exactly when the interval of the change does.
        """
        d, s = self._value, self.sd_start
        if isnan(d) or not s > 0:
            return Interval(nan, nan, nan)
        if isnan(self._error):
            return Interval(d / s, nan, nan)
        q, g = (self._quantile(level) / s) ** 2, d / s
        a, b, c = 1 - q * self._sd_variance, g - q * self._covariance, g * g - q * self._error**2
        root = max(b * b - a * c, 0) ** 0.5
        if a > 0:
            return Interval(g, (b - root) / a, (b + root) / a)
        if c <= 0 or not root:  # the SD could be nearly 0, so the gain could be of any size
            return Interval(g, -inf, inf)
        return Interval(g, c / (b + root), inf) if g > 0 else Interval(g, -inf, c / (b - root))

    def _quantile(self, level: float) -> float:
        return float(stdtrit(self._freedom, 1 - level / 2))


def _units(start: Batch, now: Batch) -> tuple[Ints, Ints]:
    """The number of each reply's unit of sampling."""
    before, after = start.prompt, now.prompt
    if before is not None and after is not None and np.ptp(np.concatenate([before, after])):
        return before, after
    return np.arange(start.size), start.size + np.arange(now.size)


def worst_off(gains: Sequence[Gain]) -> tuple[int, Interval] | None:
    """The place of the group with the least gain, and that gain. None if some group has none.

    The interval is for the least true gain, whichever group has it. Any group could pull its upper
    end down by chance, so that end is widened by Bonferroni's rule.
    """
    values, lows, _ = np.array([each.in_sd() for each in gains]).T
    if np.isnan(values).any():
        return None
    highs = np.array([each.in_sd(LEVEL / len(gains)).high for each in gains])
    return int(values.argmin()), Interval(*(float(x.min()) for x in (values, lows, highs)))
