"""A 95% interval for a mean over items, by a seeded percentile bootstrap."""

from functools import lru_cache

import numpy as np

from tracker.engine.numerics import Floats, Ints

RESAMPLES = 2000


def interval(values: Floats) -> tuple[float, float]:
    """The two ends of the interval for the mean of these scores.

    NaN for a single item, which says nothing of the spread. The items' order is immaterial.

    Percentiles of a few items miss far too often (a quarter of the time for three), so their
    distance from the mean is multiplied by sqrt(n / (n - 1)) t_(n-1) / z.
    """
    from scipy.special import ndtri, stdtrit

    if values.size < 2 or np.isnan(values).any():
        return np.nan, np.nan
    low, high = np.quantile(np.sort(values)[_resamples(values.size)].mean(axis=1), [0.025, 0.975])
    n, mean = values.size, values.mean()
    wider = np.sqrt(n / (n - 1)) * stdtrit(n - 1, 0.975) / ndtri(0.975)
    return float(mean - wider * (mean - low)), float(mean + wider * (high - mean))


@lru_cache(maxsize=8)
def _resamples(n: int) -> Ints:
    # RandomState's stream, unlike Generator's, is the same in every NumPy release.
    return np.random.RandomState(0).randint(n, size=(RESAMPLES, n), dtype=np.int64)
