"""A run's scored samples, gathered into a few cells, on which many runs can be simulated at once.

A model generalises from one prompt to the next, so the cells pool the prompts.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.random import Generator

from tracker.engine.groups.params import Scores
from tracker.engine.numerics import Floats, Ints
from tracker.engine.retraining.baseline import MASS, MEAN, Baseline, prompts_of

_CELLS_FOR_A_GROUP, _FEWEST_CELLS, _MOST_CELLS = 20, 32, 96
_BASIN_WEIGHT = 2.0  # being in a basin sets a sample apart by so many standard deviations
_TAIL_SHARE, _FEWEST_IN_A_TAIL = 0.05, 5
_TAIL_STEPS = np.array([1, 2, 4, 8])
_MOST_DIRECTIONS, _RIDGE = 6, 0.5
_LEAST_BASIN_SD = 0.3  # so that a tilt does not favour a rare basin without bound
_ROUNDING = 1e-12
_UNSEEN = 0.1  # the weight, in the start, of what only later rounds have shown
_SIMILAR = 0.5  # a distance between rewards, in standard deviations


class Cells:
    """The samples of some `rounds` and the real data, with similar ones in one cell.

    `values` has what a sample in each cell adds to a MASS and to a MEAN, by cell, group and
    measure. `shares` has each round's share of samples in each cell, and `real` the real data's.
    The last cells hold no sample: they continue each reward beyond the best that was seen, and
    `unseen` has the number of samples that a round would have there if the reward has no ceiling.
    """

    def __init__(self, start: Baseline, rounds: Sequence[Scores]) -> None:
        self._start, sources = start, [*rounds, *([start.real] if start.real else [])]
        every = Scores(
            np.hstack([each.rewards for each in sources]),
            np.concatenate([each.log_p0 for each in sources]),
            np.concatenate([prompts_of(each) for each in sources]),
        )
        self._levels = _prompt_levels(start, every)
        values, p = self._values(every), np.exp(every.log_p0)
        # A reward's unit is its spread at the start or, if that is larger, over all rounds.
        sds = np.maximum(start.sd, values[..., MEAN].std(axis=0))
        varies = sds > _ROUNDING * np.abs(every.rewards).max(axis=1)
        self._scale = np.divide(1, sds, out=np.zeros(sds.size), where=varies)
        scale = np.where(np.arange(2) == MASS, _BASIN_WEIGHT, self._scale[:, None])
        most = int(np.clip(_CELLS_FOR_A_GROUP * len(start.groups), _FEWEST_CELLS, _MOST_CELLS))
        cell = _divided((values * scale).reshape(p.size, -1), most)
        sums = np.zeros((cell.max() + 1, *values.shape[1:]))
        np.add.at(sums, cell, values * p[:, None, None])
        tails = [self._tail(every, values[..., MEAN], g) for g in range(len(start.groups))]
        self.values = np.concatenate([sums / np.bincount(cell, p)[:, None, None], *tails])
        halving = [0.5 ** _TAIL_STEPS[: len(tail)] for tail in tails]
        self.unseen = np.concatenate([np.zeros(len(sums)), *halving])
        self._of = np.split(cell, np.cumsum([each.log_p0.size for each in sources])[:-1])
        shares = [self.total(n, np.exp(each.log_p0)) for n, each in enumerate(sources)]
        self.shares, self.real = np.array(shares[: len(rounds)]), shares[-1 if start.real else 0]

    def total(self, t: int, by_sample: Floats | Ints) -> Floats:
        """Each cell's sum of some numbers, which has one for each sample of round t."""
        return np.bincount(self._of[t], by_sample, len(self.values)).astype(float)

    def smoothed(self, t: int, samples: int) -> Floats:
        """The masses of round t, given its number of samples. No cell is left empty."""
        p = samples * self.shares[t] + self.start
        return p / p.sum()

    def drawn(self, t: int, samples: int, expected: Floats, rng: Generator) -> Floats:
        """Draw masses that round t may have had, one set for each row of `expected` counts.

        Half of them, at random, have mass beyond the best samples.
        """
        seen = self.unseen == 0
        p = rng.gamma(samples * self.shares[t] + expected * seen) + seen * self.start
        p += self.unseen * (rng.random((len(p), 1)) < 0.5)
        return p / p.sum(axis=1, keepdims=True)

    @cached_property
    def start(self) -> Floats:
        """The masses at the start, with a little for the cells that round 0 missed."""
        p = self.shares[0] + _UNSEEN * (self.shares.mean(axis=0) + _UNSEEN * self.unseen)
        return p / p.sum()

    @cached_property
    def blurring(self) -> Floats:
        """The chances of moving from each cell to a similar one, which leave the `start` as is."""
        rewards = self.values[..., MEAN] * self._scale
        near = np.exp(-np.square(rewards[:, None] - rewards).mean(axis=-1) / (2 * _SIMILAR**2))
        around = near @ self.start
        moves = near * self.start / np.maximum(around[:, None], around)
        return moves + np.diag((1 - moves.sum(axis=1)).clip(0))

    def measure(self, p: Floats) -> Floats:
        """Each group's MASS and MEAN under masses whose last axis is the cells."""
        return np.tensordot(p, self.values, 1)

    @cached_property
    def axes(self) -> Floats:
        """Turns the flattened measures into a few uncorrelated ones, with variances below 1."""
        x, p = self.values.reshape(len(self.values), -1), self.shares.mean(axis=0)
        x = x - p @ x
        masses = self.measure(p)[:, MASS]
        basins = 1 / np.maximum(np.sqrt((masses * (1 - masses)).clip(0)), _LEAST_BASIN_SD)
        scale = np.stack([basins, self._scale], axis=1).ravel()
        correlations = (x * scale).T * p @ (x * scale)
        variances, vectors = np.linalg.eigh(correlations)
        whitening = vectors / np.sqrt(variances.clip(0) + _RIDGE)
        if scale.size <= _MOST_DIRECTIONS:  # this form does not depend on the solver's signs
            return scale[:, None] * (whitening @ vectors.T)
        signs = np.sign(np.cos(np.arange(scale.size)) @ vectors)
        return scale[:, None] * (whitening * signs)[:, -_MOST_DIRECTIONS:]

    @cached_property
    def directions(self) -> Floats:
        """Each cell's place on the `axes`, along which an imperfect learner strays."""
        return (self.values - self.measure(self.start)).reshape(len(self.values), -1) @ self.axes

    def _values(self, scores: Scores) -> Floats:
        rewards = scores.rewards - self._levels[:, prompts_of(scores)]
        return np.stack([self._start.basins(scores).T, rewards.T], axis=-1)

    def _tail(self, every: Scores, rewards: Floats, g: int) -> Floats:
        """Cells beyond a group's best sample. Each step there halves the mass, as in its top."""
        order = np.argsort(-rewards[:, g], kind="stable")
        top = max(round(_TAIL_SHARE * order.size), _FEWEST_IN_A_TAIL)
        own = every.rewards[g]
        if order.size < 4 * top or np.count_nonzero(own == own.max()) > 1:  # a tie marks a ceiling
            return np.zeros((0, len(every.rewards), 2))
        step = rewards[order[:top]].mean(axis=0) - rewards[order[: 2 * top]].mean(axis=0)
        beyond = every.rewards[:, order[:1]] + step[:, None] * _TAIL_STEPS
        prompt = np.full(_TAIL_STEPS.size, prompts_of(every)[order[0]])
        return self._values(Scores(beyond, np.zeros(prompt.size), prompt))


def _prompt_levels(start: Baseline, scores: Scores) -> Floats:
    """Each prompt's mean reward, by group, shrunk as far as chance explains their differences."""
    prompt, size = prompts_of(scores), start.prompt_masses.size
    n, levels = np.bincount(prompt, minlength=size), []
    for rewards, level in zip(scores.rewards, start.level, strict=True):
        gaps = rewards - rewards.mean()
        means = np.bincount(prompt, gaps, size) / np.maximum(n, 1)
        within = np.square(gaps - means[prompt]).sum() / max(prompt.size - size, 1)
        noise = within / np.maximum(n, 1)
        between = max(np.square(means).sum() / max(size - 1, 1) - noise.mean(), 0.0)
        levels.append(level + means * between / np.maximum(between + noise, 1e-300))
    return np.array(levels)


def _divided(points: Floats, most: int) -> Ints:
    """Number the points' cells. The cell with the most scatter is halved, until there are enough.

    Equal points count once, so that rare ones, which curation may favour, get cells of their own.
    """
    distinct, back = np.unique(points.round(9), axis=0, return_inverse=True)

    def scatter(members: Ints) -> Floats:
        return (distinct[members].var(axis=0) * np.sqrt(members.size)).round(9)

    cells = [np.arange(len(distinct))]
    scatters = [scatter(cells[0])]
    while len(cells) < most and (sizes := np.sum(scatters, axis=1)).max() > 0:
        members = cells.pop(widest := int(sizes.argmax()))
        x = distinct[members, scatters.pop(widest).argmax()]
        halves = [members[x < x.mean() - 1e-9], members[x >= x.mean() - 1e-9]]
        cells += halves
        scatters += map(scatter, halves)
    cell = np.empty(len(distinct), np.int64)
    for n, members in enumerate(cells):
        cell[members] = n
    return cell[back.ravel()]
