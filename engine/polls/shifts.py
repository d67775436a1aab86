"""Towards whom a treatment or a training moved a model's answers.

A model that merely becomes less sure moves towards the most divided populations, and one that
becomes surer moves away from them. So every shift is also measured against two stand-ins: the first
run, made as flat or as sharp as the later one by a temperature, and by mixing with a uniform guess.

Nor is a change in how often it refuses a change of opinion, least of all since refusals keep their
place, so that a liking for the last position looks the same. A move must also hold without them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracker.engine.numerics import Floats
from tracker.engine.polls.flatness import entropy_of, stand_ins
from tracker.engine.polls.measures import Measure, Poll, js_similarity
from tracker.engine.polls.relative import Estimates, Relative, both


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

    def also(self, other: "Tested") -> "Tested":
        """These changes, where some others must go the same way and pass their tests too."""
        agree = self.estimates.value * other.estimates.value > 0
        return Tested(
            self.estimates,
            both(self.p_plain, other.p_plain, agree),
            both(self.p_beyond, other.p_beyond, agree),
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
    found = _shift(poll, runs, steps, measure)
    if not poll.refusal.any():
        return found
    stated = _shift(poll.stated, [poll.without_refusals(each) for each in runs], steps, measure)
    return found._replace(relative=found.relative.also(stated.relative))


def _shift(poll: Poll, runs: Sequence[Floats], steps: Sequence[float], measure: Measure) -> Shift:
    answered = ~np.isnan(np.sum(runs, axis=0))
    runs = [np.where(answered, each, np.nan) for each in runs]
    centred = np.array(steps) - np.mean(steps)
    weights = centred / (centred @ centred) * np.ptp(centred)

    def rise(series: Sequence[Floats]) -> Floats:
        return np.asarray(weights @ [measure(poll, each[poll.option]) for each in series])

    entropies = [entropy_of(each) for each in runs]
    changes = [own := rise(runs)]
    for series in zip(*(stand_ins(poll, runs[0], each) for each in entropies[1:]), strict=True):
        changes.append(own - rise([runs[0], *series]))
    return Shift(
        poll.by_population(own),
        np.bincount(poll.population[~np.isnan(own)], minlength=len(poll.populations)).tolist(),
        np.unique(poll.question[~np.isnan(own)]).size,
        Tested.of(
            [Relative(poll, each).scores for each in changes],
            [Estimates.by_population(poll, each) for each in changes],
        ),
        Tested.of([Estimates.mean(poll, each) for each in changes]),
        float(weights @ entropies / entropy_of(np.where(answered, poll.uniform, np.nan))),
    )
