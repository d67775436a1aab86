"""The step that direct preference optimisation (DPO) makes under a rule, with endless pairs.

DPO's optimum is p exp(rho / beta), where rho is the Bradley-Terry reward that best fits the winners
of the pairs. If groups that disagree pick the winners, rho is the reward of the rule `pooled` at
the chances with which those groups are drawn. So beta divides the fitted reward, which is not the
same as dividing each group's own.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tracker.engine.groups.maxmin_rule import MaxMinRule
from tracker.engine.groups.pair_rules import PooledRule
from tracker.engine.groups.params import Shares
from tracker.engine.groups.pools import Pool, State
from tracker.engine.groups.reward_rule import RewardRule
from tracker.engine.groups.rule import rule_type
from tracker.engine.numerics import Floats


class Judges(NamedTuple):
    """Who picks the winners of one step's pairs, and the `rewards` that fit those winners, by pool.

    `shares` has the chance that each group is drawn to judge a pair, by copy of the landscape. It
    is None if the rule's one reward judges every pair.
    """

    rewards: list[Floats]
    shares: Floats | None


class DpoRule(RewardRule):
    """Stands in for the rule that a curation names, if that curation has a `beta`."""

    couples_prompts = compares_pairs = True

    def rewards(self, states: Sequence[State], shares: Shares) -> list[Floats]:
        self.judges = self._judges(states, shares)
        if self._named.solver_error is not None:
            self.note_error(self._named.solver_error)
        return [each / self.curation.beta for each in self.judges.rewards]

    @cached_property
    def _named(self) -> RewardRule:
        named = rule_type(replace(self.curation, beta=0.0))
        assert issubclass(named, RewardRule)
        return named(self.pools, self.curation, self.log_start, self.start_means)

    def _judges(self, states: Sequence[State], shares: Shares) -> Judges:
        rule = self._named
        if isinstance(rule, MaxMinRule):
            weights = rule.weights(states, shares)
            fits = [self._pooled(states, n, tuple(own)) for n, own in enumerate(weights)]
            return Judges([np.concatenate(each) for each in zip(*fits, strict=True)], weights)
        by_share = np.tile(shares, (self.pools[0].copies, 1))
        return Judges(
            rule.rewards(states, shares), by_share if isinstance(rule, PooledRule) else None
        )

    def _pooled(self, states: Sequence[State], copy: int, shares: Shares) -> list[Floats]:
        """The rewards that fit one copy's pairs, if the groups are drawn by these shares."""
        pools: list[Pool] = []
        own: list[State] = []
        for pool, state in zip(self.pools, states, strict=True):
            size = pool.weight.size // pool.copies
            part = slice(copy * size, (copy + 1) * size)
            by_prompt = {x: getattr(pool, x)[part] for x in ("rows", "weight", "log_p0", "rewards")}
            pools.append(replace(pool, **by_prompt, copies=1))
            own.append(State(state.log_p[part], state.p[part]))
        rewards = (rule := PooledRule(pools, self.curation)).rewards(own, shares)
        self.note_error(rule.solver_error)
        return rewards
