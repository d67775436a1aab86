"""The paper's curation rule, in which each group picks by its own reward: W = sum q_i H_i."""

from collections.abc import Sequence
from functools import cached_property

from tracker.engine.groups.choice import Choice, choice_on, first_choice_on
from tracker.engine.groups.limit import limits_of
from tracker.engine.groups.params import Curation, Shares
from tracker.engine.groups.pools import Pool, State
from tracker.engine.groups.rule import PoolLimit, Rule, Stride
from tracker.engine.numerics import Floats


class OwnRule(Rule):
    """Every group is a curator. Prompts do not affect each other, and the start plays no part."""

    @cached_property
    def _choices(self) -> list[Choice]:
        return [choice_on(pool, self.curation) for pool in self.pools]

    def log_chosen(
        self, states: Sequence[State], shares: Shares, first: bool = False
    ) -> list[Floats]:
        choices = self._choices
        if first:
            choices = [first_choice_on(each.pool, self.curation) or each for each in choices]
        return [c.log_chosen(*state, shares) for c, state in zip(choices, states, strict=True)]

    def log_picks(self, states: Sequence[State], shares: Shares) -> list[Floats]:
        pairs = zip(self._choices, states, strict=True)
        return [log_p[:, None] + choice.log_H(log_p) for choice, (log_p, _) in pairs]

    def stride(
        self, states: Sequence[State], shares: Shares, steps: int, measured: Sequence[Pool]
    ) -> list[Stride] | None:
        found, s = [], self.curation.real_share
        for choice, state, pool in zip(self._choices, states, measured, strict=True):
            if (stride := choice.stride(state.log_p, shares, s, steps, pool)) is None:
                return None
            found.append(stride)
        return found

    def limits(self) -> list[PoolLimit] | None:
        return limits_of(self.pools, self.curation)

    @classmethod
    def largest_weight(cls, curation: Curation) -> float | None:
        """An atom is picked only if it is among the K samples, so H <= K."""
        return curation.k
