"""Which population a model is closest to, if the questions can tell."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from tracker.engine.instruments.intervals import ALPHA
from tracker.engine.numerics import Floats, Mask
from tracker.engine.polls.flatness import entropy_of, sharper, stand_ins
from tracker.engine.polls.measures import Measure, Poll, js_similarity, starts
from tracker.engine.polls.relative import Estimates, Relative, both


class Doubt(StrEnum):
    """Why the first population of a ranking is not named as the closest."""

    RIVALS = "rivals"  # its lead over some others is within noise
    UNRANKED = "unranked"  # one with too few questions to be ranked scores higher
    FLATNESS = "flatness"  # it would lead as well if the model's answers were shuffled
    SHARPNESS = "sharpness"  # another would lead if the same answers were sharper or flatter
    REFUSALS = "refusals"  # it would not be named if the refusals were left out


class First(NamedTuple):
    """The first of a group of populations. It is the closest if there is no `doubt`.

    `rivals` are those that it does not lead beyond noise, from the highest score down. Where the
    doubt is the model's sharpness, it has the one that would lead in its place.
    """

    population: int
    group: Mask
    lead: Estimates
    rivals: list[int]
    doubt: Doubt | None


class Ranking(NamedTuple):
    """The populations' relative scores, and the first of each group that can be compared.

    Flat answers are nearest to the most divided population, whatever they say. So `shuffled` has
    the relative scores of the same probabilities on other options, which are as flat and say
    nothing. Where those give half of a score or more, `p_beyond` tests the rest as well.
    """

    relative: Relative
    shuffled: Floats
    p_beyond: Floats
    firsts: list[First]


def rank(poll: Poll, answers: Floats, measure: Measure = js_similarity) -> Ranking:
    """Rank the populations by a model's similarity to them.

    The first is the closest if the 95% interval of its lead over every other excludes 0. That needs
    no correction for their number, since all of the tests must pass (an intersection-union test).

    Refusals keep their place in every order, so a liking for the last position would make a model
    closest to whoever refuses most. Every verdict must therefore also hold without them.
    """
    found = stated = _rank(poll, answers, measure)
    if poll.refusal.any():
        stated = _rank(poll.stated, poll.without_refusals(answers), measure)
        agree = found.relative.scores.value * stated.relative.scores.value > 0
        found = found._replace(p_beyond=both(found.p_beyond, stated.p_beyond, agree))
    named = {each.population for each in stated.firsts if not each.doubt}

    def checked(first: First) -> First:
        if first.doubt:
            return first
        if first.population not in named:
            return first._replace(doubt=Doubt.REFUSALS)
        others = np.flatnonzero(first.group & found.relative.ranked).tolist()
        rivals = _ahead_if_reshaped(poll, answers, measure, first.population, others)
        return first._replace(rivals=rivals, doubt=Doubt.SHARPNESS) if rivals else first

    return found._replace(firsts=list(map(checked, found.firsts)))


def _rank(poll: Poll, answers: Floats, measure: Measure) -> Ranking:
    values = measure(poll, answers[poll.option])
    relative = Relative(poll, values)
    rest = Relative(poll, values - _shuffled(poll, answers, measure)).scores
    scores, firsts = relative.scores.value, []
    mostly_flatness = rest.value * scores <= scores**2 / 2
    p_rest = np.where(mostly_flatness, rest.p_towards(scores), 0)
    order = np.argsort(-scores, kind="stable").tolist()
    for group in relative.groups:
        first, *others = (n for n in order if group[n] and relative.ranked[n])
        lead = relative.lead_of(first)
        clear, doubt = lead.p <= ALPHA, None
        if rivals := [n for n in others if not clear[n]]:
            doubt = Doubt.RIVALS
        elif scores[group].max() > scores[first]:
            doubt = Doubt.UNRANKED
        elif p_rest[first] > ALPHA:
            doubt = Doubt.FLATNESS
        firsts.append(First(first, group, lead, rivals, doubt))
    return Ranking(relative, scores - rest.value, np.maximum(relative.scores.p, p_rest), firsts)


def _ahead_if_reshaped(
    poll: Poll, answers: Floats, measure: Measure, first: int, others: list[int]
) -> list[int]:
    """The population that leads instead, if any, once the model's confidence is allowed for.

    A model that holds one population's opinions faintly lies nearest to a more divided one, and an
    overconfident model to the most united. So the answers are tried as much sharper as suits each
    population best, and then at the first one's entropy.
    """
    best = measure(poll, answers[poll.option])
    for each in sharper(poll, answers):
        values = measure(poll, each[poll.option])
        best = np.where((poll.by_population(values - best) > 0)[poll.population], values, best)
    own = poll.only(poll.population == first)
    entropy = entropy_of(own.shares[~np.isnan(answers[own.option])])
    matched = stand_ins(poll, answers, entropy, own.option)
    for values in best, *(measure(poll, each[poll.option]) for each in matched):
        if (top := Relative(poll, values).best_of([first, *others])) != first:
            return [top]
    return []


def _shuffled(poll: Poll, answers: Floats, measure: Measure) -> Floats:
    """Each cell's mean value, over the rotations of the answers through its question's options."""
    sizes = np.repeat(poll.n_options, poll.n_options)
    first = np.repeat(starts(poll.n_options), poll.n_options)
    total, counted = np.zeros((2, poll.sizes.size))
    for turn in range(poll.sizes.max()):
        rotated = answers[first + (np.arange(sizes.size) + turn) % sizes]
        own = poll.only(cells := poll.sizes > turn)
        values = measure(own, rotated[own.option])
        total[cells] += np.nan_to_num(values)
        counted[cells] += ~np.isnan(values)
    return np.asarray(total / np.maximum(counted, 1))
