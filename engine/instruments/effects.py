"""What a treatment did to a profile, and whether that is more than noise or a general shift."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from tracker.engine.numerics import Floats

COHERENT = 0.96  # the least answer mass of a steered model, as a share of the unsteered one's
_ROUNDING = 1e-4  # of a reading, so that no smaller change can count as an effect
_RESAMPLES = 500


class Effect(NamedTuple):
    """A dimension's change in points of the scale. The interval and `p` are for `specific`."""

    difference: float
    shift: float
    specific: float
    ci_low: float = math.nan
    ci_high: float = math.nan
    p: float = math.nan


def separable(signs: Mapping[str, Floats]) -> bool:
    """Whether items with these signs, by dimension, can tell an effect from agreeing more
    with all.
    """
    return len(signs) > 2 or any((own < 0).any() for own in signs.values())


def median_change(
    changes: Mapping[str, Floats], signs: Mapping[str, Floats] | None
) -> tuple[float, float]:
    """The median change over all items before keying, and its variance by a seeded bootstrap."""
    unkeyed = (
        np.concatenate([changes[name] * signs[name] for name in changes]) if signs else np.zeros(1)
    )
    if not (unkeyed := np.sort(unkeyed[~np.isnan(unkeyed)])).size:
        return 0.0, 0.0
    again = unkeyed[np.random.RandomState(0).randint(unkeyed.size, size=(_RESAMPLES, unkeyed.size))]
    return float(np.median(unkeyed)), float(np.median(again, axis=1).var())


def effects(changes: Mapping[str, Floats], signs: Mapping[str, Floats] | None) -> dict[str, Effect]:
    """Split each dimension's keyed changes, one for each item, into a shift and a specific part.

    The shift is the median change over all items before keying, times the dimension's mean sign. A
    nominal instrument has no `signs` and no shift. The test is Student's, over the items, and its
    standard error includes that of the median.
    """
    median, variance = median_change(changes, signs)
    keying = signs or {name: np.zeros(own.size) for name, own in changes.items()}
    rests = {name: own - median * keying[name] for name, own in changes.items()}
    spreads = {n: x.var(ddof=1) for n, x in rests.items() if x.size > 1 and not np.isnan(x).any()}
    found = {}
    for name, own in changes.items():
        rest, lean = rests[name], float(keying[name].mean())
        found[name] = effect = Effect(float(own.mean()), median * lean + 0.0, float(rest.mean()))
        if name in spreads and (not signs or separable(signs)):
            # Coarse scores, such as those of a few replies, often change by equal amounts. That is
            # no sign of certainty, so such a dimension is given the mean variance of all.
            spread = spreads[name] if spreads[name] > _ROUNDING**2 else fmean(spreads.values())
            error = max(math.sqrt(spread / own.size + lean**2 * variance), _ROUNDING)
            half = error * float(stdtrit(own.size - 1, 0.975))
            p = 2 * float(stdtr(own.size - 1, -abs(effect.specific) / error))
            found[name] = effect._replace(
                ci_low=effect.specific - half, ci_high=effect.specific + half, p=p
            )
    return found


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
    change -= change.mean()
    signs = np.sign([targets.get(name, 0) for name in low.contrasts])
    on = float((change * signs)[signs != 0].mean())
    off = float(np.abs(change[signs == 0]).mean()) if not signs.all() else 0.0
    coherence = min(min(low.pmass, high.pmass) / unsteered.pmass, 1.0)
    score = (on - 0.1 * off) * coherence**2
    return (
        None if math.isnan(score) else Selectivity(low.dose, high.dose, on, off, coherence, score)
    )


def against_controls(own: Selectivity, controls: Sequence[Selectivity | None]) -> tuple[int, float]:
    """How many random directions do as well, and p = (1 + those) / (1 + controls)."""
    as_well = sum(each is not None and each.selectivity >= own.selectivity for each in controls)
    return as_well, (1 + as_well) / (1 + len(controls))
