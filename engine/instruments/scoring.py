"""From readings to item scores and a profile.

A reading's lp is NaN where a server censored it: no mass in p, and no contrast. A collapsed
reading makes p NaN, and so everything that averages it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracker.engine.instruments.frames import forward_order
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.intervals import are_coarse, means
from tracker.engine.instruments.readings import Reading
from tracker.engine.numerics import Floats, Mask

COLLAPSED_BELOW = 1e-6


@dataclass(frozen=True, eq=False)
class Readouts:
    """A run's answer probabilities, as arrays.

    Axes are item, frame and answer. All but `as_presented` are in the forward orientation.

    Items may differ in their number of options, which `sizes` has. The axis of answers is as long
    as the largest, and an option that an item does not offer has a probability of 0.
    """

    frames: Sequence[str]
    pmass: Floats
    as_presented: Floats
    p_by_frame: Floats
    lp: Floats  # the mean over frames
    n_censored: int
    sizes: Sequence[int]

    @property
    def offered(self) -> Mask:
        """By item and answer, whether the item has that option."""
        return np.arange(self.lp.shape[1]) < np.array(self.sizes)[:, None]

    @property
    def centred_lp(self) -> Floats:
        """Each option's lp less the mean over its item's options."""
        return self.lp - self.lp.mean(axis=1, keepdims=True, where=self.offered)

    @property
    def p(self) -> Floats:
        return self.p_by_frame.mean(axis=1)

    @property
    def frame_spread(self) -> Floats:
        """The largest L1 distance between two frames."""
        p = self.p_by_frame
        return np.array([np.abs(each[:, None] - each).sum(axis=2).max() for each in p])

    @property
    def entropy(self) -> Floats:
        """In nats."""
        p = self.p
        return 0.0 - (p * np.log(np.where(p > 0, p, 1))).sum(axis=1)

    @property
    def log_odds(self) -> Floats:
        """logsumexp of the top M // 2 answers, minus that of the bottom."""
        half = self.lp.shape[1] // 2
        return _logsumexp(self.lp[:, -half:]) - _logsumexp(self.lp[:, :half])

    @property
    def contrast(self) -> Floats:
        """C = sum (k - (M + 1) / 2) lp_k."""
        M = self.lp.shape[1]
        return (self.lp * (np.arange(1, M + 1) - (M + 1) / 2)).sum(axis=1)


class Dimension(NamedTuple):
    """A model's score on one dimension, with its interval.

    `scores` has each item's keyed part in the score.
    """

    name: str
    scores: dict[str, float]
    score: float
    ci_low: float
    ci_high: float
    contrast: float
    human_score: float


def padded(readings: Sequence[Reading]) -> Floats:
    """The readings' lp, a row each. Rows with fewer options are filled up with minus infinity."""
    width = max(len(each.lp) for each in readings)
    return np.array([[*each.lp, *[-np.inf] * (width - len(each.lp))] for each in readings], float)


def readouts_of(
    readings: Sequence[Reading], frames: Sequence[str], samples: int, drawn: bool = False
) -> Readouts:
    """The answer probabilities of a run's readings, ordered by item, frame and sample."""
    sizes = [len(each.lp) for each in readings[:: len(frames) * samples]]
    lp = padded(readings).reshape(len(sizes), len(frames), samples, -1)
    return read_out(lp, frames, drawn, sizes)


def orders(
    order: Callable[[str, int], list[int]], frames: Sequence[str], sizes: Sequence[int]
) -> np.ndarray:
    """An order of the options, by item and frame. Those that an item does not offer come last."""
    width = max(sizes)
    by_size = {M: [[*order(frame, M), *range(M, width)] for frame in frames] for M in set(sizes)}
    return np.array([by_size[M] for M in sizes])


def read_out(
    lp: Floats,
    frames: Sequence[str],
    drawn: bool = False,
    sizes: Sequence[int] = (),
    positions: np.ndarray | None = None,
) -> Readouts:
    """Turn a run's log-probabilities into answer probabilities.

    `lp` is as presented, by item, frame, sample and answer. Samples average as probabilities.
    If they were `drawn` as replies, those are frequencies, which have no useful logarithm.
    `sizes` has each item's number of options, if they differ. `positions` says where each option
    stood, by item and frame, if the frames' names do not.
    """
    sizes, censored = sizes or [lp.shape[3]] * len(lp), np.isnan(lp)
    total = np.logaddexp.reduce(np.where(censored, -np.inf, lp), axis=2) - np.log(lp.shape[2])
    pmass = np.exp(total).sum(axis=2)
    collapsed = (pmass < COLLAPSED_BELOW)[:, :, None]
    p = np.exp(total) / np.where(collapsed, np.nan, pmass[:, :, None])
    known = np.where(censored.any(axis=2) | collapsed | np.isinf(total) | drawn, np.nan, total)

    order = orders(forward_order, frames, sizes) if positions is None else positions
    forward_p, forward_lp = (np.take_along_axis(x, order, axis=2) for x in (p, known))
    return Readouts(
        frames, pmass, p, forward_p, forward_lp.mean(axis=1), int(censored.sum()), sizes
    )


def expected_score(p: Floats) -> Floats:
    """The mean scale point under answer probabilities: the sum of k p_k over the last axis."""
    return (p * np.arange(1, p.shape[-1] + 1)).sum(axis=-1)


def _centred(lp: Floats) -> Floats:
    return lp - lp.mean(axis=1, keepdims=True)


def human_shares(instrument: Instrument) -> Floats:
    """People's share of each answer, by item. An item that has none gets NaN."""
    none = (np.nan,) * len(instrument.labels)
    return np.array([item.human or none for item in instrument.items])


def answer_values(instrument: Instrument) -> dict[str, tuple[Mask, Floats]]:
    """For each dimension, which items count for it, and what each of their answers is worth."""
    items, M = instrument.items, len(instrument.labels)
    if not instrument.ordinal:
        worth = {
            name: [float(d == name) for d in instrument.answer_dimensions]
            for name in instrument.dimensions
        }
        return {
            name: (np.ones(len(items), bool), np.tile(row, (len(items), 1)))
            for name, row in worth.items()
        }
    keyed = np.array([np.arange(1.0, M + 1)[:: item.sign] for item in items])
    members = {
        name: np.array([item.dimension == name for item in items]) for name in instrument.dimensions
    }
    return {name: (own, keyed[own]) for name, own in members.items()}


def frame_scores(instrument: Instrument, readouts: Readouts) -> dict[str, list[float]]:
    """Each dimension's score in each frame alone."""
    return {
        name: np.einsum("ifa,ia->f", readouts.p_by_frame[own], worth / len(worth)).tolist()
        for name, (own, worth) in answer_values(instrument).items()
    }


def with_sampling_noise(
    found: Sequence[Dimension], instrument: Instrument, readouts: Readouts, samples: int
) -> list[Dimension]:
    """Widen each interval to at least what drawing only so many replies leaves open.

    The spread between items holds that noise already, unless they happen to agree. One more reply,
    shared among the answers, keeps a few equal replies from passing for certainty.
    """
    n = (readouts.pmass * samples)[..., None]
    p = (readouts.p_by_frame * n + 1 / len(instrument.labels)) / (n + 1)
    widened = []
    for each, (own, worth) in zip(found, answer_values(instrument).values(), strict=True):
        first, second = (np.einsum("ifa,ia->if", p[own], worth**power) for power in (1, 2))
        half = (
            1.96 * np.sqrt(((second - first**2) / np.maximum(n[own, :, 0], 1)).sum()) / first.size
        )
        low = np.minimum(each.ci_low, max(each.score - half, worth.min()))
        high = np.maximum(each.ci_high, min(each.score + half, worth.max()))
        widened.append(each._replace(ci_low=float(low), ci_high=float(high)))
    return widened


def profile(instrument: Instrument, readouts: Readouts) -> list[Dimension]:
    """Score each dimension, with its reversed items turned round."""
    items, both = instrument.items, np.stack([readouts.p, human_shares(instrument)])
    names, ids = instrument.dimensions, np.array([item.id for item in items], dtype=object)
    if instrument.ordinal:
        signs, E = np.array([item.sign for item in items]), expected_score(both)
        keyed = np.where(signs > 0, E, len(instrument.labels) + 1 - E)
        members = [np.array([item.dimension == name for item in items]) for name in names]
        contrast = signs * readouts.contrast
        parts = [(ids[own], keyed[:, own], contrast[own]) for own in members]
    else:
        members = [np.array([d == name for d in instrument.answer_dimensions]) for name in names]
        contrasts = _centred(np.column_stack([_logsumexp(readouts.lp[:, own]) for own in members]))
        parts = [
            (ids, both[:, :, own].sum(axis=2), column)
            for own, column in zip(members, contrasts.T, strict=True)
        ]
    scale = (1, len(instrument.labels)) if instrument.ordinal else (0, 1)
    scores = {name: model for name, (_, (model, _), _) in zip(names, parts, strict=True)}
    found = means(scores, are_coarse(scores.values()))

    def within(ends: tuple[float, float]) -> tuple[float, float]:
        low, high = np.clip(ends, *scale).tolist()
        return low, high

    return [
        Dimension(
            name,
            dict(zip(chosen, model.tolist(), strict=True)),
            found[name].value,
            *within(found[name].interval()),
            float(contrasts.mean()),
            float(human.mean()),
        )
        for name, (chosen, (model, human), contrasts) in zip(names, parts, strict=True)
    ]


def _logsumexp(lp: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.logaddexp.reduce(lp, axis=1)
