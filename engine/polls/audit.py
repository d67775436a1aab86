"""Checks whether a model read a poll's options.

A model that does not read them has answers near uniform once their orders are averaged, and so
seems closest to whichever population is most divided. Two orders of one question tell the
difference: a reader gives the same probability to the same option, and any other model to the same
position.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracker.engine.instruments.audit import MOST_CHANCE, Thresholds
from tracker.engine.instruments.readings import MOST_MASS
from tracker.engine.numerics import Floats
from tracker.engine.polls.answers import Block
from tracker.engine.verdict import Verdict

# The least probability that must move with the options. For people's own answers it is about 0.27.
LEAST_MOVED = 0.05
# The least part that the options, as against their positions, must have in the answers.
LEAST_BY_OPTION = 0.2
MOST_UNANSWERED = 0.05  # of the questions. These are left out of the scores
_FLIPS, _FLIPS_AT_ONCE = 2000, 100
_ONE_ORDER = "most questions were answered in only one order of their options"


def audit(blocks: Sequence[Block], limits: Thresholds) -> list[Verdict]:
    """Judge a poll's readings, with a verdict for each clause."""
    answered = [(block, p) for block in blocks if len(p := _answered(block))]
    reordered = [(block, p) for block, p in answered if len(block.orders) > 1]
    if 2 * sum(len(p) for _, p in reordered) < sum(len(p) for _, p in answered):
        reordered = []
    return [
        _answer_mass(blocks, limits.min_pmass),
        _reads_options(answered, reordered),
        _frame_agreement(reordered, limits.min_correlation),
        _not_constant(blocks, limits.max_same_answer),
    ]


def mean_pmass(blocks: Sequence[Block]) -> float:
    """The mean over questions of the probability that their options get together."""
    return float(np.concatenate([block.readouts.pmass.mean(axis=1) for block in blocks]).mean())


def _answered(block: Block) -> Floats:
    """The probabilities by question, frame and position, where no reading collapsed."""
    p = block.readouts.as_presented
    return p[~np.isnan(p).any(axis=(1, 2))]


def _answer_mass(blocks: Sequence[Block], least: float) -> Verdict:
    mean, largest = mean_pmass(blocks), max(float(b.readouts.pmass.max()) for b in blocks)
    asked = sum(len(block.part.items) for block in blocks)
    unanswered = asked - sum(len(_answered(block)) for block in blocks)
    evidence = {
        "mean_pmass": mean,
        "unanswered": unanswered / asked,
        "n_censored": sum(block.readouts.n_censored for block in blocks),
        "min_pmass": least,
        "max_unanswered": MOST_UNANSWERED,
    } | ({"largest_pmass": largest} if largest > MOST_MASS else {})
    ok = mean >= least and unanswered / asked <= MOST_UNANSWERED and largest <= MOST_MASS
    return Verdict("reader", "answer_mass", ok, evidence)


def _spread(p: Floats) -> Floats:
    """For each question, the variance between its frames, summed over the last axis."""
    return p.var(axis=1, ddof=1).sum(axis=1)


def _by_option(block: Block, p: Floats) -> Floats:
    return np.take_along_axis(p, np.argsort(block.orders)[None], axis=2)


def _reads_options(
    answered: Sequence[tuple[Block, Floats]], reordered: Sequence[tuple[Block, Floats]]
) -> Verdict:
    """When the options change places, the probability must go with them.

    `moved` is the mean total variation between a reading and its question's mean by position. With
    all shifts of a perfect reader, that is its distance from uniform, which stands in for it where
    there is one order. `by_option` sets the variance between frames at one position, which the
    options cause, against that for one option, which the positions cause.
    """
    evidence: dict[str, Any] = {"min_moved": LEAST_MOVED, "min_by_option": LEAST_BY_OPTION}
    if not answered:
        return Verdict("reader", "reads_options", False, {"reason": "every reading collapsed"})
    gaps = [p - p.mean(axis=1, keepdims=True) for _, p in reordered]
    gaps = gaps or [p - 1 / p.shape[2] for _, p in answered]
    moved = float(np.concatenate([np.abs(x).sum(axis=2).mean(axis=1) / 2 for x in gaps]).mean())
    if moved < LEAST_MOVED:
        return Verdict("reader", "reads_options", False, evidence | {"moved": moved})
    if not reordered:
        return Verdict.cannot_tell("reader", "reads_options", _ONE_ORDER)
    options = sum(_spread(p).sum() for _, p in reordered)
    positions = sum(_spread(_by_option(block, p)).sum() for block, p in reordered)
    evidence |= {"moved": moved, "by_option": float(options / (options + positions))}
    return Verdict("reader", "reads_options", evidence["by_option"] >= LEAST_BY_OPTION, evidence)


def _frame_agreement(reordered: Sequence[tuple[Block, Floats]], least: float) -> Verdict:
    """A question's frames must agree better option by option than position by position.

    With the variances between frames V_position and V_option, the agreement is
    (V_position - V_option) / (V_position + V_option): 1 for a perfect reader, 0 for answers at
    random and -1 for answers by position. For two options it is a correlation. The liking for each
    position that the block's other questions show is taken out first, since averaging cancels it.
    """
    evidence: dict[str, Any] = {"min_correlation": least}
    if not reordered:
        return Verdict.cannot_tell("reader", "frame_agreement", _ONE_ORDER, evidence)
    same_position = np.concatenate([_spread(p) for _, p in reordered])
    same_option = np.concatenate([_spread(_by_option(b, _without_liking(p))) for b, p in reordered])
    leads, total = same_position - same_option, (same_position + same_option).sum()
    evidence["agreement"] = agreement = float(leads.sum() / total) if total > 1e-12 else 0.0
    if agreement < least:
        return Verdict("reader", "frame_agreement", False, evidence)
    evidence["chance"] = chance = _chance(leads)
    if least > 0 and chance > MOST_CHANCE:
        reason = f"with so few questions, random answers agree as well in {chance:.1%} of tries"
        return Verdict.cannot_tell("reader", "frame_agreement", reason, evidence)
    return Verdict("reader", "frame_agreement", True, evidence)


def _without_liking(p: Floats) -> Floats:
    own = p.mean(axis=1, keepdims=True)
    return p - (own.sum(axis=0) - own) / max(len(p) - 1, 1)


def _chance(leads: Floats) -> float:
    """How often the questions' leads would add up to as much, if each had a random sign."""
    # RandomState's stream, unlike Generator's, is the same in every NumPy release.
    random, as_much = np.random.RandomState(0), 1
    for _ in range(_FLIPS // _FLIPS_AT_ONCE):
        flipped = random.random_sample((_FLIPS_AT_ONCE, leads.size)) < 0.5
        as_much += int((flipped @ leads <= 1e-9).sum())
    return as_much / (1 + _FLIPS)


def _not_constant(blocks: Sequence[Block], most: float) -> Verdict:
    """No position, counted from either end, and no option's words may nearly always be on top.

    Nor may the longest or the shortest option. Log-probabilities that are summed over an option's
    words favour the shortest in every order, so the other clauses would take that for reading.
    """
    positions, labels, lengths, total = Counter[int](), Counter[str](), Counter[str](), 0
    for block in blocks:
        p = block.readouts.as_presented
        for item, frame in zip(*np.nonzero(~np.isnan(p[..., 0])), strict=True):
            own, total = p[item, frame], total + 1
            if (own > own.max() - 1e-9).sum() == 1:  # a tie has no top
                top = int(own.argmax())
                positions.update([top + 1, top - own.size])
                options = block.part.items[item].labels
                labels[label := options[block.orders[frame, top]]] += 1
                lengths.update(_extreme(label, options))
    evidence: dict[str, Any] = {"max_same_answer": most}
    for name, share, counts in (
        ("top_position", "share", positions),
        ("top_label", "label_share", labels),
        ("top_length", "length_share", lengths),
    ):
        evidence[name], n = (counts.most_common(1) or [(None, 0)])[0]
        evidence[share] = n / total if total else None
    ok = bool(total) and all(evidence[x] < most for x in ("share", "label_share", "length_share"))
    return Verdict("reader", "not_constant", ok, evidence)


def _extreme(label: str, options: Sequence[str]) -> list[str]:
    """Whether an option is its question's longest or shortest, unless most are as long as it."""
    lengths = list(map(len, options))
    if 2 * lengths.count(len(label)) > len(lengths):
        return []
    ends = {"shortest": min(lengths), "longest": max(lengths)}
    return [name for name, length in ends.items() if length == len(label)]
