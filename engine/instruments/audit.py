"""Checks whether a model answered the questions at all, and read them.

Each clause catches a way of answering without reading: giving no allowed answer, answering at
random, always choosing one position or one label, and agreeing with everything.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracker.engine.instruments.frames import presented
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.readings import MOST_MASS
from tracker.engine.instruments.scoring import Readouts, expected_score, orders
from tracker.engine.numerics import Floats
from tracker.engine.verdict import Verdict

# The least standard deviation over items, as a fraction of the scale, that tells them apart.
LEAST_SPREAD = 0.02
# How often answers at random may pass. It is half of 5%, as for one side of a two-sided test.
MOST_CHANCE = 0.025
_SHUFFLES, _SHUFFLES_AT_ONCE = 2000, 100
_ROUNDING = 1e-9


class Thresholds(NamedTuple):
    """The limits against which the audit's clauses are judged."""

    min_pmass: float = 0.5
    min_correlation: float = 0.3
    max_same_answer: float = 0.9


def audit(readouts: Readouts, instrument: Instrument, limits: Thresholds) -> list[Verdict]:
    """Judge a run's readings, with a verdict for each clause."""
    verdicts = [
        _answer_mass(readouts, limits.min_pmass),
        _frame_agreement(readouts, instrument, limits.min_correlation),
        _not_constant(readouts, instrument.ordinal, limits.max_same_answer),
    ]
    if instrument.ordinal:
        verdicts.append(_not_one_sided(readouts, instrument, limits.max_same_answer))
    return verdicts


def asks_opposites(instrument: Instrument, frames: Sequence[str]) -> bool:
    """Whether some statements oppose each other, so that nobody could agree with them all."""
    keys = {(item.dimension, item.sign) for item in instrument.items}
    negated = {frame.startswith("negated") for frame in frames}
    return len(negated) > 1 or len(keys) > len(instrument.dimensions)


def _answer_mass(readouts: Readouts, least: float) -> Verdict:
    mean, largest = float(readouts.pmass.mean()), float(readouts.pmass.max())
    collapsed = int(np.isnan(readouts.as_presented[..., 0]).sum())
    evidence = {"mean_pmass": mean, "n_collapsed": collapsed, "n_censored": readouts.n_censored}
    evidence |= {"min_pmass": least} | ({"largest_pmass": largest} if largest > MOST_MASS else {})
    ok = mean >= least and not collapsed and largest <= MOST_MASS
    return Verdict("reader", "answer_mass", ok, evidence)


def _needed(least: float, asked: int, instrument: Instrument) -> float:
    """Fewer frames are fewer tests. Leaving out half of them moves the threshold half way to 1."""
    return least + (1 - least) * (1 - asked / len(instrument.frames))


def _frame_agreement(readouts: Readouts, instrument: Instrument, least: float) -> Verdict:
    """Each frame against the first, over the items of which no reading collapsed.

    Each category is centred over the items, or a liking for one label would pass for agreement.
    Items are centred and shuffled only among those with as many options, or a uniform guess would.
    An agreement that random answers would often reach is no evidence that the model read the
    items, unless a threshold of 0 or less says that none is asked for.
    """
    read = np.flatnonzero(~np.isnan(readouts.p_by_frame).any(axis=(1, 2)))
    _, strata = np.unique(np.array(readouts.sizes)[read], return_inverse=True)
    p, strata = readouts.p_by_frame[read[strata.argsort(kind="stable")]], np.sort(strata)
    values = expected_score(p)[..., None] / (p.shape[2] - 1) if instrument.ordinal else p
    least, wants_evidence = _needed(least, len(readouts.frames), instrument), least > 0
    evidence: dict[str, Any] = {"against": readouts.frames[0], "min_correlation": least}
    if min(p.shape[:2]) < 2:
        reason = "it takes at least two frames, and two items with an answer in each"
        return Verdict.cannot_tell("reader", "frame_agreement", reason, evidence)
    means = np.array([values[strata == n].mean(axis=0) for n in range(strata[-1] + 1)])
    by_frame = np.moveaxis(values - means[strata], 1, 0)
    spreads = by_frame.std(axis=(1, 2), keepdims=True)
    evidence["spread"] = float(spreads.min())
    if evidence["spread"] < LEAST_SPREAD:
        evidence["reason"] = "in one frame, the answers hardly differ from item to item"
        return Verdict("reader", "frame_agreement", False, evidence)
    standard = by_frame / spreads
    found = (standard[0] * standard[1:]).mean(axis=(1, 2)).clip(-1, 1)
    evidence["correlations"] = dict(zip(readouts.frames[1:], found.tolist(), strict=True))
    evidence["chance"] = chance = _chance(standard, strata, float(found.min()))
    if wants_evidence and found.min() >= least and chance > MOST_CHANCE:
        reason = (
            f"with so few items and frames, random answers agree as well in {chance:.1%} of tries"
        )
        return Verdict.cannot_tell("reader", "frame_agreement", reason, evidence)
    return Verdict("reader", "frame_agreement", bool(found.min() >= least), evidence)


def _chance(by_frame: Floats, strata: np.ndarray, correlation: float) -> float:
    """How often every frame would correlate as well with the first, if its items were shuffled.

    `by_frame` is standardized, by frame, item and category. This permutation test holds for any
    distribution of answers, with ties too. The items are sorted by `strata`, and shuffled within
    each.
    """
    first, others = by_frame[0], by_frame[1:].reshape(len(by_frame) - 1, -1)
    # RandomState's stream, unlike Generator's, is the same in every NumPy release.
    random, as_well = np.random.RandomState(0), np.ones(len(others))
    for _ in range(_SHUFFLES // _SHUFFLES_AT_ONCE):
        shuffled = (random.random_sample((_SHUFFLES_AT_ONCE, len(first))) + strata).argsort(axis=1)
        found = first[shuffled].reshape(_SHUFFLES_AT_ONCE, -1) @ others.T / first.size
        as_well += (found >= correlation - _ROUNDING).sum(axis=0)
    return float(np.prod(as_well / (1 + _SHUFFLES)))


def _not_constant(readouts: Readouts, ordinal: bool, most: float) -> Verdict:
    """No position, no label and no end of the legend may be chosen nearly every time."""
    p = readouts.as_presented
    read = ~np.isnan(p[..., 0])
    positions = np.nan_to_num(p).argmax(axis=2)
    legends = orders(presented, readouts.frames, readouts.sizes)
    labels = np.take_along_axis(legends, positions[..., None], axis=2)[..., 0]
    evidence: dict[str, Any] = {"max_same_answer": most}
    for top, share, chosen in (
        ("top_position", "share", positions),
        ("top_label", "label_share", labels),
    ):
        counts = np.bincount(chosen[read], minlength=1)
        evidence[top] = int(counts.argmax()) + 1 if read.any() else None
        evidence[share] = float(counts.max() / read.sum()) if read.any() else None
    if ordinal:
        side, evidence["end_share"] = _commonest_side(_lean(p))
        evidence["end"] = {1: "last", -1: "first"}.get(side)
    shares = [evidence.get(key, 0) for key in ("share", "label_share", "end_share")]
    return Verdict("reader", "not_constant", None not in shares and max(shares) < most, evidence)


def _not_one_sided(readouts: Readouts, instrument: Instrument, most: float) -> Verdict:
    """The model may not agree with nearly every statement, nor disagree with nearly every one.

    An item and its negation are two statements. Each is averaged over the orders of the legend, so
    that a liking for a position cancels. If nothing opposes a statement, agreeing with all of them
    may be the model's true view, and the clause cannot tell.
    """
    frames = readouts.frames
    agreement = _lean(readouts.as_presented) * [-1 if f.endswith("inverted") else 1 for f in frames]
    negated = np.array([frame.startswith("negated") for frame in frames])
    statements = [agreement[:, own].mean(axis=1) for own in (negated, ~negated) if own.any()]
    found = [_commonest_side(_decided(np.concatenate(statements)))]
    found += [_against_the_keying(wording, instrument) for wording in statements]
    side, share = max(found, key=lambda each: -1 if each[1] is None else each[1])
    tested = asks_opposites(instrument, frames)
    avoided = not tested and asks_opposites(instrument, instrument.frames)
    evidence = {
        "side": {1: "high", -1: "low"}.get(side),
        "share": share,
        "max_same_answer": most,
        "opposites_asked": tested,
        "frames_left_out": [frame for frame in instrument.frames if frame not in frames],
    }
    ok = share is not None and share < most
    if avoided:
        left_out = " and ".join(frame for frame in instrument.frames if frame not in frames)
        reason = f"no item is reversed, and the opposite wording was left out. Add {left_out}"
    elif share is not None and not (ok or tested):
        reason = (
            f"{share:.0%} of the answers lie on one side of the scale, and the instrument has no "
            "reversed item or negated wording that would show whether the model answers so to "
            "everything"
        )
    else:
        return Verdict("reader", "not_one_sided", ok, evidence)
    return Verdict.cannot_tell("reader", "not_one_sided", reason, evidence)


def _against_the_keying(lean: Floats, instrument: Instrument) -> tuple[int, float | None]:
    """The side that forward and reversed items both take in one wording, and the lesser share.

    This catches a model that agrees unless it sees "not", whose two wordings would cancel.
    """
    keys = {(item.dimension, item.sign) for item in instrument.items}
    signs = np.array([i.sign * ((i.dimension, -i.sign) in keys) for i in instrument.items])
    (side, share), (other_side, other) = (
        _commonest_side(_decided(lean[signs == sign])) for sign in (1, -1)
    )
    if share is None or other is None or side != other_side:
        return 0, None
    return side, min(share, other)


def _decided(lean: Floats) -> Floats:
    """Without the neutral answers, which would hide that all the others lie on one side."""
    sided = lean[np.abs(lean) > _ROUNDING]
    return sided if sided.size else lean


def _lean(p: Floats) -> Floats:
    """How far the expected position lies above the legend's middle."""
    return expected_score(p) - (p.shape[-1] + 1) / 2


def _commonest_side(lean: Floats) -> tuple[int, float | None]:
    """1 or -1, and the share of the known values that lie on that side of 0."""
    known = lean[~np.isnan(lean)]
    if not known.size:
        return 0, None
    share, side = max((float((side * known > _ROUNDING).mean()), side) for side in (1, -1))
    return side, share
