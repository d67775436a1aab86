"""A map of the populations in two dimensions, on which a model's answers can be placed.

It is a principal component analysis of the square roots of the shares, whose distances are close to
Jensen and Shannon's. Most populations were not asked most questions, so the components are fitted
to the shares that there are, by alternating ridge regressions. The ridge draws a population with
few questions towards the centre. Models take no part, so adding one moves no point.

Surveys that share few populations could be turned or mirrored against one another at little cost.
So one component is fitted after the other, each from several starts.
"""

from typing import NamedTuple

import numpy as np

from tracker.engine.numerics import Floats, Ints
from tracker.engine.polls.measures import Poll
from tracker.engine.polls.relative import Relative

_STARTS, _SWEEPS = 24, 60
_RIDGE = 0.3  # as a share of the largest singular value


class Component(NamedTuple):
    """By option, the root of a share is taken to be `level` + place * `loading`."""

    level: Floats
    loading: Floats
    ridge: float

    def place(self, roots: Floats) -> tuple[Floats, Floats]:
        """The place of each row of roots, of which NaN are unknown, and what is left of them."""
        gaps = roots - self.level
        known = np.isfinite(gaps)
        places = np.nan_to_num(gaps) @ self.loading / (known @ self.loading**2 + self.ridge)
        return np.where(known.any(axis=1), places, np.nan), gaps - np.outer(places, self.loading)


class Layout(NamedTuple):
    """The `places` of some populations, from the `options` that several of them were asked."""

    populations: Ints
    places: Floats
    options: Ints
    components: list[Component]

    def place(self, answers: Floats) -> Floats:
        """A model's place, found as a population's is. NaN if it answered no shared question.

        It shows which way the model leans, and not how far it is from everyone.
        """
        rest, places = np.sqrt(answers[None, self.options]), []
        for component in self.components:
            place, rest = component.place(rest)
            places.append(place)
        return np.concatenate(places)


def layout(poll: Poll) -> Layout | None:
    """Map the largest group of populations that can be ranked, if it has three or more."""
    design = Relative(poll, np.zeros(poll.question.size))
    if not design.groups or (shown := np.flatnonzero(design.groups[0] & design.ranked)).size < 3:
        return None
    roots = np.full((len(poll.populations), poll.uniform.size), np.nan)
    roots[np.repeat(poll.population, poll.sizes), poll.option] = np.sqrt(poll.shares)
    options = np.flatnonzero(np.isfinite(roots[shown]).sum(axis=0) > 1)
    rest, components, places = roots[np.ix_(shown, options)], [], []
    for _ in range(2):
        components.append(_component(rest))
        place, rest = components[-1].place(rest)
        places.append(place)
    return Layout(shown, np.column_stack(places), options, components)


def _component(roots: Floats) -> Component:
    """The best fit from all starts, which stand side by side in the columns of each array.

    An option's level is fitted too, since the populations that were asked it may all be alike.
    """
    asked, mean = np.isfinite(roots).astype(float), np.nanmean(roots, axis=0)
    gaps, n = np.nan_to_num(roots - mean), asked.sum(axis=0)[:, None]
    ridge = _RIDGE * max(float(np.linalg.eigvalsh(gaps @ gaps.T)[-1]), 1e-12) ** 0.5
    places = np.random.default_rng(0).normal(size=(len(roots), _STARTS))
    for _ in range(_SWEEPS):
        centre = asked.T @ places / n
        loading = gaps.T @ places / (asked.T @ places**2 - n * centre**2 + ridge)
        level = -centre * loading
        weight = asked @ loading**2 + ridge
        places = (gaps @ loading - asked @ (level * loading)) / weight
    gains = (weight * places**2).sum(axis=0) - (n * level**2 + ridge * loading**2).sum(axis=0)
    best = gains.argmax()
    sign = -1 if (places[:, best] ** 3).sum() < 0 else 1
    return Component(mean + level[:, best], sign * loading[:, best], ridge)
