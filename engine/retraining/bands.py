"""Bands: what a run may measure in the rounds to come, from simulating its loop many times.

A forecast that is made at a round is given no later round, and its random numbers depend on the
seed and that round alone. So it is the same however long the run goes on.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tracker.engine.numerics import Floats
from tracker.engine.retraining.baseline import MASS_AND_MEAN, MEAN, Baseline
from tracker.engine.retraining.cells import Cells
from tracker.engine.retraining.forecast import ideal_line
from tracker.engine.retraining.imperfect_learner import Learners, tilted
from tracker.engine.retraining.learner import Round
from tracker.engine.retraining.params import LEVEL, Loop
from tracker.engine.retraining.pilot import posterior
from tracker.engine.retraining.simulated_curation import SimulatedCuration

SIMULATIONS = 600


class Bands(NamedTuple):
    """A forecast of the rounds after `made_at`. Its arrays start with the axes (round, group).

    `low`, `median`, `high` and the `ideal` line have a last axis for the MASS and the MEAN.
    `worse_off` is the chance that the mean is below that of the start.
    """

    made_at: int
    low: Floats
    median: Floats
    high: Floats
    worse_off: Floats
    ideal: Floats

    @classmethod
    def of_runs(cls, made_at: int, runs: Floats, ideal: Floats) -> "Bands":
        """Summarise measures that have the axes (round, run, group, measure)."""
        low, median, high = np.quantile(runs, [(1 - LEVEL) / 2, 0.5, (1 + LEVEL) / 2], axis=1)
        return cls(made_at, low, median, high, (runs[..., MEAN] < 0).mean(axis=1), ideal)


def bands(start: Baseline, loop: Loop, rounds: Sequence[Round]) -> Bands:
    """Forecast the rounds up to the loop's `steps`, from the `rounds` so far."""
    last = rounds[-1]
    runs = np.array(list(_simulated(start, loop, rounds)))
    ideal = ideal_line(
        start, loop, last.batch.scores(), range(last.t, loop.steps + 1), last.log_ratios
    )
    return Bands.of_runs(last.t, runs, ideal[1:])


def _simulated(start: Baseline, loop: Loop, rounds: Sequence[Round]) -> Iterator[Floats]:
    """Yield each coming round's measures, by simulated run."""
    made_at, sizes = rounds[-1].t, [each.batch.size for each in rounds]
    cells, rng = (
        Cells(start, [each.batch.scores() for each in rounds]),
        loop.stream(made_at, "bands"),
    )
    samples, real_share = sizes[-1], loop.curation.real_share
    picks = loop.picks or (int(rounds[-2].picked.sum()) if made_at else 0) or samples
    curation, by_pairs = SimulatedCuration(cells, start, loop, samples), bool(loop.curation.beta)

    def with_earlier(now: Floats, before: Floats, t: int) -> Floats:
        return (t * before + now) / (t + 1) if loop.accumulate else now

    asked = [np.zeros(len(cells.values))]
    for t, each in enumerate(rounds[:-1]):
        sampled, p = cells.shares[[t]], cells.smoothed(t, sizes[t])[None]
        if by_pairs:
            asked.append(curation.advantages(sampled, p, t))
            continue
        known = cells.total(t, each.picked)
        picked = known / known.sum() if known.any() else curation.picks(sampled, p, t)
        asked.append(
            with_earlier(real_share * cells.real + (1 - real_share) * picked, asked[-1], t)
        )

    measures = np.array([each.measures[:, MASS_AND_MEAN] for each in rounds])
    if made_at:
        measures[0] -= start.excess
        learners, p = posterior(cells, asked[1:], measures, sizes, picks, loop, SIMULATIONS, rng)
    else:
        learners = Learners.from_prior(SIMULATIONS, cells, loop, rng)
        p = cells.drawn(0, samples, np.tile(cells.start, (SIMULATIONS, 1)), rng)
    # Cells only approximate the samples, so the means go on from the one that was measured.
    offset = (measures[-1] - cells.measure(cells.shares[-1])) * (np.arange(2) == MEAN)
    sampled, now = np.tile(cells.shares[-1], (SIMULATIONS, 1)), asked[-1]
    for t in range(made_at, loop.steps):
        if by_pairs:
            now = curation.advantages(sampled, p, t)
        else:
            chances = real_share * cells.real + (1 - real_share) * curation.picks(sampled, p, t)
            now = with_earlier(rng.multinomial(picks, chances) / picks, now, t)
        learners = learners.a_round_later(rng)
        tilts = learners.drift + learners.tilt_sd(loop, picks) * rng.normal(
            size=learners.drift.shape
        )
        p = tilted(learners.fitted(p, now, cells, loop, t), tilts @ cells.directions.T)
        sampled = rng.multinomial(samples, p) / samples
        yield cells.measure(sampled) + offset
