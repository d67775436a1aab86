"""The forecast of a run: its start, taken as a landscape and iterated by the curation rule."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from tracker.engine.groups.params import ENOUGH_ROWS, GONE, Scores
from tracker.engine.groups.pools import Population, State
from tracker.engine.groups.rule import rule_for
from tracker.engine.numerics import Floats, logsumexps
from tracker.engine.retraining.baseline import MASS, MASS_AND_MEAN, Baseline, prompts_of
from tracker.engine.retraining.curation import curation_of_samples
from tracker.engine.retraining.params import Loop


class Forecast:
    """What the landscape predicts from the `start`. It does not depend on the loop's seed.

    `rounds` has each group's MASS and MEAN by round, and `horizon` is the last round that the
    start's samples support. `limit` has the basins' masses in the limit, if that is known. `kept`
    says which basins keep mass in the limit, or else at the last round.
    """

    def __init__(self, start: Baseline, loop: Loop) -> None:
        self.start = start
        self.rounds, self.horizon, self.solver_error = _iterate(start, loop)
        self.limit = _limit(start, loop)
        gone = GONE if self.limit is None or loop.curation.kl else 0  # a KL penalty leaves no 0
        kept = (self.rounds[-1, :, MASS] if self.limit is None else self.limit) > gone
        self.kept: list[bool] = kept.tolist()

    @cached_property
    def weights(self) -> Floats:
        """The weights of the uptake, by round, group and measure: the forecast's own changes."""
        return np.diff(self.rounds, axis=0) * self.start.scale**2

    @cached_property
    def weighted_changes(self) -> Floats:
        """The sum of the forecast's changes under the `weights`, by measure."""
        return (self.weights * np.diff(self.rounds, axis=0)).sum(axis=(0, 1))

    @cached_property
    def spreads(self) -> Floats:
        """The start's own `spread` under each round's `weights`, which no later draw enters."""
        scores = self.start.scores
        p, values = np.exp(scores.log_p0), self.start.values(scores).swapaxes(0, 1)
        values -= (values @ p)[..., None]
        covariances, w = (values * p) @ values.swapaxes(1, 2), self.weights
        return np.einsum("tgm,mgh,thm->tm", w, covariances, w).clip(0)


def _iterate(start: Baseline, loop: Loop) -> tuple[Floats, int, float | None]:
    """Give the measures, the horizon and the error of the rule's solver.

    With `accumulate`, the model is the mean of all steps.
    """
    atoms, log_start, log_real = _together(start.scores, start.real)
    population = Population(atoms, start.groups)
    log_p, real = (
        [x[pool.rows] - logsumexps(x[pool.rows]) for pool in population.pools]
        for x in (log_start, log_real)
    )
    curation = loop.curation if start.real else curation_of_samples(atoms, start, loop)
    rule, horizon, rows = rule_for(population.pools, curation, log_p), loop.rounds, []
    for t in range(loop.rounds + 1):
        rows.append(start.measure(atoms, np.exp(population.log_masses(log_p)))[:, MASS_AND_MEAN])
        states = [State.of(each) for each in log_p]
        is_open = t < horizon and not start.exact
        if is_open and rule.effective_rows(states, curation.shares_at(0)) < ENOUGH_ROWS:
            horizon = t
        chosen = rule.log_step(states, curation.shares_at(t), first=t == 0)
        steps = [_mixed(curation.real_share, *pair) for pair in zip(real, chosen, strict=True)]
        earlier = t / (t + 1) if loop.accumulate else 0
        log_p = [_mixed(earlier, *pair) for pair in zip(log_p, steps, strict=True)]
    return np.array(rows), horizon, rule.solver_error


def _limit(start: Baseline, loop: Loop) -> Floats | None:
    """The basins' masses in the limit, under the last shares that the run reaches."""
    from tracker.engine.groups.limit import CERTIFIED  # imports Numba

    reached = [phase for phase in loop.curation.phases if phase[0] < max(loop.rounds, 1)]
    curation = replace(loop.curation, phases=tuple(reached))
    atoms = start.real if start.real and curation.real_share else start.scores
    population = Population(atoms, start.groups)
    limits = rule_for(population.pools, curation).limits()
    if limits is None or not all(each.unique and each.excess <= CERTIFIED for each in limits):
        return None
    pairs = zip(population.pools, limits, strict=True)
    p = population.by_atom(pool.weight[:, None] * limit.p for pool, limit in pairs)
    return start.measure(atoms, p)[:, MASS]


def _mixed(share: float, first: Floats, second: Floats) -> Floats:
    """The logarithm of a mixture of two distributions, which are given as logarithms."""
    if share in (0, 1):
        return first if share else second
    return np.logaddexp(np.log(share) + first, np.log1p(-share) + second)


def _together(start: Scores, real: Scores | None) -> tuple[Scores, Floats, Floats]:
    """The atoms of the start and of the real data, and the log masses that each puts on them."""
    if real is None:
        return start, start.log_p0, start.log_p0
    both, n = np.concatenate([start.log_p0, real.log_p0]), start.log_p0.size
    prompt: Floats = np.concatenate([prompts_of(start), prompts_of(real)], dtype=float)
    atoms = Scores(np.hstack([start.rewards, real.rewards]), both - np.log(2), prompt)
    is_start = np.arange(both.size) < n
    return atoms, np.where(is_start, both, -np.inf), np.where(is_start, -np.inf, both)
