"""Rules that merge the groups' rewards into one, by which a single curator then chooses."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tracker.engine.groups.params import Group, Shares
from tracker.engine.groups.pools import Pool, State
from tracker.engine.groups.rule import Rule, rule_for
from tracker.engine.numerics import Floats, logsumexps

_TIED_DIGITS = 10


class RewardRule(Rule):
    """A rule with one reward r. W is proportional to e^r, or with finite k is one curator's H."""

    @abstractmethod
    def rewards(self, states: Sequence[State], shares: Shares) -> list[Floats]:
        """The reward of this step, by pool, with the axes (prompt, atom)."""

    def log_chosen(
        self, states: Sequence[State], shares: Shares, first: bool = False
    ) -> list[Floats]:
        rewards = self.rewards(states, shares)
        if self.curation.k:
            return self.curator(rewards).log_chosen(states, (1.0,), first)
        tilted = (state.log_p + r for state, r in zip(states, rewards, strict=True))
        return [each - logsumexps(each) for each in tilted]

    def curator(self, rewards: Sequence[Floats]) -> Rule:
        """The rule `own` for one group that has these rewards."""
        if self.curation.choice == "best":
            rewards = [with_exact_ties(each) for each in rewards]
        pools = [one_group(*pair) for pair in zip(self.pools, rewards, strict=True)]
        return rule_for(pools, replace(self.curation, phases=((0, (1.0,)),), rule="own", kl=0.0))


def one_group(pool: Pool, rewards: Floats) -> Pool:
    """The pool with one group, which has these rewards after its temperature."""
    return replace(
        pool, rewards=np.ascontiguousarray(rewards[:, None]), groups=[Group()], constant=()
    )


def with_exact_ties(rewards: Floats) -> Floats:
    """Rewards in which those that differ by rounding alone, as 0.1 + 0.2 and 0.3 do, are equal."""
    order = np.argsort(rewards, axis=-1)
    rising = np.take_along_axis(rewards, order, -1)
    apart = np.diff(rising, prepend=-np.inf) > 10.0**-_TIED_DIGITS * np.abs(rising)
    levels = np.maximum.accumulate(np.where(apart, rising, -np.inf), axis=-1)
    np.put_along_axis(rising, order, levels, -1)
    return rising
