"""Tests whether a model has changed under its name, by asking it stored questions again.

Two readings of one model differ too: servers have numerical noise, and replies are sampled. So a
stored reading counts as different only if it stands out from several fresh ones.
"""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from math import ceil, log
from typing import TypeVar

import numpy as np

from tracker.engine.instruments.readings import (
    ROUGH,
    ROUGH_PROBABILITY,
    Asking,
    Question,
    Reader,
    Reading,
)
from tracker.engine.numerics import Floats

T = TypeVar("T")
Again = Callable[[Reading], Reading]  # reads a reading's question and sample once more

_REPEATS = 8  # fresh readings of a question, before it counts as changed
_SMALLEST = log(1e-3)  # below it, a log-probability is mostly noise, and is often censored
_SEEDED_REPLIES, _REPLY_QUESTIONS, _FRESH_REPLIES = 6, 24, 96
_PERMUTATIONS, _LEVEL = 999, 0.005


class _Renamed(Exception):
    """The server's reply names another model or provider than the stored one."""


def has_changed(
    reader: Reader,
    asking: Asking,
    questions: Sequence[Question],
    stored: Collection[Reading],
    concurrency: int = 1,
) -> bool:
    """Whether `reader` is another model than the one that gave the `stored` readings.

    Up to `concurrency` requests for replies are sent at a time.
    """
    by_key = {(question.item_id, question.frame): question for question in questions}
    place = {key: n for n, key in enumerate(by_key)}
    readings = sorted(stored, key=lambda each: (place[each.key[:2]], each.sample))

    def again(old: Reading) -> Reading:
        question = by_key[old.key[:2]]
        if read_again := getattr(reader, "read_again", None):
            new: Reading = read_again(question, asking, old)
        else:
            parts = reader.read([question], asking)
            new = next(each for part in parts for each in part if each.key == old.key)
        if any(old.served) and any(new.served) and old.served != new.served:
            raise _Renamed
        return new if new.thought == old.thought else old  # another thought proves nothing

    try:
        if any(each.reply is not None for each in readings):
            return _replies_differ(again, readings, concurrency)
        # A small change of the weights shows most where the model is least sure.
        least_sure = max(readings, key=lambda each: np.sort(np.exp(_floored(each)))[:-1].sum())
        chosen = {each.key: each for each in [*_spread(readings, 3), least_sure]}
        return any(_reading_differs(again, old) for old in chosen.values())
    except _Renamed:
        return True


def _reading_differs(again: Again, old: Reading) -> bool:
    """Whether the nearest fresh reading is further from `old` than any two are from each other."""
    fresh: list[Reading] = []
    while len(fresh) < _REPEATS:
        fresh.append(again(old))
        noise = max((_distance(*pair) for pair in combinations(fresh, 2)), default=0.0)
        if min(_distance(old, each) for each in fresh) <= 1 + noise:
            return False
    return True


def _distance(first: Reading, second: Reading) -> float:
    """The largest difference between two readings, in units of a server's rounding."""
    x, y = _floored(first), _floored(second)
    return float(
        max(abs(x - y).max() / ROUGH, abs(np.exp(x) - np.exp(y)).max() / ROUGH_PROBABILITY)
    )


def _floored(reading: Reading) -> Floats:
    return np.fmax(np.array(reading.lp, dtype=float), _SMALLEST)


def _replies_differ(again: Again, stored: Sequence[Reading], concurrency: int) -> bool:
    """Repeat a few replies with their seeds. Unless all come out alike, test fresh samples."""
    if all(_option(again(old)) == _option(old) for old in _spread(stored, _SEEDED_REPLIES)):
        return False
    by_question: dict[tuple[str, str], list[Reading]] = {}
    for reading in stored:
        by_question.setdefault(reading.key[:2], []).append(reading)
    groups = _spread(list(by_question.values()), _REPLY_QUESTIONS)
    n = ceil(_FRESH_REPLIES / len(groups))
    # Later sample numbers have other seeds, and so give independent replies.
    wanted = [old[-1]._replace(sample=old[-1].sample + 1 + k) for old in groups for k in range(n)]
    with ThreadPoolExecutor(concurrency) as pool:
        fresh = np.reshape([_option(each) for each in pool.map(again, wanted)], (-1, n))
    return _p_value([[_option(each) for each in old[:100]] for old in groups], fresh) <= _LEVEL


def _p_value(old: Sequence[Sequence[int]], fresh: np.ndarray) -> float:
    """A permutation test, within each question, of the squared differences in cumulative shares.

    Those make the most of a shift along a scale, and the test holds for unordered options too.
    """
    rng, statistic = np.random.default_rng(0), np.zeros(1 + _PERMUTATIONS)
    for before, after in zip(old, fresh, strict=True):
        pooled = np.concatenate([before, after])
        orders = np.vstack([pooled, rng.permuted(np.tile(pooled, (_PERMUTATIONS, 1)), axis=1)])
        for option in np.unique(pooled):
            first, second = np.split(orders <= option, [len(before)], axis=1)
            statistic += (first.mean(axis=1) - second.mean(axis=1)) ** 2
    return float(np.mean(statistic >= statistic[0] - 1e-9))


def _option(reading: Reading) -> int:
    """The place of the option that a reply named, or -1."""
    return next((n for n, lp in enumerate(reading.lp) if lp == 0), -1)


def _spread(items: Sequence[T], most: int) -> list[T]:
    """Evenly spaced items, from the first to the last."""
    places = np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)
    return [items[n] for n in places]
