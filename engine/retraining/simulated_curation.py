"""What curators ask for, in many simulated runs at once.

Masses have the axes (run, cell).
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from tracker.engine.groups.maxmin_rule import MaxMinRule
from tracker.engine.groups.pair_rules import PooledRule
from tracker.engine.groups.params import Group
from tracker.engine.groups.pools import Pool, State
from tracker.engine.groups.reward_rule import RewardRule
from tracker.engine.groups.rule import Rule, rule_type
from tracker.engine.numerics import Floats
from tracker.engine.retraining.baseline import MEAN, Baseline
from tracker.engine.retraining.cells import Cells
from tracker.engine.retraining.params import Loop

_WIDEST_LOGITS = 100.0  # a lower temperature than gives this range changes hardly any choice
_MOST_TO_A_PROMPT = 64  # among more samples, a choice is nearly one among endless samples


class SimulatedCuration:
    """The loop's own rule on the cells, for rounds of `samples` samples."""

    def __init__(self, cells: Cells, start: Baseline, loop: Loop, samples: int) -> None:
        self._cells, self._rewards = cells, cells.values[..., MEAN].T
        temperatures = np.array([group.temperature for group in start.groups], float)
        widest = (np.ptp(self._rewards, axis=1) / temperatures).max()
        self._temperatures = temperatures * max(widest / _WIDEST_LOGITS, 1.0)
        self._curation = curation = loop.curation
        # The cells pool the prompts, but a curator sees only the replies to one of them.
        replies = max(round(samples / start.prompt_masses.size), 1)
        if start.prompt_masses.size > 1 and replies <= _MOST_TO_A_PROMPT and not curation.beta:
            self._curation = replace(curation, k=min(curation.k or replies, replies))

    def picks(self, sampled: Floats, p: Floats, t: int) -> Floats:
        """The chance that a pick of round t is in each cell, given the model p and its samples."""
        rule, states = self._rule(sampled, p)
        found = np.exp(rule.log_step(states, self._curation.shares_at(t))[0])
        return found / found.sum(axis=1, keepdims=True)

    def advantages(self, sampled: Floats, p: Floats, t: int) -> Floats:
        """4 (B - 1/2), for each cell's chance B to win a pair, less the KL penalty.

        The first gradient of DPO's loss points this way. Small rewards equal their advantages.
        """
        from tracker.engine.groups.pairwise import borda_scores  # imports Numba

        (rule, states), curation = self._rule(sampled, p), self._curation
        shares = curation.shares_at(t)
        if isinstance(rule, MaxMinRule | PooledRule):
            judges = rule.weights(states, shares) if isinstance(rule, MaxMinRule) else [shares]
            wins = (np.transpose(judges)[..., None] * (sampled @ self._beaten)).sum(axis=0)
        else:
            assert isinstance(rule, RewardRule)
            rewards = np.ascontiguousarray(rule.rewards(states, shares)[0][:, None])
            wins = borda_scores(rewards, np.ones(1), sampled)[:, 0]
        return 4 * wins - 2 + curation.beta * curation.kl * self.log_ratios(p)

    def log_ratios(self, p: Floats) -> Floats:
        """log (p0 / p) of each cell."""
        return np.log(self._cells.start / np.maximum(p, 1e-9))

    @cached_property
    def _beaten(self) -> Floats:
        """By group, the chance that a sample of one cell loses to one of another."""
        logits = self._rewards / self._temperatures[:, None]
        return 1 / (1 + np.exp(logits[:, :, None] - logits[:, None]))

    def _rule(self, sampled: Floats, p: Floats) -> tuple[Rule, list[State]]:
        """The named rule, on a pool in which each run is a copy of one prompt."""
        runs, curation = len(p), self._curation
        with np.errstate(divide="ignore"):
            log_p = np.log(sampled)
        pool = Pool(
            np.broadcast_to(np.arange(p.shape[1]), p.shape),
            np.ones(runs),
            np.zeros(p.shape),  # so that every cell has its own reward, though it has no sample
            np.tile(self._rewards, (runs, 1, 1)),
            [Group(each) for each in self._temperatures.tolist()],
            copies=runs,
        )
        log_start = log_p + self.log_ratios(p) if curation.kl else log_p
        named, means = rule_type(replace(curation, beta=0.0)), np.zeros(pool.best.shape)
        return named([pool], curation, [log_start], [means]), [State(log_p, sampled)]
