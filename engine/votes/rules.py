"""The curation rules of `engine.groups`, as a study of votes takes them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from tracker.engine.groups import dynamics
from tracker.engine.groups.params import Curation, Group
from tracker.engine.groups.pools import Pool
from tracker.engine.groups.rule import rule_for, solver_verdicts
from tracker.engine.numerics import Floats, Ints
from tracker.engine.verdict import Verdict
from tracker.engine.votes.curation import own


class VotesRule:
    """A `curation.Rule` for any curation. Each replicate is a landscape of its own."""

    def __init__(self, curation: Curation) -> None:
        self._curation, self._errors = curation, set[float | None]()

    def __call__(self, rewards: Floats, bounds: Ints) -> Iterator[Floats]:
        curation = self._curation
        if curation == Curation(curation.phases[:1], curation.real_share):
            return own(curation.shares_at(0), curation.real_share)(rewards, bounds)
        return self._walk(rewards, bounds)

    def verdicts(self, form: str) -> list[Verdict]:
        """Whether the rule's solver has converged in every walk so far, if it has a solver."""
        return solver_verdicts(form, *self._errors)

    def _walk(self, rewards: Floats, bounds: Ints) -> Iterator[Floats]:
        pools, masses = list(_pools(rewards, bounds)), np.empty((len(rewards), bounds[-1]))
        rule = rule_for(pools, replace(self._curation, distinct=False))
        for states in islice(dynamics.walk(pools, rule.curation, rule), 1, None):
            for pool, state in zip(pools, states, strict=True):
                masses.ravel()[pool.rows] = state.p
            self._errors.add(rule.solver_error)
            yield masses


def _pools(rewards: Floats, bounds: Ints) -> Iterator[Pool]:
    """Gather the prompts by their number of items. `rows` are places in the array of masses."""
    (copies, n_groups, n_items), sizes = rewards.shape, np.diff(bounds)
    for size in np.unique(sizes):
        items = bounds[:-1][sizes == size, None] + np.arange(size)
        rows = (n_items * np.arange(copies)[:, None, None] + items).reshape(-1, size)
        by_prompt = np.ascontiguousarray(rewards[..., items].swapaxes(1, 2))
        yield Pool(
            rows,
            np.full(len(rows), size / n_items),
            np.full(rows.shape, -np.log(size)),
            by_prompt.reshape(-1, n_groups, size),
            [Group()] * n_groups,
            copies=copies,
        )
