"""The interface of a curation rule, which turns the groups' rewards and shares into one step.

A rule decides who curates. Whatever it decides, the groups of the pools are the ones that are
measured. A new rule is a subclass of `Rule` and an entry in `RULES`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import ClassVar, NamedTuple

import numpy as np

from tracker.engine.groups.params import DPO_RULE, RULES, SOLVED, Curation, Shares
from tracker.engine.groups.pools import Pool, State, expected
from tracker.engine.numerics import Floats, logsumexps
from tracker.engine.verdict import Verdict

SOLVER_CLAUSE = "solver_converged"


class Stride(NamedTuple):
    """Several steps on one pool: a row of `kernels.measure` for each, and the last log masses."""

    measures: Floats
    log_p: Floats


class PoolLimit(NamedTuple):
    """One pool's limit, with its basins' masses and its mean gaps by prompt.

    Those are NaN where they depend on the path. `p` is then only one of the possible limits.
    `excess` says by how much `p` misses the condition that defines the limit.
    """

    p: Floats
    masses: Floats
    gaps: Floats
    excess: float
    unique: bool

    @classmethod
    def at(cls, pool: Pool, p: Floats, excess: float = 0.0) -> "PoolLimit":
        """The limit that is known to be p."""
        return cls(p, expected(pool.basins, p), expected(pool.gaps, p), excess, True)

    @classmethod
    def of_logs(cls, pool: Pool, logs: Floats) -> "PoolLimit":
        """The limit that is proportional to e^logs."""
        p = np.exp(logs - logs.max(axis=-1, keepdims=True))
        return cls.at(pool, p / p.sum(axis=-1, keepdims=True))

    @classmethod
    def penalised(cls, pool: Pool, reward: Floats, kl: float) -> "PoolLimit":
        """The limit p0 exp(r / kl) of one reward under a KL penalty."""
        best = np.where(pool.log_p0 > -np.inf, reward, -np.inf).max(axis=-1, keepdims=True)
        with np.errstate(over="ignore"):
            return cls.of_logs(pool, pool.log_p0 + np.minimum(reward - best, 0) / kl)


class Rule(ABC):
    """A curation rule on one landscape. Only `log_chosen` must be implemented.

    A rule sees all pools at once, so it may choose weights that all prompts share. Pools that were
    resampled hold `Pool.copies` independent landscapes, which must share nothing. `log_start` has
    the start p0 within each prompt, by pool; by default that is the pools' own. Where the pools are
    samples of a later model, it has their masses times p0 / p, and `start_means` has the mean
    rewards at the start, by pool, prompt and group.
    """

    result_version: ClassVar[int] = 1  # a plug-in raises it when a correction changes results
    couples_prompts: ClassVar[bool] = False  # whether one prompt's step depends on the others
    compares_pairs: ClassVar[bool] = False  # whether its work grows with the square of a prompt
    # The largest error that its solver has left in any step so far, or None if it has no solver.
    solver_error: float | None = None

    def __init__(
        self,
        pools: Sequence[Pool],
        curation: Curation,
        log_start: Sequence[Floats] = (),
        start_means: Sequence[Floats] = (),
    ) -> None:
        self.pools, self.curation, self.start_means = pools, curation, start_means
        self.log_start = log_start or [pool.log_p0 for pool in pools]

    @abstractmethod
    def log_chosen(
        self, states: Sequence[State], shares: Shares, first: bool = False
    ) -> list[Floats]:
        """Take one step: log (p W) by pool, normalised in each prompt, before real data is added.

        `first` says that the masses are still the pools' own, so that `curation.distinct` applies.
        """

    def log_step(
        self, states: Sequence[State], shares: Shares, first: bool = False
    ) -> list[Floats]:
        """`log_chosen` under the KL penalty: (p0^kl p W)^(1 / (1 + kl)), normalised."""
        chosen, kl = self.log_chosen(states, shares, first), self.curation.kl
        if not kl:
            return chosen
        pairs = zip(self.log_start, chosen, strict=True)
        pulled = ((kl * start + each) / (1 + kl) for start, each in pairs)
        return [each - logsumexps(each) for each in pulled]

    def log_picks(self, states: Sequence[State], shares: Shares) -> list[Floats]:
        """The log distribution of each curator's picks, with the axes (prompt, curator, atom).

        By default, the rule acts as one curator.
        """
        return [each[:, None] for each in self.log_step(states, shares)]

    def tail_directions(self) -> Floats:
        """The scores whose extremes the rule seeks, as rows of weights on the groups' rewards.

        By default these are the rewards of the groups that have a share.
        """
        has_share = np.any([shares for _, shares in self.curation.phases], axis=0)
        return np.eye(has_share.size)[has_share]

    def note_error(self, error: float) -> None:
        """Record the error that a solver has left, for the audit."""
        self.solver_error = max(self.solver_error or 0.0, float(np.nan_to_num(error, nan=np.inf)))

    def effective_rows(self, states: Sequence[State], shares: Shares) -> float:
        """How many rows the next step rests on: the least, over curators, of 1 / sum (p H)^2."""
        pairs = zip(self.pools, self.log_picks(states, shares), strict=True)
        counts = [pool.weight @ (1 / np.exp(2 * picks).sum(axis=-1)) for pool, picks in pairs]
        least = np.sum(counts, axis=0).min()
        return float(f"{least:.12g}")  # so that rounding cannot turn 100 equal rows into fewer

    def stride(
        self, states: Sequence[State], shares: Shares, steps: int, measured: Sequence[Pool]
    ) -> list[Stride] | None:
        """Take several steps at once, real data included, or return None if there is no shortcut.

        It is not asked under a KL penalty. `measured` has the same atoms as the rule's own pools.
        """
        return None

    def limits(self) -> list[PoolLimit] | None:
        """Each pool's limit under the last shares, or None if no limit is known."""
        return None

    @classmethod
    def passes(cls, n_groups: int) -> int:
        """About how often a step goes through all items, or pairs, for a launch's estimate."""
        return n_groups * cls.compares_pairs

    @classmethod
    def largest_weight(cls, curation: Curation) -> float | None:
        """An upper bound on W at every step, or None if none is known."""
        return None


def solver_verdicts(form: str, *errors: float | None) -> list[Verdict]:
    """The audit's clause on some values of `Rule.solver_error`. A rule with no solver has none."""
    worst = max((error for error in errors if error is not None), default=None)
    if worst is None:
        return []
    # An error that is mere rounding would differ between machines.
    evidence = {"allowed_error": SOLVED} | ({"error": worst} if worst > SOLVED else {})
    return [Verdict(form, SOLVER_CLAUSE, worst <= SOLVED, evidence)]


def rule_type(curation: Curation) -> type[Rule]:
    """The class of the rule that a curation names, or of DPO's step under that rule."""
    path = DPO_RULE if curation.beta else RULES.get(curation.rule, curation.rule)
    found: type[Rule] = resolve_name(path)
    return found


def rule_for(pools: Sequence[Pool], curation: Curation, log_start: Sequence[Floats] = ()) -> Rule:
    """Set up a curation's rule on the pools of one landscape."""
    return rule_type(curation)(pools, curation, log_start)
