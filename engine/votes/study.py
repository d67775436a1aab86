"""A whole study of votes: rewards, held-out gains with intervals, gaps, the audit and the items."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from tracker.engine.numerics import Floats, Ints
from tracker.engine.verdict import Verdict
from tracker.engine.votes import audit
from tracker.engine.votes.curation import Rule
from tracker.engine.votes.design import Design, Panel
from tracker.engine.votes.division import Divisions
from tracker.engine.votes.held_out import Scorer
from tracker.engine.votes.inference import Estimate, p_values, step_down
from tracker.engine.votes.pairs import PairModel
from tracker.engine.votes.params import FOLDS, LEVEL, Method, Votes
from tracker.engine.votes.ratings import RatingModel

MOST_ITEMS = 10  # that a study lists as taking over, and as dividing
_ROUNDING = 1e-12  # a smaller gain, in standard deviations of the votes, is 0


class Gap(NamedTuple):
    """Group a's gain less group b's at the last step.

    `p_value` is corrected for the number of gaps, and decides whether the gap is `found`. The
    interval is for this gap alone.
    """

    a: int
    b: int
    gap: float
    ci_low: float
    ci_high: float
    p_value: float

    @property
    def found(self) -> bool:
        return self.p_value <= LEVEL


class DividingItem(NamedTuple):
    """An item that group `higher` likes more than group `lower` does, with their mean votes.

    For pairs these are the shares of its comparisons that it won. `p_value` is corrected for the
    number of items and groups.
    """

    item: int
    higher: int
    lower: int
    higher_mean: float
    lower_mean: float
    p_value: float


@dataclass(frozen=True, eq=False)
class VoteStudy:
    """What the votes show. Groups and items have the caller's numbers.

    `gains` are held out, by step from 0 and group, and so is `divergence`, the KL from the start by
    step. `rewards` (by group and item, before the temperature) and the last step's `masses` (adding
    up to 1) are fitted on all raters. `leading` has the items whose mass grew most; it is empty
    unless the rewards predict held-out votes.
    """

    temperature: float
    gains: Estimate
    ci_low: Floats
    ci_high: Floats
    divergence: Floats
    gaps: list[Gap]
    audit: list[Verdict]
    rewards: Floats
    masses: Floats
    leading: Ints
    dividing: list[DividingItem]
    n_dividing: int


def rounds_of_work(votes: Votes, method: Method) -> int:
    """The total of what `analyse` reports to `advance`."""
    return 2 + min(method.blocks, votes.group.size) + method.shuffles * (votes.n_groups > 1)


def fit_rewards(votes: Votes) -> Floats:
    """The rewards from all raters by group and item, in the votes' units or in logits."""
    design = Design(votes, Method(steps=0))
    return _in_callers_terms(design, _fit_on_all(design, model_for(design)))


def analyse(
    votes: Votes, rule: Rule, method: Method, advance: Callable[[int], None] = lambda done: None
) -> VoteStudy:
    """Study the votes under a rule of curation, such as `curation.own(shares)`."""
    design = Design(votes, method)
    runner = _Runner(design, rule, method)
    whole = runner.course(design.panel)
    advance(1)
    replicates = []
    for panel in design.without_each_block():
        replicates.append(runner.course(panel))
        advance(1)
    estimate, errors, forecast = map(Estimate, whole, map(np.stack, zip(*replicates, strict=True)))
    predicts = audit.rewards_predict(design, errors)
    gaps, dividing, n_dividing = _against_shuffles(runner, estimate, forecast, advance)

    rewards = _fit_on_all(design, runner.model)
    last = runner.last_masses(rewards[None])[0] * design.sizes
    lift = last[np.argsort(design.items)]
    leading = design.items[np.argsort(-last.round(9), kind="stable")[:MOST_ITEMS]]
    limit = 0.5 if design.is_pairs else np.inf
    low, high = np.clip(estimate.interval(), -limit, limit)
    advance(1)
    return VoteStudy(
        runner.temperature,
        estimate._replace(value=estimate.value.clip(-limit, limit)),
        low,
        high,
        runner.divergence,
        gaps,
        [audit.enough_raters(design), predicts],
        _in_callers_terms(design, rewards),
        lift / lift.size,
        leading[(lift[leading] > 1 + 1e-9) & predicts.ok],
        dividing,
        n_dividing,
    )


def model_for(design: Design) -> RatingModel | PairModel:
    return (PairModel if design.is_pairs else RatingModel)(design)


def _fit_on_all(design: Design, model: RatingModel | PairModel) -> Floats:
    model.train_on(np.ones((design.raters.size, FOLDS)))
    return model.fit(design.panel.group)[0][0].copy()


def _in_callers_terms(design: Design, rewards: Floats) -> Floats:
    return design.centre + design.unit * rewards[:, np.argsort(design.items)]


class _Runner:
    """Fits, curates and scores one panel of raters at a time."""

    def __init__(self, design: Design, rule: Rule, method: Method) -> None:
        self.design, self.method, self._rule = design, method, rule
        self.temperature = method.temperature or design.unit
        self.model = model_for(design)
        self.divergence = np.zeros(method.steps + 1)
        self._logits = np.empty((FOLDS, design.n_groups, design.items.size))

    def walk(self, rewards: Floats) -> Iterator[Floats]:
        logits = self._logits[: len(rewards)]
        np.multiply(rewards, self.design.unit / self.temperature, out=logits)
        return islice(self._rule(logits, self.design.bounds), self.method.steps)

    def last_masses(self, rewards: Floats) -> Floats:
        if not self.method.steps:
            return np.tile(1 / self.design.sizes, (len(rewards), 1))
        return next(islice(self.walk(rewards), self.method.steps - 1, None))

    def course(self, panel: Panel) -> tuple[Floats, Floats, Floats]:
        """The gains by step and group, the squared errors, and a forecast of the last gains.

        The whole panel must come first. Its predictions make every panel's forecast, which
        therefore varies with the curation alone. Its KL from the start is kept in `divergence`.
        """
        design, is_whole = self.design, panel is self.design.panel
        self.model.train_on(panel.training())
        rewards, predicted = self.model.fit(panel.group)
        if is_whole:
            self._predicted = predicted.mean(axis=0)
        scorer = Scorer(design, panel, predicted)
        gains = np.zeros((self.method.steps + 1, design.n_groups))
        forecast = np.zeros(design.n_groups)
        for t, masses in enumerate(self.walk(rewards), 1):
            gains[t] = scorer.gains(masses)[0]
            if is_whole:
                lift = masses * design.sizes
                self.divergence[t] = max((lift * np.log(np.maximum(lift, 1e-300))).mean(), 0.0)
            if t == self.method.steps:
                forecast = (self._predicted * (masses.mean(axis=0) * design.sizes - 1)).mean(axis=1)
        gains[np.abs(gains) < _ROUNDING] = 0.0
        return gains * design.unit, scorer.squared_errors(), forecast

    def standardised_gaps(self, panel: Panel, a: Ints, b: Ints, more: Floats) -> Floats:
        """The last step's gaps over their standard errors: the held-out variance, and `more`.

        That keeps the shuffle test fair where groups share a taste and one is merely noisier.
        """
        rewards, predicted = self.model.fit(panel.group)
        gains, variance = Scorer(self.design, panel, predicted).gains(self.last_masses(rewards))
        gaps = gains[a] - gains[b]
        error = np.sqrt(variance[a] + variance[b] + more + _ROUNDING)
        return gaps * (np.abs(gaps) > _ROUNDING) / error


def _against_shuffles(
    runner: _Runner, gains: Estimate, forecast: Estimate, advance: Callable[[int], None]
) -> tuple[list[Gap], list[DividingItem], int]:
    """Test the gaps and the items. Each shuffle repeats the fit and the curation.

    Where tastes differ, the luck of the fit alone can favour one group. Shuffled groups share a
    taste and never show that, so the real gaps' variance also has that of their `forecast`.
    """
    design, n_groups = runner.design, runner.design.n_groups
    if n_groups == 1:
        return [], [], 0
    runner.model.train_on(design.panel.training())
    a, b = np.triu_indices(n_groups, 1)
    shuffled = np.zeros((runner.method.shuffles, a.size))
    divisions, largest = Divisions(design), np.zeros(runner.method.shuffles)
    for n, panel in enumerate(design.shuffled(runner.method.shuffles)):
        shuffled[n] = runner.standardised_gaps(panel, a, b, np.zeros(a.size))
        largest[n] = divisions.under(panel.group)[0].max()
        advance(1)
    luck = Estimate(*(x[..., a] - x[..., b] for x in forecast)).standard_error()[0] ** 2
    p = step_down(runner.standardised_gaps(design.panel, a, b, luck), shuffled)
    gap = Estimate(*(x[..., -1, a] - x[..., -1, b] for x in gains))
    columns = (column.tolist() for column in (a, b, gap.value, *gap.interval(), p))
    return [*map(Gap, *columns)], *_dividing(design, divisions, largest)


def _dividing(
    design: Design, divisions: Divisions, largest: Floats
) -> tuple[list[DividingItem], int]:
    """The items that divide most clearly, and how many beat the shuffles' most divided item."""
    first, _, rater, score, _ = design.means
    sizes, groups = divisions.under(design.panel.group)
    p = p_values(sizes, largest)
    centre = 0.5 if design.is_pairs else design.centre
    found = []
    for i in np.argsort(-sizes.round(9), kind="stable")[:MOST_ITEMS]:
        if p[i] <= LEVEL:
            own = slice(first[i], first[i + 1])
            higher, lower = divmod(int(groups[i]), design.n_groups)
            high, low = (
                centre + design.unit * float(score[own][design.panel.group[rater[own]] == g].mean())
                for g in (higher, lower)
            )
            found.append(DividingItem(int(design.items[i]), higher, lower, high, low, float(p[i])))
    return found, int((p <= LEVEL).sum())
