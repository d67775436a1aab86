"""What a run's start fixes: its basins, its scales, and the landscape that forecasts it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tracker.engine.groups.choice import Choice, choice_on, first_choice_on
from tracker.engine.groups.limit import CERTIFIED, limit_of
from tracker.engine.groups.params import ENOUGH_ROWS, GONE, Group, Scores
from tracker.engine.groups.pools import Pool, Population
from tracker.engine.groups.sample_check import row_counter
from tracker.engine.numerics import Floats, Ints, Mask, logsumexps
from tracker.engine.retraining.params import Loop

MASS, MEAN, VARIANCE = range(3)  # the columns of a measurement
MASS_AND_MEAN = slice(MASS, VARIANCE)
OF_THE_PICKS = slice(VARIANCE + 1, None)  # a round also has the mass and mean that its picks expect


class Forecast(NamedTuple):
    """The landscape iterated from the start: each group's mass and mean, by round.

    `limit` has the basins' masses in the limit, if that is known. `kept` says which basins keep
    mass in the limit, or else at the last round.
    """

    rounds: Floats
    horizon: int
    limit: Floats | None
    kept: list[bool]


class Baseline:
    """Measures any samples against the start, which is a table or else round 0's samples.

    A mean is taken about each prompt's mean at the start, so that the prompts which happen to be
    drawn cannot move it. An `exact` start draws its prompts by their own masses. Any other samples
    are weighted to the start's mix of prompts. `real` is the real data, where that is not the start
    itself.
    """

    def __init__(self, scores: Scores, loop: Loop, exact: bool, real: Scores | None = None) -> None:
        self.scores, self._loop, self.exact = scores, loop, exact
        population = Population(scores, _scalable(scores, loop.groups), loop.temperature)
        self.groups, self.sd = population.groups, population.sd
        self.level = population.level + population.gap_start
        prompt, p = _prompts(scores), np.exp(scores.log_p0)
        self.prompt_masses = np.bincount(prompt, p)
        self._centres = _by_prompt(scores.rewards, p, prompt)
        self._bars = np.full(self._centres.shape, np.inf)  # the least reward in each basin
        for n, (group, bars) in enumerate(zip(self.groups, self._bars, strict=True)):
            if group.good is not None or group.top == 1:
                bars[:] = -np.inf if group.good is None else group.good
            else:
                inside = population.by_atom(pool.basins[:, n] for pool in population.pools) > 0
                np.minimum.at(bars, prompt[inside], scores.rewards[n, inside])
                # Where all of a prompt's replies tie, only a better one is in the basin.
                tied = np.isinf(bars)
                bars[tied] = np.nextafter(_best(scores.rewards[n], p, prompt), np.inf)[tied]
        self._basin_masses = _by_prompt(self.basins(scores), p, prompt)
        self.masses = self.measure(scores)[:, MASS]
        self.real = real and self._with_our_prompts(real)
        self.real_measure = self.measure(self.real or scores)

    def _with_our_prompts(self, real: Scores) -> Scores:
        """Weigh real examples so that each prompt has the mass that it has at the start."""
        prompt = _prompts(real)
        factors = self.prompt_masses / np.bincount(prompt, np.exp(real.log_p0))
        return real._replace(log_p0=real.log_p0 + np.log(factors[prompt]))

    def centred(self, scores: Scores) -> Floats:
        """The rewards less their prompts' means at the start."""
        return scores.rewards - self._centres[:, _prompts(scores)]

    def basins(self, scores: Scores) -> Floats:
        return (scores.rewards >= self._bars[:, _prompts(scores)]).astype(float)

    def values(self, scores: Scores) -> Floats:
        """What each sample adds to a MASS and to a MEAN, by group, measure and sample."""
        return np.stack([self.basins(scores), self.centred(scores)], axis=1)

    def by_prompt(self, scores: Scores, p: Floats | None = None) -> tuple[Floats, Floats]:
        """Each prompt's mass under p, and the means of `values` within each prompt."""
        p, prompt = np.exp(scores.log_p0) if p is None else p, _prompts(scores)
        size, values = self.prompt_masses.size, self.values(scores)
        masses = np.bincount(prompt, p, size).astype(float)
        sums = np.array([[np.bincount(prompt, p * x, size) for x in own] for own in values])
        return masses, sums / np.maximum(masses, 1e-300)

    def measure(self, scores: Scores, p: Floats | None = None) -> Floats:
        """Each group's MASS, MEAN (less `level`) and VARIANCE, under p or the atoms' own masses."""
        p = self._weighted(scores, np.exp(scores.log_p0) if p is None else p)
        prompt, centred = _prompts(scores), self.centred(scores)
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
        prompt = _prompts(scores)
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
            values[:, MASS] -= self._basin_masses[:, _prompts(scores)]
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
        found, prompt = np.zeros((len(self.groups), 2)), _prompts(self.scores)
        times = np.exp(self.scores.log_p0) * (self._loop.samples or prompt.size)
        n = np.bincount(prompt, times)
        for g, group in enumerate(() if self.exact else self.groups):
            if group.good is None and group.top != 1:
                at_bar = self.scores.rewards[g] == self._bars[g, prompt]
                alone = np.bincount(prompt, times * at_bar) < 1.5
                found[g, MASS] = self.prompt_masses @ (alone * self._basin_masses[g] / (n + 1))
        return found

    @cached_property
    def emphasis(self) -> Floats:
        """The weights of the uptake, by round, group and measure: the forecast's own changes."""
        return np.diff(self.forecast.rounds, axis=0) * self.scale**2

    @cached_property
    def foreseen(self) -> tuple[Floats, Floats]:
        """By measure, the forecast's changes under their `emphasis`, and each round's `spread`.

        The spreads are those that the start itself has, so no later draw enters either.
        """
        p, values = np.exp(self.scores.log_p0), self.values(self.scores).swapaxes(0, 1)
        values -= (values @ p)[..., None]
        covariances, w = (values * p) @ values.swapaxes(1, 2), self.emphasis
        changes = (w * np.diff(self.forecast.rounds, axis=0)).sum(axis=(0, 1))
        return changes, np.einsum("tgm,mgh,thm->tm", w, covariances, w).clip(0)

    def chosen(self, scores: Scores, t: int) -> Floats:
        """The chance that a curator of round t picks each of these samples: one landscape step."""
        population, curation = Population(scores, self.groups), self._loop.curation
        steps = (
            self._choice(pool, scores).log_chosen(
                pool.log_p0, np.exp(pool.log_p0), curation.shares_at(t)
            )
            for pool in population.pools
        )
        p = np.exp(population.log_masses(list(steps)))
        return p / p.sum()

    def _choice(self, pool: Pool, scores: Scores) -> Choice:
        """A curator sees k different samples, where each stands for itself and is not a count."""
        one_each = not self.exact and self._loop.samples in (0, scores.log_p0.size)
        curation = replace(self._loop.curation, distinct=one_each)
        return first_choice_on(pool, curation) or choice_on(pool, curation)

    @cached_property
    def forecast(self) -> Forecast:
        """Iterate the landscape. With `accumulate`, the model is the mean of the steps so far."""
        loop, s = self._loop, self._loop.curation.real_share
        atoms, log_start, log_real = _together(self.scores, self.real)
        population = Population(atoms, self.groups)
        state, real = (
            [x[pool.rows] - logsumexps(x[pool.rows]) for pool in population.pools]
            for x in (log_start, log_real)
        )
        choices = [choice_on(pool, loop.curation) for pool in population.pools]
        first = choices if self.real else [self._choice(x, atoms) for x in population.pools]
        count, horizon, rows = row_counter(population, loop.curation), loop.rounds, []
        for t in range(loop.rounds + 1):
            rows.append(self.measure(atoms, np.exp(population.log_masses(state)))[:, MASS_AND_MEAN])
            if t < horizon and not self.exact and count(state) < ENOUGH_ROWS:
                horizon = t
            for n, (choice, log_p) in enumerate(zip(choices if t else first, state, strict=True)):
                step = _mixed(
                    s, real[n], choice.log_chosen(log_p, np.exp(log_p), loop.curation.shares_at(t))
                )
                state[n] = _mixed(t / (t + 1), log_p, step) if loop.accumulate else step
        limit = self._limit()
        kept = rows[-1][:, MASS] > GONE if limit is None else limit > 0
        return Forecast(np.array(rows), horizon, limit, kept.tolist())

    def _limit(self) -> Floats | None:
        """The basins' masses in the limit, under the last shares that the run reaches."""
        reached = [x for x in self._loop.curation.phases if x[0] < max(self._loop.rounds, 1)]
        curation = replace(self._loop.curation, phases=tuple(reached))
        if curation.k:
            return None
        atoms = self.real if self.real and curation.real_share else self.scores
        population = Population(atoms, self.groups)
        limits = [limit_of(pool, curation) for pool in population.pools]
        if not all(limit.unique and limit.excess <= CERTIFIED for limit in limits):
            return None
        pairs = zip(population.pools, limits, strict=True)
        p = population.by_atom(pool.weight[:, None] * limit.p for pool, limit in pairs)
        return self.measure(atoms, p)[:, MASS]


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


def _prompts(scores: Scores) -> Ints:
    return np.zeros(scores.log_p0.size, int) if scores.prompt is None else scores.prompt.astype(int)


def _by_prompt(values: Floats, p: Floats, prompt: Ints) -> Floats:
    """The mean of each row of values within each prompt. A constant row keeps its exact value."""
    masses, first = np.maximum(np.bincount(prompt, p), 1e-300), values[:, :1]
    return first + np.array([np.bincount(prompt, p * row) for row in values - first]) / masses


def _mixed(share: float, first: Floats, second: Floats) -> Floats:
    """The logarithm of a mixture of two distributions, which are given as logarithms."""
    if share in (0, 1):
        return first if share else second
    return np.logaddexp(np.log(share) + first, np.log1p(-share) + second)


def _together(start: Scores, real: Scores | None) -> tuple[Scores, Floats, Floats]:
    """The atoms of the start and of the real data, and the log masses that each puts on them."""
    if real is None:
        return start, start.log_p0, start.log_p0
    both, n = np.concatenate([start.log_p0, real.log_p0]), start.log_p0.size
    prompt: Floats = np.concatenate([_prompts(start), _prompts(real)], dtype=float)
    atoms = Scores(np.hstack([start.rewards, real.rewards]), both - np.log(2), prompt)
    is_start = np.arange(both.size) < n
    return atoms, np.where(is_start, both, -np.inf), np.where(is_start, -np.inf, both)
