"""Checking the names and values that a user's code records, and making plain values of them."""

import dataclasses
from argparse import Namespace
from collections.abc import Mapping, Sequence
from datetime import date
from decimal import Decimal
from enum import Enum
from numbers import Real
from os import PathLike, fspath
from types import SimpleNamespace
from typing import Any

from tracker import settings
from tracker.core.rows import Row
from tracker.core.text import plain, storable, to_json
from tracker.errors import InputError

LONGEST_NAME, LONGEST_VALUE = 200, 100_000


def check_name(name: Any, what: str) -> str:
    """Check the name of a parameter, series, result or check."""
    if not (isinstance(name, str) and name.strip() and name.isprintable()) or name[LONGEST_NAME:]:
        raise InputError(
            f"{name!r:.80} cannot name {what}: a name is a text of 1 to {LONGEST_NAME} characters"
        )
    return name


def named_values(mappings: Sequence[Any], keywords: Row, call: str) -> Row:
    """Join the dicts and the keywords of one call."""
    found: Row = {}
    for each in (*mappings, keywords):
        if not isinstance(each, Mapping):
            raise InputError(f"{call} takes values with names, as in loss=0.5, not {each!r:.60}")
        for name in found.keys() & each.keys():
            raise InputError(f"{call} was given {name!r} twice")
        found.update(each)
    return found


def as_step(step: Any) -> int:
    """A step as an int. It may be given as any kind of whole number."""
    value = _unwrapped(step)
    if type(value) not in (int, float) or not abs(value) < 2**63 or value != int(value):
        raise InputError(
            f"the step must be a whole number, as in log(3, loss=0.5), not {step!r:.60}"
        )
    return int(value)


def as_number(name: str, given: Any) -> float:
    """A point of a series as a float. True counts as 1."""
    if not isinstance(value := _unwrapped(given), int | float) or 1e308 < abs(value) < float("inf"):
        raise InputError(
            f"{name} = {given!r:.60}: a series takes one number at each step. Keep a text or a "
            "list with result(), and a file with attach()"
        )
    return float(value)


def as_table(given: Any, what: str) -> Row:
    """Parameters, results or evidence as a dict that JSON can hold. It may be nested."""
    if not isinstance(found := _simple(given, what, 0), dict):
        raise InputError(f'{what} must be a dict, such as {{"seed": 1}}, not {given!r:.60}')
    for name, value in flattened(found).items():
        check_name(name, f"one of {what}")
        if len(to_json(value)) > LONGEST_VALUE:
            raise InputError(f"{name} is longer than {LONGEST_VALUE:,} characters. Attach a file")
    return found


def flattened(table: Row, prefix: str = "") -> Row:
    """A nested dict as one level, with dotted names."""
    flat: Row = {}
    for key, value in table.items():
        nested = isinstance(value, dict) and value
        for name, item in (flattened(value, f"{key}.") if nested else {key: value}).items():
            if prefix + name in flat:
                raise InputError(f"two values have the name {prefix + name!r}")
            flat[prefix + name] = item
    return flat


def _simple(given: Any, where: str, depth: int) -> Any:
    settings.SPEC_DEPTH.check(depth, where[:80])
    value = _unwrapped(given)
    if isinstance(value, Namespace | SimpleNamespace):
        value = vars(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        names = [
            check_name(str(k) if type(k) is int else k, "a value") for k in map(_unwrapped, value)
        ]
        if len(set(names)) < len(names):
            raise InputError(f"two values of {where} have the same name")
        return {k: _simple(v, k, depth + 1) for k, v in zip(names, value.values(), strict=True)}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [_simple(item, where, depth + 1) for item in value[:LONGEST_VALUE]]
    if isinstance(value, PathLike | date):
        value = fspath(value) if isinstance(value, PathLike) else plain(value)
    if isinstance(value, str):
        return storable(value, where)
    if value is None or isinstance(value, int | float):
        return value
    raise InputError(
        f"{where} is a {type(given).__name__}, which cannot be stored. Give a number, a text, a "
        "list or a dict"
    )


def _unwrapped(value: Any) -> Any:
    """The Python value of a NumPy or torch value, an enum or another kind of number."""
    if isinstance(value, Enum):
        return value.value if isinstance(value.value, str) else value.name
    if hasattr(value, "tolist"):
        value = value.tolist()
    return (
        float(value) if isinstance(value, Real | Decimal) and not isinstance(value, int) else value
    )
