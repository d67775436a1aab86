"""The round of retraining: draw, score, pick, fit."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tracker.engine.groups.params import Scores
from tracker.engine.numerics import Floats, Ints, Mask
from tracker.engine.retraining.baseline import MASS_AND_MEAN, Baseline
from tracker.engine.retraining.learner import Batch, Learner, joined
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


class Round(NamedTuple):
    """The samples that were drawn after t fits, and how often curators picked each.

    `measures` has a row for each group: its mass, mean and variance in the samples, and then the
    mass and mean that curators' picks have in expectation. `loss` is that of the fit before it.
    """

    t: int
    batch: Batch
    measures: Floats
    picked: Ints
    loss: float | None


class Trajectory(NamedTuple):
    """A whole run: every round's `measures`, numbers of samples and picks, and distinct samples.

    `asked` has the changes in each MASS and MEAN that a perfect learner would make, by round.
    `noise` has the sampling variances of the next round's measures, under the start's `emphasis`:
    those of its samples or, where a rare kind of sample was missed, the larger ones of the picks.
    `held` says which basins can be drawn again even if the last round has no sample of them.
    `drawn` has each round's samples. It is empty for a table, whose fit is perfect by definition.
    """

    start: Baseline
    measures: Floats
    samples: Ints
    picks: Ints
    distinct: Ints
    asked: Floats
    noise: Floats
    held: Mask
    drawn: Sequence[Scores] = ()


class Retraining:
    """One run of the loop.

    `done` has the samples of rounds that were drawn before, by an interrupted run or by someone
    else. They are picked from again, and not fitted again; the learner must be the model that drew
    the last of them.
    """

    start: Baseline

    def __init__(
        self,
        learner: Learner,
        score: Score,
        loop: Loop,
        done: Sequence[Batch] = (),
        start: Baseline | None = None,
    ) -> None:
        self._learner, self._score, self._loop, self._done = learner, score, loop, done
        self._known = start  # the seeds of a learner with an exact start can share it
        self.examples = learner.examples and self._scored(learner.examples, 0)
        self.rounds: list[Round] = []
        self._asked: list[Floats] = []
        self._of_the_picks: list[Floats] = []  # their sampling variances, for one draw

    def __iter__(self) -> Iterator[Round]:
        """Yield each round while the learner is still the model that drew it."""
        loop, learner, loss = self._loop, self._learner, None
        training_data: list[Batch] = []
        for t in range(loop.rounds + 1):
            old = t < len(self._done)
            batch = self._scored(
                self._done[t] if old else learner.draw(loop.samples, loop.stream(t, "draw")), t
            )
            scores = batch.scores()
            if t == 0:
                real = self.examples.scores() if self.examples else None
                self.start = self._known or Baseline(
                    learner.start or scores, loop, bool(learner.start), real
                )
                perfect = PerfectLearner(self.start, loop)
            chances, rng = self.start.chosen(scores, t), loop.stream(t, "pick")
            picks = loop.picks if t < loop.rounds else 0  # the last round is not curated
            n_real = rng.binomial(picks, loop.curation.real_share)
            picked = rng.multinomial(picks - n_real, chances)
            if t < loop.rounds:
                self._asked.append(perfect.change(scores, chances, picked, n_real, rng))
                self._of_the_picks.append(
                    self.start.spread(scores, self.start.emphasis[t], chances)
                )
            expected = self.start.measure(scores, chances)[:, MASS_AND_MEAN]
            self.rounds.append(
                Round(t, batch, np.hstack([self.start.measure(scores), expected]), picked, loss)
            )
            yield self.rounds[-1]
            if not loop.accumulate:
                training_data.clear()
            training_data.append(batch.taken(picked))
            if n_real:
                training_data.append(self._real(n_real, t))
            next_is_drawn_already = t + 1 < len(self._done)
            if t < loop.rounds and not next_is_drawn_already:
                loss = learner.fit(joined(training_data), loop.stream(t, "fit"))

    def trajectory(self, picks: Sequence[int] = ()) -> Trajectory:
        """The finished run. `picks` has each round's number of picks, if someone else made them."""
        batches = [each.batch for each in self.rounds]
        distinct = [len(b.items) if b.texts is None else len(set(b.texts)) for b in batches]
        start, drawn = self.start, [batch.scores() for batch in batches]
        samples = np.array([batch.size for batch in batches])
        spreads = [*map(start.spread, drawn[1:], start.emphasis)]
        larger = np.maximum(spreads, self._of_the_picks).reshape(-1, 2)
        held = refilled_basins(start, self._loop)
        for scores, each in zip(drawn, self.rounds if self._loop.accumulate else (), strict=False):
            # Where someone else made the picks, any of the samples may be among them.
            held |= start.basins(scores)[:, each.picked >= bool(self._loop.picks)].any(axis=1)
        if table := self._learner if isinstance(self._learner, TableLearner) else None:
            held |= start.basins(start.scores)[:, table.outside(batches[-1])].any(axis=1)
        return Trajectory(
            start,
            np.array([each.measures for each in self.rounds]),
            samples,
            np.array(picks or [self._loop.picks] * len(batches)),
            np.array(distinct),
            np.reshape(self._asked, start.emphasis.shape),
            larger / np.maximum(samples[1:, None] - 1, 1),
            held,
            () if table else drawn,
        )

    def _scored(self, batch: Batch, t: int) -> Batch:
        rewards = self._score(batch) if batch.rewards is None else batch.rewards
        if not (finite := np.isfinite(rewards).all(axis=0)).all():
            raise NotFinite(t, int(finite.argmin()))
        return replace(batch, rewards=rewards)

    def _real(self, n: int, t: int) -> Batch:
        if drawn := self._learner.draw_real(n, rng := self._loop.stream(t, "real")):
            return drawn
        source = self.examples or self.rounds[0].batch
        p = np.exp((self.start.real or source.scores()).log_p0)
        return source.taken(rng.multinomial(n, p / p.sum()))
