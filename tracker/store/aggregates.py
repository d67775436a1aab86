"""The statistics that PostgreSQL has and SQLite lacks, so that one query serves both."""

import math
import sqlite3
from collections.abc import Callable
from functools import partial
from typing import Any


class _Aggregate:
    """Collects a column's values, leaving out NULL, and applies a statistic to them."""

    def __init__(self, statistic: Callable[[list[float]], float | None]) -> None:
        self._statistic = statistic
        self._values: list[float] = []

    def step(self, value: Any) -> None:
        if value is not None:
            self._values.append(float(value))

    def finalize(self) -> float | None:
        return self._statistic(self._values) if self._values else None


def _variance(values: list[float], ddof: int, power: float) -> float | None:
    """The variance with `ddof` degrees of freedom taken off, raised to `power`."""
    if len(values) <= ddof or not all(map(math.isfinite, values)):
        return None
    shifted = [x - values[0] for x in values]  # so that equal values give exactly 0
    mean = math.fsum(shifted) / len(values)
    return (math.fsum((x - mean) * (x - mean) for x in shifted) / (len(values) - ddof)) ** power


def _median(values: list[float]) -> float:
    values.sort()
    return (values[(len(values) - 1) // 2] + values[len(values) // 2]) / 2


_STATISTICS: dict[str, Any] = {
    **dict.fromkeys(("stddev", "stddev_samp"), partial(_variance, ddof=1, power=0.5)),
    **dict.fromkeys(("variance", "var_samp"), partial(_variance, ddof=1, power=1)),
    "stddev_pop": partial(_variance, ddof=0, power=0.5),
    "var_pop": partial(_variance, ddof=0, power=1),
    "median": _median,
}


def add_to(connection: sqlite3.Connection) -> None:
    """Make the statistics available on one connection."""
    for name, statistic in _STATISTICS.items():
        aggregate: Any = partial(_Aggregate, statistic)
        connection.create_aggregate(name, 1, aggregate)
