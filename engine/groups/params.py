"""What decides the result of a run with any number of groups."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from tracker.engine.landscapes.params import EPS, Samples

if TYPE_CHECKING:
    from tracker.engine.numerics import Floats, Ints

# Where no limit is known, a mass below this at the last step counts as gone.
GONE = 1e-6
# A sample supports a forecast for as long as each group's choice rests on this many rows.
ENOUGH_ROWS = 100
# On a sample, a basin is by default this best share of the start.
TOP = 0.1

# The built-in curation rules, as import paths.
RULES = {
    "own": "tracker.engine.groups.own_rule:OwnRule",
    "mean": "tracker.engine.groups.mean_rule:MeanRule",
    "pooled": "tracker.engine.groups.pair_rules:PooledRule",
    "maxmin": "tracker.engine.groups.maxmin_rule:MaxMinRule",
    "nash": "tracker.engine.groups.pair_rules:NashRule",
}
DPO_RULE = "tracker.engine.groups.dpo_rule:DpoRule"
# A rule's solver has converged if it leaves no larger an error than this.
SOLVED = 1e-10

Shares = tuple[float, ...]  # each group's share of the curation


@dataclass(frozen=True)
class ScoredTable:
    """A user's table of scored samples. `digest` is a hash of its content.

    `numbers` has a column for each group (r1, r2, r3 and so on), and may have p0, x, volume and
    prompt, which numbers the prompts from 0. `texts` may have each row's text, and each prompt's.
    `origin` has labels: its file's name and path, and its columns. `fresh` is set if it was just
    read from the user's file, and not from the history.
    """

    digest: str
    numbers: Mapping[str, Floats] = field(compare=False)
    texts: Mapping[str, Sequence[str]] = field(compare=False, default_factory=dict)
    origin: Mapping[str, Any] = field(compare=False, default_factory=dict)
    fresh: bool = field(compare=False, default=False)

    @property
    def rewards(self) -> list[Floats]:
        roles = (f"r{n + 1}" for n in range(len(self.numbers)))
        return [self.numbers[role] for role in roles if role in self.numbers]

    @property
    def n_rows(self) -> int:
        return next(iter(self.numbers.values())).size

    def as_pair(self) -> Samples:
        """The table as the kernels for two groups take it. A single reward stands for both."""
        columns = {role: values for role, values in self.numbers.items() if role in Samples.ROLES}
        return Samples(self.digest, **{"r2": columns["r1"]} | columns)


class Scores(NamedTuple):
    """The atoms of a run: their rewards by group in the user's units, their start and prompts."""

    rewards: Floats
    log_p0: Floats
    prompt: Floats | Ints | None = None
    coordinates: tuple[Floats, ...] = ()
    volume: Floats | None = None


class Group(NamedTuple):
    """How one group reads its reward.

    `temperature` divides the reward; "sd" stands for its standard deviation at the start. The basin
    has the atoms with a reward of at least `good`, or the best `top` share of the start, or else
    those within `eps` of the best reward, after the temperature.
    """

    temperature: float | str = 1.0
    eps: float = EPS
    good: float | None = None
    top: float | None = None


@dataclass(frozen=True)
class Curation:
    """Who chooses, and how.

    `phases` has the groups' shares, each with the step from which they hold. With `distinct`, the
    rows are a sample, and in the first step a curator sees k different rows. `rule` names an entry
    of `RULES`, or is the import path of another rule. `kl` weighs a penalty on leaving the start.
    With a `beta`, the model is trained by DPO on pairs, and not fitted to picks.
    """

    phases: tuple[tuple[int, Shares], ...]
    real_share: float = 0.0
    k: int | None = None
    choice: str = "bradley_terry"
    distinct: bool = False
    rule: str = "own"
    kl: float = 0.0
    beta: float = 0.0

    def shares_at(self, t: float) -> Shares:
        """The shares in the update that leads from step t to the next."""
        return next(shares for first, shares in reversed(self.phases) if first <= t)
