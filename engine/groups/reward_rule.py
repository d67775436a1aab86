"""Rules that merge the groups' rewards into one, by which a single curator then chooses."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tracker.engine.groups.params import Group, Shares
from tracker.engine.groups.pools import Pool, State
from tracker.engine.groups.rule import Rule, rule_for
from tracker.engine.numerics import Floats, logsumexps
from tracker.errors import TrackerError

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
        for state, r in zip(states, rewards, strict=True):
            if np.shape(r) != state.p.shape or not np.isfinite(r).all():
                raise TrackerError(
                    f"the rule {type(self).__name__} must give finite rewards, in an array with "
                    "the axes (prompt, item) for each pool"
                )
        if self.curation.k:
            return self.curator(rewards).log_chosen(states, (1.0,), first)
        tilted = (state.log_p + r for state, r in zip(states, rewards, strict=True))
        return [each - logsumexps(each) for each in tilted]

    def tail_directions(self) -> Floats:
        """For each set of shares, the linear fit of the reward at the start to the groups' own."""
        states, found = [State.of(each) for each in self.log_start], []
        x = np.hstack(
            [
                _centred(pool.gaps).swapaxes(0, 1).reshape(len(pool.groups), -1)
                for pool in self.pools
            ]
        )
        sizes = np.maximum(np.abs(x).max(axis=1), 1e-300)
        for shares in dict.fromkeys(shares for _, shares in self.curation.phases):
            y = np.concatenate([_centred(r).ravel() for r in self.rewards(states, shares)])
            found.append(np.linalg.lstsq(x.T / sizes, y, rcond=1e-10)[0] / sizes)
        return np.array(found)

    def curator(self, rewards: Sequence[Floats]) -> Rule:
        """The rule `own` for one group that has these rewards."""
        if self.curation.choice == "best":
            rewards = [with_exact_ties(each) for each in rewards]
        pools = [one_group(*pair) for pair in zip(self.pools, rewards, strict=True)]
        return rule_for(pools, replace(self.curation, phases=((0, (1.0,)),), rule="own", kl=0.0))


def _centred(values: Floats) -> Floats:
    return values - values.mean(axis=-1, keepdims=True)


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
