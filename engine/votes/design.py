"""The votes as the kernels read them, and the raters' folds, blocks and shuffles."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker.engine.numerics import Floats, Ints
from tracker.engine.votes.ordering import both_ways, canonical_order
from tracker.engine.votes.params import FOLDS, Method, Votes
from tracker.errors import InputError

Index = NDArray[np.uint32]  # unsigned, which spares the kernels a test for negative indices


class ByItem(NamedTuple):
    """Votes in the order of their items. Those on item i are `first[i]` up to `first[i + 1]`."""

    first: Index
    item: Index
    rater: Index
    score: Floats
    other: Index


class Panel(NamedTuple):
    """The raters of one replicate: each one's group and fold, and 1 or 0 for taking part."""

    group: Index
    fold: Index
    present: Floats

    def training(self) -> Floats:
        """By rater and fold, 1 if the rewards that this fold scores are fitted on the rater."""
        return (1 - np.eye(FOLDS))[self.fold] * self.present[:, None]


class Design:
    """Votes in their canonical order, with the raters dealt into folds and blocks.

    `votes` has every vote, and `means` each rater's mean score on each item. `items` and `raters`
    give the caller's number for each place here. Prompt p has the items from `bounds[p]` up to
    `bounds[p + 1]`, and `sizes` has that number for each item. Ratings are standardised: the
    caller's are `centre + unit * score`.
    """

    def __init__(self, votes: Votes, method: Method) -> None:
        self.n_groups, self.is_pairs = votes.n_groups, votes.other is not None
        if (fewest := np.bincount(votes.group).min()) < FOLDS:
            raise InputError(f"a group has {fewest} raters, and its {FOLDS} folds need one each")
        order = canonical_order(votes)
        self._seed = method.seed
        drawn = self._random(0).permutation(order.raters)
        self.raters = drawn[np.lexsort((votes.group[drawn], order.group_hash[drawn]))]
        self.items = order.items
        changes = np.flatnonzero(np.diff(votes.prompt[self.items])) + 1
        self.bounds: Ints = np.concatenate([[0], changes, [self.items.size]])
        self.sizes = np.repeat(np.diff(self.bounds), np.diff(self.bounds)).astype(float)

        place = np.arange(self.raters.size, dtype=np.uint32)
        self.panel = Panel(
            votes.group[self.raters].astype(np.uint32), place % FOLDS, np.ones(place.size)
        )
        self.n_blocks = min(method.blocks, place.size)
        self.block = place % self.n_blocks

        raters, items, score, others = both_ways(votes)
        item_place = np.argsort(self.items).astype(np.uint32)
        rater = np.argsort(self.raters).astype(np.uint32)[raters]
        item, other = item_place[items], item_place[others]
        del raters, items, others
        cell = item.astype(np.int64) * place.size + rater
        rising = np.lexsort((score, other, cell) if self.is_pairs else (score, cell))
        rater, item, score, other = rater[rising], item[rising], score[rising], other[rising]
        self.centre, self.unit = 0.0, 1.0
        if not self.is_pairs:
            self.centre, self.unit = float(score.mean()), float(score.std()) or 1.0
            score = (score - self.centre) / self.unit
        runs = np.flatnonzero(np.diff(cell[rising], prepend=-1))
        means = np.add.reduceat(score, runs) / np.diff(runs, append=score.size)
        self.means = self._by_item(rater[runs], item[runs], means, other[runs])
        self.votes = self._by_item(rater, item, score, other) if self.is_pairs else self.means

    @cached_property
    def same_opponent(self) -> float:
        """Of two raters' comparisons of one item, the share that have the same opponent too.

        Such comparisons have two items in common, which doubles their covariance.
        """
        first, item, rater, _, other = self.votes
        n = np.diff(first).astype(np.int64)

        def alike(key: Index) -> float:
            cells, counts = np.unique(item.astype(np.int64) << 32 | key, return_counts=True)
            return float((counts * (counts - 1) / n[cells >> 32]).sum())

        return min(alike(other) / max(np.maximum(n - 1, 0).sum() - alike(rater), 1.0), 1.0)

    def without_each_block(self) -> Iterator[Panel]:
        """The panels of the jackknife. A block has its part of every group."""
        for block in range(self.n_blocks):
            yield self.panel._replace(present=(self.block != block).astype(float))

    def shuffled(self, times: int) -> Iterator[Panel]:
        """Panels with the group labels shuffled within each fold, which keeps the folds even."""
        random = self._random(1)
        for _ in range(times):
            group = self.panel.group.copy()
            for fold in range(FOLDS):
                group[fold::FOLDS] = random.permutation(group[fold::FOLDS])
            yield self.panel._replace(group=group)

    def _random(self, stream: int) -> np.random.RandomState:
        """NumPy promises that this generator's streams never change, unlike `default_rng`'s."""
        return np.random.RandomState([stream, self._seed % 2**32, (self._seed >> 32) % 2**32])

    def _by_item(self, rater: Index, item: Index, score: Floats, other: Index) -> ByItem:
        first = np.searchsorted(item, np.arange(self.items.size + 1)).astype(np.uint32)
        return ByItem(first, item, rater, score, other)
