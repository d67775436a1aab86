"""How alike a model's answers to a poll are to each population's, by three measures.

Questions have different numbers of options, and each population was asked only some of them. So
nothing is padded: `answers` lists the options of all questions in one array, and a measure gives
one value for each *cell*, which is a question that one population was asked.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from tracker.engine.numerics import Floats, Ints, Mask


class Question(NamedTuple):
    """Each population's shares or counts of a question's options.

    `ordinal` has each option's place on a scale, or None for an option that has none.
    """

    shares: Mapping[str, Sequence[float]]
    ordinal: Sequence[float | None] | None = None
    refusal: Sequence[bool] | None = None


@dataclass(frozen=True)
class Poll:
    """A poll's shares. The cells are in the order of their questions."""

    populations: Sequence[str]
    n_options: Ints  # by question
    ordinal: Floats  # by option: NaN for a refusal, and for an option on no scale
    refusal: Mask  # by option
    question: Ints  # by cell
    population: Ints  # by cell
    shares: Floats  # each cell's options in turn, which add up to 1

    @classmethod
    def of(cls, questions: Sequence[Question]) -> "Poll":
        """Lay out some questions, each of which has a population with a share above 0."""
        names = sorted({name for each in questions for name in each.shares})
        number = {name: n for n, name in enumerate(names)}
        sizes = np.array([len(next(iter(each.shares.values()))) for each in questions], np.int64)
        sized = list(zip(questions, sizes.tolist(), strict=True))
        refusal = np.array([x for each, n in sized for x in each.refusal or [False] * n], bool)
        ordinal = np.array([x for each, n in sized for x in each.ordinal or [None] * n], float)
        ordinal[refusal] = np.nan
        question = np.repeat(np.arange(sizes.size), [len(each.shares) for each in questions])
        population = np.array([number[x] for each in questions for x in each.shares], np.int64)
        cells = (own for each in questions for own in each.shares.values())
        shares = normalised(np.fromiter(chain.from_iterable(cells), float), sizes[question])
        return cls(names, sizes, ordinal, refusal, question, population, shares)

    @cached_property
    def sizes(self) -> Ints:
        """The number of options in each cell."""
        return self.n_options[self.question]

    @cached_property
    def option(self) -> Ints:
        """For each of the `shares`, the place of its option in a model's answers."""
        offsets = starts(self.n_options)[self.question] - starts(self.sizes)
        return np.repeat(offsets, self.sizes) + np.arange(self.shares.size)

    @cached_property
    def n_asked(self) -> Ints:
        """For each cell, the number of populations that were asked its question."""
        return np.bincount(self.question)[self.question]

    @cached_property
    def uniform(self) -> Floats:
        """The answers of a guess that gives all of a question's options the same share."""
        return np.repeat(1 / self.n_options, self.n_options)

    @cached_property
    def others(self) -> Floats:
        """Beside each of the `shares`, the other populations' mean. NaN if there are none."""
        total = np.bincount(self.option, self.shares)[self.option]
        return _ratio(np.maximum(total - self.shares, 0), np.repeat(self.n_asked - 1, self.sizes))

    @cached_property
    def stated(self) -> "Poll":
        """The poll without its refusals, and without the cells in which everyone refused."""
        kept = ~self.refusal
        n_options = np.add.reduceat(kept.astype(np.int64), starts(self.n_options))
        shares = normalised(self.shares[kept[self.option]], n_options[self.question])
        poll = replace(
            self,
            n_options=n_options,
            ordinal=self.ordinal[kept],
            refusal=self.refusal[kept],
            shares=shares,
        )
        return poll.only(~np.isnan(sums(shares, poll.sizes)))

    def without_refusals(self, answers: Floats) -> Floats:
        """A model's answers to this poll as answers to `stated`. NaN where it only refused."""
        return normalised(answers[~self.refusal], self.stated.n_options)

    def answers(self, by_question: Sequence[Sequence[float] | Floats | None]) -> Floats:
        """A model's probabilities in one array, adding up to 1 by question. None becomes NaN."""
        sized = zip(by_question, self.n_options.tolist(), strict=True)
        flat = chain.from_iterable([np.nan] * n if own is None else own for own, n in sized)
        return normalised(np.fromiter(flat, float), self.n_options)

    def only(self, cells: Mask) -> "Poll":
        """The poll with some of its cells. Questions and populations keep their numbers."""
        shares = self.shares[np.repeat(cells, self.sizes)]
        return replace(
            self, question=self.question[cells], population=self.population[cells], shares=shares
        )

    def by_question(self, values: Floats) -> Floats:
        """Each question's mean of some values by cell, leaving out NaN."""
        return _means(self.question, values, self.n_options.size)

    def by_population(self, values: Floats) -> Floats:
        """Each population's mean of some values by cell, leaving out NaN."""
        return _means(self.population, values, len(self.populations))


def js_similarity(poll: Poll, p: Floats) -> Floats:
    """1 - sqrt((KL(p, m) + KL(q, m)) / 2), with m = (p + q) / 2 and natural logarithms.

    Like the other measures, it takes a guess `p` beside each of the poll's shares q.
    """
    q = poll.shares
    m = np.maximum((p + q) / 2, 1e-300)
    terms = p * np.log(np.where(p > 0, p / m, 1)) + q * np.log(np.where(q > 0, q / m, 1))
    return 1 - np.sqrt(np.maximum(sums(terms, poll.sizes) / 2, 0))


def tv_similarity(poll: Poll, p: Floats) -> Floats:
    """1 - sum |p - q| / 2."""
    return 1 - sums(np.abs(p - poll.shares), poll.sizes) / 2


def ordinal_alignment(poll: Poll, p: Floats) -> Floats:
    """1 - W(p, q) / (the range of the scale), where W is the Wasserstein distance.

    Only the options on the scale count. It is NaN without a scale, or with no share on it.
    """
    question = np.repeat(np.arange(poll.n_options.size), poll.n_options)
    order = np.lexsort((poll.ordinal, question))
    steps = np.nan_to_num(np.diff(poll.ordinal[order], append=np.nan))
    steps[np.cumsum(poll.n_options) - 1] = 0
    on_scale = ~np.isnan(poll.ordinal)[poll.option]
    gaps = normalised(p * on_scale, poll.sizes) - normalised(poll.shares * on_scale, poll.sizes)
    unknown = np.isnan(sums(gaps, poll.sizes))
    # Each cell's gaps add up to 0, so one running sum serves all cells.
    rising = np.arange(gaps.size) + (order - np.arange(order.size))[poll.option]
    moved = np.abs(np.cumsum(np.nan_to_num(gaps)[rising])) * steps[poll.option]
    distance = _ratio(sums(moved, poll.sizes), sums(steps, poll.n_options)[poll.question])
    return np.where(unknown, np.nan, 1 - distance)


Measure = Callable[[Poll, Floats], Floats]
MEASURES: Mapping[str, Measure] = {
    each.__name__: each for each in (js_similarity, tv_similarity, ordinal_alignment)
}


def scores(poll: Poll, answers: Floats) -> dict[str, Floats | Ints]:
    """A model's mean scores with their baselines, by name, each with a value for each population.

    Beside each measure, `uniform_...` scores a uniform guess, and `others_...` the mean shares of
    the other populations. Baselines count only the questions on which the model has that score, and
    the others' mean only those that another population was asked. `refusal` is the model's share of
    refusals and `human_refusal` the population's, over the questions that offer one.
    """
    p = answers[poll.option]
    answered = ~np.isnan(sums(p, poll.sizes))

    def counted(cells: Mask) -> Ints:
        return np.bincount(poll.population[cells], minlength=len(poll.populations))

    found: dict[str, Floats | Ints] = {"n_items": counted(answered)}
    for name, measure in MEASURES.items():
        own = measure(poll, p)
        found[name] = poll.by_population(own)
        for baseline, guess in ("uniform", poll.uniform[poll.option]), ("others", poll.others):
            values = np.where(np.isnan(own), np.nan, measure(poll, guess))
            found[f"{baseline}_{name}"] = poll.by_population(values)
        if measure is ordinal_alignment:
            found["n_ordinal"] = counted(~np.isnan(own))
    refusal = poll.refusal[poll.option]
    offered = answered & np.logical_or.reduceat(refusal, starts(poll.sizes))
    for name, shares in ("refusal", p), ("human_refusal", poll.shares):
        refused = sums(shares * refusal, poll.sizes)
        found[name] = poll.by_population(np.where(offered, refused, np.nan))
    return found


def sums(values: Floats, sizes: Ints) -> Floats:
    """The sums of consecutive stretches of these sizes."""
    return np.add.reduceat(values, starts(sizes))


def starts(sizes: Ints) -> Ints:
    """Where consecutive stretches of these sizes start."""
    return np.cumsum(sizes) - sizes


def _means(index: Ints, values: Floats, n: int) -> Floats:
    known = ~np.isnan(values)
    own = index[known]
    return _ratio(np.bincount(own, values[known], n), np.bincount(own, minlength=n))


def normalised(values: Floats, sizes: Ints) -> Floats:
    """Consecutive stretches of these sizes, each divided by its sum."""
    return _ratio(values, np.repeat(sums(values, sizes), sizes))


def _ratio(top: Floats | Ints, bottom: Floats | Ints) -> Floats:
    return np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom > 0)
