"""Noticing that a reward has changed, by scoring stored samples again.

A reward can depend on files, modules and servers that its keys do not name. So before stored work
is reused, a few of its samples are scored again, and whole rounds too if that is quick.

A reward may also depend on the other texts of its round, or be random, as a sampled judge is. So a
difference counts only if it holds for the whole round, and exceeds that between repeated scorings.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from tracker.engine.numerics import Floats, Mask
from tracker.errors import TrackerError
from tracker.kinds.retraining.rewards.base import REWARDS
from tracker.kinds.retraining.rewards.samples import Samples
from tracker.kinds.retraining.rewards.scoring import Scorer

_FEW = 8  # samples of the first round, and as many of the last
_SECONDS = 1.0  # for whole rounds, unless the few differ
_MOST_REPEATS, _PERMUTATIONS = 9, 4000
_CHANGED, _UNCHANGED = 0.001, 0.2  # p-values; between them, the round is scored once more


class Change(NamedTuple):
    """A stored text that now has another reward. `scores` are its round's, unless they vary."""

    text: str
    before: float
    now: float
    scores: list[float] | None

    def __str__(self) -> str:
        return f"{self.text!r:.60} had {self.before:.6g}, and now has {self.now:.6g}"


def change_of(score: Scorer, n: int, rounds: Sequence[tuple[Samples, Floats]]) -> Change | None:
    """Check the reward at place n against the rewards that it gave these rounds."""
    type_ = REWARDS[score.rewards[n]["type"]]
    if not rounds or not type_.is_checked(score.rewards[n], score.hints[n]):
        return None
    try:
        return change_in(partial(score.of_group, n), rounds, type_.precision(score.rewards[n]))
    except TrackerError:
        if type_.pinned:  # too large for this machine, say, and known by its content anyway
            return None
        raise


def change_in(
    reward: Callable[[Samples], Floats], rounds: Sequence[tuple[Samples, Floats]], precision: float
) -> Change | None:
    """Find a sample whose stored reward is not one that the reward would give now."""
    bound = tolerance(np.concatenate([stored for _, stored in rounds]), precision)
    ends = list(dict.fromkeys([0, len(rounds) - 1]))
    suspect, each_takes = [], 0.0
    for n in ends:
        samples, stored = rounds[n]
        rows = np.unique(np.argsort(stored)[np.linspace(0, len(stored) - 1, _FEW).astype(int)])
        start, agrees = time.perf_counter(), False
        with suppress(Exception):  # it may work on whole rounds alone
            agrees = not apart(stored[rows], reward(samples.taken(rows.tolist())), bound).any()
        each_takes = (time.perf_counter() - start) / len(rows)
        suspect += [] if agrees else [n]
    deadline = time.perf_counter() + _SECONDS
    for n in dict.fromkeys([*suspect, *ends, *range(len(rounds))]):
        samples, stored = rounds[n]
        if n not in suspect and time.perf_counter() + each_takes * len(stored) > deadline:
            break
        if apart(stored, again := reward(samples), bound).any():
            return _beyond_noise(reward, samples, stored, again, bound)
    return None


def tolerance(stored: Floats, precision: float) -> float:
    """The share `precision` of the rewards' spread, which a few huge penalties do not widen."""
    distinct = np.unique(stored)
    return precision * float(np.median(np.abs(distinct - np.median(distinct))))


def apart(first: Floats, second: Floats, bound: float) -> Mask:
    """Which rewards differ by more than a `tolerance`."""
    return ~np.isclose(first, second, 1e-6, bound)


def _beyond_noise(
    reward: Callable[[Samples], Floats],
    samples: Samples,
    stored: Floats,
    again: Floats,
    bound: float,
) -> Change | None:
    repeats = [again]
    while True:
        repeats.append(reward(samples))
        is_random = any(apart(again, other, bound).any() for other in repeats)
        p = _p_value(np.array([stored, *repeats]))
        if p <= _CHANGED or len(repeats) == _MOST_REPEATS or (is_random and p > _UNCHANGED):
            break
    if is_random and p > _CHANGED:
        return None
    now = np.mean(repeats, axis=0)
    n = int(np.abs(now - stored).argmax())
    return Change(samples.texts[n], stored[n], now[n], None if is_random else again.tolist())


def _p_value(scorings: Floats) -> float:
    """A permutation test of whether the first of these scorings lies further from the rest."""
    far = np.abs(scorings - scorings.mean(axis=0))
    far = far[:, far.any(axis=0)][:, :2000]
    chosen = np.random.default_rng(0).integers(len(far), size=(_PERMUTATIONS, far.shape[1]))
    sums = far[chosen, np.arange(far.shape[1])].sum(axis=1)
    return float((1 + (sums >= far[0].sum() * (1 - 1e-9)).sum()) / (1 + _PERMUTATIONS))
