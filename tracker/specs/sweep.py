"""Lists and ranges in a spec, expanded into the points of a grid."""

import math
from collections.abc import Collection, Iterator
from fractions import Fraction
from itertools import product
from typing import Annotated, Any

from pydantic import Field

from tracker.errors import InputError
from tracker.specs.validation import Real, Strict, Whole, how_to_sweep, validate


class Range(Strict):
    """A spec's range of evenly spaced values, as in `{ from = 0.1, to = 0.9, count = 9 }`."""

    start: Real = Field(alias="from")
    to: Real
    count: Annotated[Whole, Field(ge=1)]
    log: bool = False

    def values(self) -> Iterator[float]:
        """In exact decimals, rounded once, so that 0.3 reached by a range is the 0.3 typed."""
        start, to, last = Fraction(repr(self.start)), Fraction(repr(self.to)), self.count - 1
        low, high = start.numerator * to.denominator, to.numerator * start.denominator
        whole = start.denominator * to.denominator * last
        yield self.start
        for i in range(1, last):
            if self.log:
                value = abs(self.start) ** ((last - i) / last) * abs(self.to) ** (i / last)
                yield math.copysign(float(f"{value:.12g}"), self.start)
            else:
                yield (low * (last - i) + high * i) / whole
        if self.count > 1:
            yield self.to


def size(value: Any, whole: Collection[str] = (), key: str = "") -> int:
    """How many points there are, without making them. Keys in `whole` take a list as one value."""
    if _is_whole(value, whole, key):
        return 1
    if isinstance(value, list):
        if not value:
            raise InputError(f"{key} is an empty list, so there is nothing to run")
        return sum(size(item, whole, key) for item in value)
    if span := _range(value, key):
        return span.count
    if isinstance(value, dict):
        return math.prod(size(item, whole, _join(key, name)) for name, item in value.items())
    return 1


def flattened(value: Any, whole: Collection[str] = (), key: str = "") -> Iterator[str]:
    """The keys that take one value and are given a list within a list."""
    if key in whole:
        return
    if isinstance(value, list):
        for item in value:
            yield from [key] if isinstance(item, list) else flattened(item, whole, key)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from flattened(item, whole, _join(key, name))


def points(value: Any, whole: Collection[str] = (), key: str = "") -> Iterator[Any]:
    """Each point of the grid. The last key of a table varies fastest."""
    if _is_whole(value, whole, key):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from points(item, whole, key)
    elif span := _range(value, key):
        yield from span.values()
    elif isinstance(value, dict):
        axes = [points(item, whole, _join(key, name)) for name, item in value.items()]
        for chosen in product(*axes):
            yield dict(zip(value, chosen, strict=True))
    else:
        yield value


def _is_whole(value: Any, whole: Collection[str], key: str) -> bool:
    """A key whose one value is a list or a table is swept by a list of those."""
    swept = isinstance(value, list) and value and isinstance(value[0], list | dict)
    return key in whole and not swept


def _range(value: Any, key: str) -> Range | None:
    if not key or not isinstance(value, dict) or not value.keys() & {"from", "to", "count"}:
        return None
    if all(isinstance(item, dict) for item in value.values()):  # a group may be named "count"
        return None
    try:
        span = validate(Range, value, key)
    except InputError as error:
        raise InputError(f"{error}. {how_to_sweep(key.rpartition('.')[2])}") from None
    if span.log and not (min(span.start, span.to) > 0 or max(span.start, span.to) < 0):
        raise InputError(f"{key}: a range with log = true cannot touch or cross zero")
    if span.count == 1 and span.start != span.to:
        raise InputError(f"{key}: a range includes both its ends, so count must be at least 2")
    return span


def _join(table: str, key: str) -> str:
    return f"{table}.{key}" if table else key
