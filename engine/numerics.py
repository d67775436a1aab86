"""Array types, and arithmetic that stays right at the ends of the doubles' range."""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]


def exp(x: float) -> float:
    """e^x, infinite where that overflows."""
    try:
        return math.exp(x)
    except OverflowError:
        return math.inf


def log(x: float) -> float:
    """log x, with log 0 = -inf."""
    return math.log(x) if x > 0 else -math.inf


def logaddexp(x: float, y: float) -> float:
    """log(e^x + e^y), where at most one is infinite. NumPy's is slow on single numbers."""
    return max(x, y) + math.log1p(math.exp(-abs(x - y)))


def logsumexp(x: Floats) -> float:
    """log sum e^x; -inf for no terms. SciPy's costs more to import than a small sweep takes."""
    top = float(x.max(initial=-np.inf))
    if not math.isfinite(top):
        return top
    return top + math.log(float(np.exp(x - top).sum()))


def logsumexps(x: Floats, axis: int = -1) -> Floats:
    """log sum e^x along one axis, which is kept with the length 1."""
    top = np.maximum(x.max(axis=axis, keepdims=True), -1e308)
    with np.errstate(divide="ignore"):
        return top + np.log(np.exp(x - top).sum(axis=axis, keepdims=True))
