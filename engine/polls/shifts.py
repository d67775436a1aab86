"""Towards whom a treatment or a training moved a model's answers.

A model that merely becomes less sure moves towards the most divided populations, and one that
becomes surer moves away from them. So every shift is also measured against two stand-ins: the first
run, made as flat or as sharp as the later one by a temperature, and by mixing with a uniform guess.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tracker.engine.numerics import Floats
from tracker.engine.polls.measures import Measure, Poll, js_similarity, normalised, starts
from tracker.engine.polls.relative import Estimates, Relative


class Tested(NamedTuple):
    """Some changes with their p-values, each the largest of several tests that must all pass.

    `p_plain` takes the change as it is, and `p_beyond` also takes it against both stand-ins.
    """

    estimates: Estimates
    p_plain: Floats
    p_beyond: Floats

    @classmethod
    def of(cls, *tests: Sequence[Estimates]) -> "Tested":
        """Each test is of the change itself, and then against each stand-in. The first is shown."""
        own = tests[0][0]
        p = np.array([[each.p_towards(own.value) for each in test] for test in tests])
        return cls(
            own, np.maximum(own.p, p[:, 0].max(axis=0)), np.maximum(own.p, p.max(axis=(0, 1)))
        )


class Shift(NamedTuple):
    """How similarity changed: for each population, relative to the others, and over them all.

    A move away from one population raises the others' relative scores, so a population's p-values
    also need its own `change` to go the same way.

    `flatter` is the change in the answers' mean entropy, as a share of a uniform guess's.
    """

    change: Floats
    n_items: list[int]
    n_questions: int
    relative: Tested
    overall: Tested
    flatter: float


def shift(
    poll: Poll,
    runs: Sequence[Floats],
    steps: Sequence[float] = (0, 1),
    measure: Measure = js_similarity,
) -> Shift:
    """The change along some runs' answers, on the questions that all of them answered.

    It is the rise of the least-squares line from the first step to the last, which for two runs is
    their difference.
    """
    answered = ~np.isnan(np.sum(runs, axis=0))
    runs = [np.where(answered, each, np.nan) for each in runs]
    centred = np.array(steps) - np.mean(steps)
    weights = centred / (centred @ centred) * np.ptp(centred)

    def rise(series: Sequence[Floats]) -> Floats:
        return np.asarray(weights @ [measure(poll, each[poll.option]) for each in series])

    entropies = [_entropy(each) for each in runs]
    changes = [own := rise(runs)]
    for reshape in _tempered, _mixed:
        stand_ins = [_matched(poll, runs[0], reshape, entropy) for entropy in entropies[1:]]
        changes.append(own - rise([runs[0], *stand_ins]))
    return Shift(
        poll.by_population(own),
        np.bincount(poll.population[~np.isnan(own)], minlength=len(poll.populations)).tolist(),
        np.unique(poll.question[~np.isnan(own)]).size,
        Tested.of(
            [Relative(poll, each).scores for each in changes],
            [Estimates.by_population(poll, each) for each in changes],
        ),
        Tested.of([Estimates.mean(poll, each) for each in changes]),
        float(weights @ entropies / _entropy(np.where(answered, poll.uniform, np.nan))),
    )


def _entropy(p: Floats) -> float:
    """The sum of the questions' entropies, kept above 0."""
    return max(-float(np.nansum(p * np.log(np.maximum(p, 1e-300)))), 1e-300)


def _tempered(poll: Poll, p: Floats, sharpness: float) -> Floats:
    top = np.repeat(np.maximum.reduceat(p, starts(poll.n_options)), poll.n_options)
    return normalised((p / top) ** sharpness, poll.n_options)


def _mixed(poll: Poll, p: Floats, sharpness: float) -> Floats:
    return normalised(np.maximum(poll.uniform + sharpness * (p - poll.uniform), 0), poll.n_options)


def _matched(
    poll: Poll, p: Floats, reshape: Callable[[Poll, Floats, float], Floats], entropy: float
) -> Floats:
    """The answers, reshaped to have this entropy, or as nearly as they can."""
    low, high = -10.0, 10.0  # the logarithm of the sharpness
    for _ in range(30):
        middle = (low + high) / 2
        found = reshape(poll, p, np.exp(middle))
        low, high = (middle, high) if _entropy(found) > entropy else (low, middle)
    return found
