"""Measuring each group against a run's start, which fixes its basins and its scales."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tracker.engine.groups.params import Group, Scores
from tracker.engine.groups.pools import Population
from tracker.engine.numerics import Floats, Ints, Mask
from tracker.engine.retraining.params import Loop

MASS, MEAN, VARIANCE = range(3)  # the columns of a measurement
MASS_AND_MEAN = slice(MASS, VARIANCE)
OF_THE_PICKS = slice(VARIANCE + 1, None)  # a round also has the mass and mean that its picks expect


class Baseline:
    """Measures any samples against the start, which is a table or else round 0's samples.

    A mean is taken about each prompt's mean at the start, so that the prompts which happen to be
    drawn cannot move it. An `exact` start draws its prompts by their own masses. Any other samples
    are weighted to the start's mix of prompts. `real` is the real data, where that is not the start
    itself. Measuring does not depend on who curates.
    """

    def __init__(self, scores: Scores, loop: Loop, exact: bool, real: Scores | None = None) -> None:
        self.scores, self._loop, self.exact = scores, loop, exact
        population = Population(scores, _scalable(scores, loop.groups), loop.temperature)
        self.groups, self.sd = population.groups, population.sd
        self.level = population.level + population.gap_start
        prompt, p = prompts_of(scores), np.exp(scores.log_p0)
        self.prompt_masses = np.bincount(prompt, p)
        self._centres = _by_prompt(scores.rewards, p, prompt)
        # The least reward in each basin, by group and prompt.
        self._thresholds = np.full(self._centres.shape, np.inf)
        for n, (group, thresholds) in enumerate(zip(self.groups, self._thresholds, strict=True)):
            if group.good is not None or group.top == 1:
                thresholds[:] = -np.inf if group.good is None else group.good
            else:
                inside = population.by_atom(pool.basins[:, n] for pool in population.pools) > 0
                np.minimum.at(thresholds, prompt[inside], scores.rewards[n, inside])
                # Where all of a prompt's replies tie, only a better one is in the basin.
                tied = np.isinf(thresholds)
                thresholds[tied] = np.nextafter(_best(scores.rewards[n], p, prompt), np.inf)[tied]
        self._basin_masses = _by_prompt(self.basins(scores), p, prompt)
        self.masses = self.measure(scores)[:, MASS]
        self.real = real and self._with_start_prompts(real)
        self.real_measure = self.measure(self.real or scores)

    def _with_start_prompts(self, real: Scores) -> Scores:
        """Weigh real examples so that each prompt has the mass that it has at the start."""
        prompt = prompts_of(real)
        factors = self.prompt_masses / np.bincount(prompt, np.exp(real.log_p0))
        return real._replace(log_p0=real.log_p0 + np.log(factors[prompt]))

    def means_in(self, prompts: Ints) -> Floats:
        """The mean rewards at the start in some prompts, by prompt and group."""
        return self._centres[:, prompts].T

    def centred(self, scores: Scores) -> Floats:
        """The rewards less their prompts' means at the start."""
        return scores.rewards - self._centres[:, prompts_of(scores)]

    def basins(self, scores: Scores) -> Floats:
        """1 where a sample is in a group's basin, and 0 elsewhere, by group and sample."""
        return (scores.rewards >= self._thresholds[:, prompts_of(scores)]).astype(float)

    def values(self, scores: Scores) -> Floats:
        """What each sample adds to a MASS and to a MEAN, by group, measure and sample."""
        return np.stack([self.basins(scores), self.centred(scores)], axis=1)

    def by_prompt(self, scores: Scores, p: Floats | None = None) -> tuple[Floats, Floats]:
        """Each prompt's mass under p, and the means of `values` within each prompt."""
        p, prompt = np.exp(scores.log_p0) if p is None else p, prompts_of(scores)
        size, values = self.prompt_masses.size, self.values(scores)
        masses = np.bincount(prompt, p, size).astype(float)
        sums = np.array([[np.bincount(prompt, p * x, size) for x in own] for own in values])
        return masses, sums / np.maximum(masses, 1e-300)

    def measure(self, scores: Scores, p: Floats | None = None) -> Floats:
        """Each group's MASS, MEAN (less `level`) and VARIANCE, under p or the atoms' own masses."""
        p = self._weighted(scores, np.exp(scores.log_p0) if p is None else p)
        prompt, centred = prompts_of(scores), self.centred(scores)
        spread = np.square(centred - _by_prompt(centred, p, prompt)[:, prompt])
        inside, outside = (basins := self.basins(scores)) @ p, (1 - basins) @ p
        if self._reweighs and not (seen := np.bincount(prompt, p, self._centres.shape[1])).all():
            inside = self._with_absent(inside, self._basin_masses, seen > 0)
            outside = self._with_absent(outside, 1 - self._basin_masses, seen > 0)
        return np.stack([inside / (inside + outside), centred @ p, spread @ p], axis=1)

    @property
    def _reweighs(self) -> bool:
        return not self.exact and self.prompt_masses.size > 1

    def _weighted(self, scores: Scores, p: Floats) -> Floats:
        """The masses p, with the prompts that they cover in the proportions of the start."""
        if not self._reweighs:
            return p
        prompt = prompts_of(scores)
        p = p / np.maximum(np.bincount(prompt, p), 1e-300)[prompt] * self.prompt_masses[prompt]
        return p / p.sum()

    def _with_absent(self, now: Floats, at_start: Floats, present: Mask) -> Floats:
        """A mass over all prompts, if the absent ones changed by the factor of the present ones."""
        share = self.prompt_masses @ present
        before, rest = (at_start @ (self.prompt_masses * own) for own in (present, ~present))
        growth = np.divide(now * share, before, out=np.ones(now.size), where=before > 1e-12)
        return now * share + growth * rest

    def spread(self, scores: Scores, weights: Floats, p: Floats | None = None) -> Floats:
        """The variance, for one draw, of a weighted sum of the groups' MASS, and of their MEAN.

        `weights` has the axes (group, measure). The draw is by p, or by the atoms' own masses.
        """
        drawn, values = np.exp(scores.log_p0) if p is None else p, self.values(scores)
        if self._reweighs:
            values[:, MASS] -= self._basin_masses[:, prompts_of(scores)]
        p, sums = self._weighted(scores, drawn), np.einsum("gm,gms->ms", weights, values)
        return np.square(sums - (sums @ p)[:, None]) @ (p * p / np.maximum(drawn, 1e-300))

    @cached_property
    def scale(self) -> Floats:
        """The factors that put each group's MASS and MEAN in standard deviations at the start."""
        sds = np.stack([np.sqrt(self.masses * (1 - self.masses)), self.sd], axis=1)
        return np.divide(1, sds, out=np.zeros(sds.shape), where=sds > 0)

    @cached_property
    def excess(self) -> Floats:
        """How far round 0's MASS and MEAN exceed those of fresh samples from the same model.

        A `top` basin ends at one of the n samples of a prompt. If it has k of them and no other
        ties with that one, it has k / (n + 1) of fresh samples.
        """
        found, prompt = np.zeros((len(self.groups), 2)), prompts_of(self.scores)
        times = np.exp(self.scores.log_p0) * (self._loop.samples or prompt.size)
        n = np.bincount(prompt, times)
        for g, group in enumerate(() if self.exact else self.groups):
            if group.good is None and group.top != 1:
                at_threshold = self.scores.rewards[g] == self._thresholds[g, prompt]
                alone = np.bincount(prompt, times * at_threshold) < 1.5
                found[g, MASS] = self.prompt_masses @ (alone * self._basin_masses[g] / (n + 1))
        return found


def _scalable(scores: Scores, groups: Sequence[Group]) -> Sequence[Group]:
    """The groups, with a temperature of 1 where "sd" would be 0. The audit then names the cause."""
    if all(group.temperature != "sd" for group in groups):
        return groups
    plain = [group._replace(temperature=1.0) for group in groups]
    every = zip(groups, plain, Population(scores, plain).sd, strict=True)
    return [own if sd > 0 or own.temperature != "sd" else other for own, other, sd in every]


def _best(rewards: Floats, p: Floats, prompt: Ints) -> Floats:
    """Each prompt's best reward, among the atoms with mass."""
    found = np.full(prompt.max() + 1, -np.inf)
    np.maximum.at(found, prompt[p > 0], rewards[p > 0])
    return found


def prompts_of(scores: Scores) -> Ints:
    """The number of each atom's prompt, which is 0 if there are no prompts."""
    return np.zeros(scores.log_p0.size, int) if scores.prompt is None else scores.prompt.astype(int)


def _by_prompt(values: Floats, p: Floats, prompt: Ints) -> Floats:
    """The mean of each row of values within each prompt. A constant row keeps its exact value."""
    masses, first = np.maximum(np.bincount(prompt, p), 1e-300), values[:, :1]
    return first + np.array([np.bincount(prompt, p * row) for row in values - first]) / masses
