"""The loop of retraining, in which each round samples, scores, curates and fits."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tracker.engine.groups.params import Scores
from tracker.engine.numerics import Floats, Ints, Mask
from tracker.engine.retraining.bands import Bands, bands
from tracker.engine.retraining.baseline import MASS_AND_MEAN, Baseline
from tracker.engine.retraining.curation import Curator
from tracker.engine.retraining.forecast import Forecast
from tracker.engine.retraining.learner import Batch, Curated, Learner, Round
from tracker.engine.retraining.pairs import PairCurator
from tracker.engine.retraining.params import Loop
from tracker.engine.retraining.perfect_learner import PerfectLearner, refilled_basins
from tracker.engine.retraining.table import TableLearner
from tracker.errors import TrackerError

Score = Callable[[Batch], Floats]  # a batch's rewards, with a column for each group


class NotFinite(TrackerError):
    """A reward is infinite or NaN, so nothing can be picked by it."""

    def __init__(self, t: int, group: int) -> None:
        super().__init__(f"a reward of group {group + 1} is infinite or not a number in round {t}")
        self.t, self.group = t, group


class Trajectory(NamedTuple):
    """A whole run: every round's `measures`, numbers of samples and picks, and distinct samples.

    `asked` has the changes in each MASS and MEAN that a perfect learner would make, by round.
    `noise` has the sampling variances of the next round's measures, under the forecast's `weights`:
    those of its samples or, where a rare kind of sample was missed, the larger ones of the picks.
    `held` says which basins can be drawn again even if the last round has no sample of them.
    `drawn` has each round's samples. It is empty for a table, whose fit is perfect by definition.
    """

    forecast: Forecast
    measures: Floats
    samples: Ints
    picks: Ints
    distinct: Ints
    asked: Floats
    noise: Floats
    held: Mask
    drawn: Sequence[Scores] = ()
    solver_errors: Sequence[float | None] = ()  # those of the rule, in each round

    @property
    def start(self) -> Baseline:
        return self.forecast.start


class Retraining:
    """One run of the loop. Each step of a round belongs to an object that can be replaced.

    The `learner` samples and fits, `score` gives the measured groups' rewards, and the `curator`
    decides among the samples.

    `done` has the samples of rounds that were drawn before, by an interrupted run or by someone
    else. They are curated again, and not fitted again; the learner must be the model that drew the
    last of them. The seeds of a learner with an exact start can share their `forecast`.
    """

    forecast: Forecast  # known once round 0 is drawn

    def __init__(
        self,
        learner: Learner,
        score: Score,
        loop: Loop,
        done: Sequence[Batch] = (),
        forecast: Forecast | None = None,
        curator: Callable[[Baseline, Loop], Curator] | None = None,
    ) -> None:
        self._learner, self._score, self._loop, self._done = learner, score, loop, done
        self._shared_forecast = forecast
        self._make_curator = curator or (PairCurator if loop.curation.beta else Curator)
        self.examples = learner.examples and self._scored(learner.examples, 0)
        self.rounds: list[Round] = []
        self.bands: list[Bands] = []  # each is made before the next round is drawn
        self._asked: list[Floats] = []
        self._pick_variances: list[Floats] = []  # for one draw

    def __iter__(self) -> Iterator[Round]:
        """Yield each round while the learner is still the model that drew it."""
        loop, loss = self._loop, None
        training_data: list[Curated] = []
        for t in range(loop.rounds + 1):
            batch = self._scored(self._sample(t), t)
            if t == 0:
                self._begin(batch)
            ratios = self._learner.log_ratios(batch) if loop.curation.kl else None
            curated, n_real, measures = self._curate(batch, t, ratios)
            self.rounds.append(Round(t, batch, measures, curated, loss, ratios))
            if t in (0, loop.pilot) and t < loop.steps:
                self.bands.append(bands(self.forecast.start, loop, self.rounds))
            yield self.rounds[-1]
            if not loop.accumulate:
                training_data.clear()
            training_data += [curated, self._real(n_real, t)] if n_real else [curated]
            next_is_drawn_already = t + 1 < len(self._done)
            if t < loop.rounds and not next_is_drawn_already:
                loss = self._learner.learn(tuple(training_data), loop.stream(t, "fit"))

    def trajectory(self, picks: Sequence[int] = ()) -> Trajectory:
        """The finished run. `picks` has each round's number of picks, if someone else made them."""
        batches = [each.batch for each in self.rounds]
        distinct = [len(b.items) if b.texts is None else len(set(b.texts)) for b in batches]
        start, drawn = self.forecast.start, [batch.scores() for batch in batches]
        samples = np.array([batch.size for batch in batches])
        spreads = [*map(start.spread, drawn[1:], self.forecast.weights)]
        larger = np.maximum(spreads, self._pick_variances).reshape(-1, 2)
        held = refilled_basins(start, self._loop)
        for scores, each in zip(drawn, self.rounds if self._loop.accumulate else (), strict=False):
            # Where someone else made the picks, any of the samples may be among them.
            held |= start.basins(scores)[:, each.picked >= bool(self._loop.picks)].any(axis=1)
        if table := self._learner if isinstance(self._learner, TableLearner) else None:
            held |= start.basins(start.scores)[:, table.outside(batches[-1])].any(axis=1)
        return Trajectory(
            self.forecast,
            np.array([each.measures for each in self.rounds]),
            samples,
            np.array(picks or [self._loop.picks] * len(batches)),
            np.array(distinct),
            np.reshape(self._asked, self.forecast.weights.shape),
            larger / np.maximum(samples[1:, None] - 1, 1),
            held,
            () if table else drawn,
            self._curator.solver_errors,
        )

    def _scored(self, batch: Batch, t: int) -> Batch:
        rewards = self._score(batch) if batch.rewards is None else batch.rewards
        if not (finite := np.isfinite(rewards).all(axis=0)).all():
            raise NotFinite(t, int(finite.argmin()))
        return replace(batch, rewards=rewards)

    def _sample(self, t: int) -> Batch:
        if t < len(self._done):
            return self._done[t]
        return self._learner.draw(self._loop.samples, self._loop.stream(t, "draw"))

    def _begin(self, batch: Batch) -> None:
        """Fix the baseline and the forecast, given round 0's samples."""
        loop, exact = self._loop, self._learner.start
        real = self.examples.scores() if self.examples else None
        self.forecast = self._shared_forecast or Forecast(
            Baseline(exact or batch.scores(), loop, bool(exact), real), loop
        )
        self._curator = self._make_curator(self.forecast.start, loop)
        self._perfect = PerfectLearner(self.forecast.start, loop)

    def _curate(self, batch: Batch, t: int, ratios: Floats | None) -> tuple[Curated, int, Floats]:
        """Give a round's decisions, its number of real examples, and its measures."""
        loop, start, scores = self._loop, self.forecast.start, batch.scores()
        chances, rng = self._curator.chances(scores, t, ratios), loop.stream(t, "pick")
        picks = loop.picks if t < loop.rounds else 0  # the last round is not curated
        n_real = rng.binomial(picks, loop.curation.real_share)
        curated = self._curator.curate(batch, chances, picks - n_real, t, rng)
        if t < loop.rounds:
            picked = curated.times_chosen()
            self._asked.append(self._perfect.change(scores, chances, picked, n_real, rng))
            self._pick_variances.append(start.spread(scores, self.forecast.weights[t], chances))
        expected = start.measure(scores, chances)[:, MASS_AND_MEAN]
        return curated, n_real, np.hstack([start.measure(scores), expected])

    def _real(self, n: int, t: int) -> Curated:
        if drawn := self._learner.draw_real(n, rng := self._loop.stream(t, "real")):
            return Curated.of_picks(drawn, drawn.times)
        source = self.examples or self.rounds[0].batch
        p = np.exp((self.forecast.start.real or source.scores()).log_p0)
        return Curated.of_picks(source, rng.multinomial(n, p / p.sum()))
