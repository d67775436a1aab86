"""Turning the rows of a comparison into arrays that can be plotted."""

from collections.abc import Sequence

import numpy as np

from tracker.core.rows import Row
from tracker.engine.numerics import Floats


def columns(rows: Sequence[Row], *names: str) -> Floats:
    """An array for each named column, with NaN for NULL."""
    return np.array([[row[name] for name in names] for row in rows], float).T
