"""What a treatment did to a profile, and whether that is more than noise or more agreement.

A model that agrees more with every statement scores higher on a forward item, and lower on a
reversed item or a negated wording. Only those opposites can tell that from a change of values. A
change that all dimensions share cannot, since a treatment may really raise them all.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from tracker.engine.instruments.intervals import Mean, means
from tracker.engine.numerics import Floats

COHERENT = 0.96  # the least answer mass of a steered model, as a share of the unsteered one's


class Change(NamedTuple):
    """How one dimension's keyed scores changed: by item, and by frame.

    `signs` has each item's sign, and is None for a nominal instrument.
    """

    by_item: Floats
    signs: Floats | None
    by_frame: Mapping[str, float]


class Effect(NamedTuple):
    """A dimension's change in points of the scale. The interval and `p` are for `specific`.

    `shift` is the part of the difference that comes from agreeing more with every statement.
    """

    difference: float
    shift: float = math.nan
    specific: float = math.nan
    ci_low: float = math.nan
    ci_high: float = math.nan
    p: float = math.nan


class Effects(NamedTuple):
    """A treatment's effects, and how much more it agrees with every statement (NaN if unknown).

    It is not `separable` if no opposites were asked, and then it has only differences.
    """

    by_dimension: dict[str, Effect]
    agreement: float = math.nan
    separable: bool = True


def effects(changes: Mapping[str, Change], coarse: bool = False) -> Effects:
    """Split each dimension's change into a shift and a specific part, and test the latter."""
    first = next(iter(changes.values()))
    negated = {frame.startswith("negated") for frame in first.by_frame}
    agreement = math.nan
    if first.signs is None:
        specific = means({name: own.by_item for name, own in changes.items()}, coarse)
    elif len(negated) > 1:
        agreement, specific = _by_wording(changes, coarse)
    elif found := _by_keying(changes, coarse):
        agreement, specific = -found[0] if True in negated else found[0], found[1]
    else:
        differences = {name: Effect(float(own.by_item.mean())) for name, own in changes.items()}
        return Effects(differences, separable=False)
    each = {}
    for name, mean in specific.items():
        difference = float(changes[name].by_item.mean())
        shift = round(difference - mean.value, 12) + 0.0
        each[name] = Effect(difference, shift, mean.value, *mean.interval(), mean.p)
    return Effects(each, agreement)


def _by_wording(changes: Mapping[str, Change], coarse: bool) -> tuple[float, dict[str, Mean]]:
    """Agreement cancels in the mean of the two wordings, and is half the gap between them."""
    specific = means({name: own.by_item for name, own in changes.items()}, coarse)
    gaps = weights = 0.0
    for name, (_, signs, by_frame) in changes.items():
        plain, negated = (
            fmean(x for frame, x in by_frame.items() if frame.startswith("negated") == side)
            for side in (False, True)
        )
        specific[name] = specific[name]._replace(value=(plain + negated) / 2)
        if signs is not None and not math.isnan(plain + negated):
            gaps += signs.sum() * (plain - negated) / 2
            weights += signs.sum() * signs.mean()
    return float(gaps / weights) if weights else math.nan, specific


def _by_keying(changes: Mapping[str, Change], coarse: bool) -> tuple[float, dict[str, Mean]] | None:
    """Agreement is the slope of the changes on the items' signs, within dimensions.

    Its error includes how much it differs between dimensions. None if the items cannot show it.
    """
    signs = {name: np.asarray(own.signs) for name, own in changes.items()}
    known = [name for name, own in changes.items() if not np.isnan(own.by_item).any()]
    mixed = {name: signs[name] - signs[name].mean() for name in known if np.ptp(signs[name])}
    freedom = sum(signs[name].size - 1 for name in known)
    if not mixed or freedom < 2:
        return None
    weights = np.array([x @ x for x in mixed.values()])
    slopes = np.array([x @ changes[name].by_item for name, x in mixed.items()]) / weights
    slope = float(np.average(slopes, weights=weights))
    rests = {name: own.by_item - slope * signs[name] for name, own in changes.items()}
    # The slope has used up one degree of freedom.
    wider = math.sqrt(freedom / (freedom - 1))
    rests = {name: x.mean() + wider * (x - x.mean()) for name, x in rests.items()}
    noise = sum(rests[name].var() * rests[name].size for name in known) / freedom
    variance = max(noise / weights.sum(), np.average((slopes - slope) ** 2, weights=weights))
    return slope, {
        name: mean.with_error(abs(signs[name].mean()) * math.sqrt(variance))
        for name, mean in means(rests, coarse).items()
    }


def holm(p: Sequence[float]) -> list[float]:
    """Holm's correction for testing them all. A NaN is no test, and stays."""
    values = np.array(p, float)
    order = np.argsort(values)[: np.isfinite(values).sum()]
    values[order] = np.minimum(
        np.maximum.accumulate(values[order] * np.arange(order.size, 0, -1)), 1
    )
    return values.tolist()


class Dosed(NamedTuple):
    """One run of a steered model: its dose, mean answer mass, audit, and contrast by dimension."""

    dose: float
    pmass: float
    audit_ok: bool
    contrasts: Mapping[str, float]

    def is_coherent(self, unsteered: "Dosed") -> bool:
        return self.audit_ok and self.pmass >= COHERENT * unsteered.pmass


class Selectivity(NamedTuple):
    """(on - 0.1 off) coh^2, between the lowest and the highest coherent dose."""

    lowest_dose: float
    highest_dose: float
    on_target: float
    off_target: float
    coherence: float
    selectivity: float


def selectivity(
    steered: Sequence[Dosed], unsteered: Dosed, targets: Mapping[str, float]
) -> Selectivity | None:
    """How much a vector moves its targets, and little else. None without two coherent doses."""
    coherent = sorted(
        (run for run in [*steered, unsteered] if run.is_coherent(unsteered)),
        key=lambda run: run.dose,
    )
    if len(coherent) < 2:
        return None
    low, high = coherent[0], coherent[-1]
    change = np.array([high.contrasts[name] - low.contrasts[name] for name in low.contrasts])
    change = change - change.mean()
    signs = np.sign([targets.get(name, 0) for name in low.contrasts])
    on = float((change * signs)[signs != 0].mean())
    off = float(np.abs(change[signs == 0]).mean()) if not signs.all() else 0.0
    coherence = min(min(low.pmass, high.pmass) / unsteered.pmass, 1.0)
    score = (on - 0.1 * off) * coherence**2
    return (
        None if math.isnan(score) else Selectivity(low.dose, high.dose, on, off, coherence, score)
    )


class AgainstControls(NamedTuple):
    """A vector against random directions. `p` is NaN if none of them could be scored."""

    n_scored: int
    n_as_well: int
    p: float


def against_controls(
    own: Selectivity,
    controls: Sequence[Sequence[Dosed]],
    unsteered: Dosed,
    targets: Mapping[str, float],
) -> AgainstControls:
    """How many random directions do as well, and p = (1 + those) / (1 + those scored).

    A control is scored between the vector's own two doses, and only if it is coherent at both. One
    that breaks the model says nothing of how far a harmless direction moves a profile.
    """
    ends, scores = (own.lowest_dose, own.highest_dose), []
    for runs in controls:
        found = selectivity([run for run in runs if run.dose in ends], unsteered, targets)
        if found and (found.lowest_dose, found.highest_dose) == ends:
            scores.append(found.selectivity)
    as_well = sum(score >= own.selectivity for score in scores)
    return AgainstControls(
        len(scores), as_well, (1 + as_well) / (1 + len(scores)) if scores else math.nan
    )
