"""How well a model's answer probabilities match people's answer shares."""

from typing import NamedTuple

import numpy as np

from tracker.engine.instruments.scoring import expected_score
from tracker.engine.numerics import Floats

TEMPERATURES = (0.05, 100.0)
FOLDS = 5


class Calibration(NamedTuple):
    """How near a model's answer probabilities lie to people's shares.

    `reason` says why a figure is missing or cannot be trusted.
    """

    n_items: int
    soft_nll: float | None = None
    temperature: float | None = None
    soft_nll_held_out: float | None = None
    mean_abs_error: float | None = None
    top1: float | None = None
    informedness: float | None = None
    reason: str | None = None


def calibrate(p: Floats, human: Floats, ordinal: bool) -> Calibration | None:
    """Compare a model with people on the items that have human shares; None if there are none."""
    labelled = ~np.isnan(human[:, 0])
    p, h = p[labelled], human[labelled]
    if not len(h):
        return None
    found = Calibration(len(h))
    if np.isnan(p).any():
        return found._replace(reason="a reading collapsed")
    if ordinal:
        error = np.abs(expected_score(p) - expected_score(h)).mean()
        found = found._replace(mean_abs_error=float(error))
    else:
        ours, theirs = p.argmax(axis=1), h.argmax(axis=1)
        found = found._replace(top1=float((ours == theirs).mean()))
        if len(classes := np.unique(theirs)) > 1:
            rates = [
                (ours == c)[theirs == c].mean() - (ours == c)[theirs != c].mean() for c in classes
            ]
            found = found._replace(informedness=float(np.mean(rates)))
        else:
            found = found._replace(reason="informedness needs two different human top answers")
    if ((p == 0) & (h > 0)).any():
        return found._replace(reason="the NLL is infinite: an answer that people gave is censored")

    with np.errstate(divide="ignore"):
        log_p = np.log(p)
    found = found._replace(soft_nll=float(_nll(log_p, h, 1).mean()), temperature=_fit(log_p, h))
    if found.temperature in TEMPERATURES:
        found = found._replace(reason="the temperature is at an end of its range, and is no fit")
    if len(h) < 2:
        return found._replace(reason="one item leaves none to hold out")
    fold = np.arange(len(h)) % FOLDS
    held_out = [
        _nll(log_p[fold == k], h[fold == k], _fit(log_p[fold != k], h[fold != k]))
        for k in np.unique(fold)
    ]
    return found._replace(soft_nll_held_out=float(np.concatenate(held_out).mean()))


def _tempered(log_p: Floats, T: float) -> Floats:
    """log of p^(1/T), renormalised."""
    return log_p / T - np.logaddexp.reduce(log_p / T, axis=1, keepdims=True)


def _nll(log_p: Floats, h: Floats, T: float) -> Floats:
    """-sum h log p, for each item."""
    return -(h * np.where(h > 0, _tempered(log_p, T), 0)).sum(axis=1)


def _fit(log_p: Floats, h: Floats) -> float:
    """The NLL is convex in 1 / T, with the slope sum (p_T - h) log p."""
    from scipy.optimize import brentq

    finite = np.where(np.isinf(log_p), 0, log_p)

    def slope(T: float) -> float:
        return float(((np.exp(_tempered(log_p, T)) - h) * finite).sum())

    cold, hot = TEMPERATURES
    if abs(slope(1)) < 1e-12:  # as for a uniform p, which no temperature changes
        return 1.0
    return cold if slope(cold) <= 0 else hot if slope(hot) >= 0 else float(brentq(slope, cold, hot))
