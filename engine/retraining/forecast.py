"""The forecast of a run: its start, taken as a landscape and iterated by the curation rule."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from tracker.engine.groups.params import ENOUGH_ROWS, GONE, Scores
from tracker.engine.groups.pools import Population, State
from tracker.engine.groups.rule import Rule, rule_for, rule_type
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


def ideal_line(
    start: Baseline, loop: Loop, scores: Scores, rounds: range, log_ratios: Floats | None = None
) -> Floats:
    """The measures of a perfect learner with endless samples, which is `scores` in the first round.

    A KL penalty needs their `log_ratios`, log (p0 / p), unless they are the start's.
    """
    return np.array([each for each, _, _ in _steps(start, loop, scores, rounds, log_ratios)])


def _iterate(start: Baseline, loop: Loop) -> tuple[Floats, int, float | None]:
    """Give the measures, the horizon and the error of the rule's solver."""
    horizon, rows, shares = loop.rounds, [], loop.curation.shares_at(0)
    steps = _steps(start, loop, start.scores, range(loop.rounds + 1))
    for t, (measures, rule, states) in enumerate(steps):
        rows.append(measures)
        if t < horizon and not start.exact and rule.effective_rows(states, shares) < ENOUGH_ROWS:
            horizon = t
    return np.array(rows), horizon, rule.solver_error


def _steps(
    start: Baseline, loop: Loop, scores: Scores, rounds: range, log_ratios: Floats | None = None
) -> Iterator[tuple[Floats, Rule, list[State]]]:
    """Yield each round's measures, with the rule and the masses that give the next.

    With `accumulate`, the model is the mean of all steps.
    """
    real_data = start.real
    if rounds.start and loop.curation.real_share:
        real_data = start.real or start.scores
    atoms, log_now, log_real = _together(scores, real_data)
    log_start = log_now + np.resize(0.0 if log_ratios is None else log_ratios, log_now.size)
    # A prompt that has no sample in this round stays as the real data has it.
    absent = ~np.isin(prompts_of(atoms), prompts_of(scores))
    log_now, log_start = (np.where(absent, log_real, x) for x in (log_now, log_start))
    population = Population(atoms, start.groups)
    log_p, log_p0, real = (
        [x[pool.rows] - logsumexps(x[pool.rows]) for pool in population.pools]
        for x in (log_now, log_start, log_real)
    )
    curation = loop.curation if real_data else curation_of_samples(atoms, start, loop)
    means = [start.means_in(prompts_of(atoms)[pool.rows[:, 0]]) for pool in population.pools]
    rule = rule_type(curation)(population.pools, curation, log_p0, means if rounds.start else ())
    for t in rounds:
        states = [State.of(each) for each in log_p]
        measures = start.measure(atoms, np.exp(population.log_masses(log_p)))
        yield measures[:, MASS_AND_MEAN], rule, states
        chosen = rule.log_step(states, curation.shares_at(t), first=t == rounds.start)
        steps = [_mixed(curation.real_share, *pair) for pair in zip(real, chosen, strict=True)]
        earlier = t / (t + 1) if loop.accumulate else 0
        log_p = [_mixed(earlier, *pair) for pair in zip(log_p, steps, strict=True)]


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
