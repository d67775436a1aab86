"""Checking the names and values that a user's code records, and making plain values of them."""

import dataclasses
import inspect
import math
import re
import reprlib
import sys
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence, Set, ValuesView
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from numbers import Real
from os import PathLike, fspath
from types import SimpleNamespace
from typing import Any
from uuid import UUID

from tracker import settings
from tracker.core.labels import warn_of_masked
from tracker.core.rows import Row
from tracker.core.secrets import masked, masked_keys
from tracker.core.text import plain, storable, to_json
from tracker.errors import InputError

LONGEST_NAME, LONGEST_VALUE = 200, 100_000
MOST_VALUES = 500_000  # in one call, counting the items of lists

_SETTINGS_OR_LOG = re.compile(
    r"(?i)\.(env|ya?ml|toml|ini|cfg|conf|log(\.\d+)?|out|err)$|^\.env\."
    r"|(config|cfg|args|options|settings|params|credential|secret).*\.json$"
)

_shown = reprlib.repr  # unlike repr, it does not walk through a huge list


def check_name(name: Any, what: str) -> str:
    """Check the name of a parameter, series, result or check."""
    if not (isinstance(name, str) and name.strip() and name.isprintable()) or name[LONGEST_NAME:]:
        raise InputError(
            f"{_shown(name)} cannot name {what}: a name is a text of 1 to {LONGEST_NAME} characters"
        )
    return name


def named_values(tables: Sequence[Any], keywords: Row, call: str) -> Row:
    """Join the dicts and the keywords of one call."""
    found: Row = {}
    for each in (*tables, keywords):
        if (table := _fields(each, call)) is None:
            raise InputError(f"{call} takes values with names, as in loss=0.5, not {_shown(each)}")
        for name in found.keys() & table.keys():
            raise InputError(f"{call} was given {name!r} twice")
        found.update(table)
    return found


def step_and_values(given: Sequence[Any], step: Any, keywords: Row) -> tuple[Any, Row]:
    """Split the arguments of `log`. The step may come first or last, by name, or in a dict."""
    if len(given) == 1 and not keywords and _is_plain(given[0]) and "step" not in given[0]:
        return step, given[0]  # as most loops call it
    if step is None and given:
        if type(given[0]) is int or _fields(given[0], "log") is None:
            step, given = given[0], given[1:]
        elif _fields(given[-1], "log") is None:
            step, given = given[-1], given[:-1]
    if not (values := named_values(given, keywords, "log") if given else keywords):
        raise InputError("log needs a value, as in log(3, loss=0.5)")
    return values.pop("step", None) if step is None else step, values


def _is_plain(value: Any) -> bool:
    """Whether this is a dict of a usual size, with some keys and only texts among them."""
    is_small = type(value) is dict and 0 < len(value) <= LONGEST_VALUE
    return is_small and {str}.issuperset(map(type, value))


def as_step(step: Any) -> int:
    """A step as an int. It may be given as any kind of whole number."""
    value = _scalar(step)
    if type(value) not in (int, float) or not abs(value) < 2**63 or value != int(value):
        raise InputError(
            f"the step must be a whole number, as in log(3, loss=0.5), not {_shown(step)}"
        )
    return int(value)


def as_points(values: Row, depth: int = 0) -> dict[str, float | None]:
    """The values of one `log` as floats, with dotted names for nested ones. True counts as 1."""
    if {float}.issuperset(map(type, values.values())):
        return values
    points: Row = {}
    for name, given in values.items():
        if isinstance(value := _scalar(given), int | float | None) and not (
            isinstance(value, int) and abs(value) > sys.float_info.max
        ):
            points[name] = None if value is None else float(value)
        elif table := _fields(given, name):
            settings.SPEC_DEPTH.check(depth, name[:80])
            points[name] = as_points(table, depth + 1)
        else:
            raise InputError(
                f"{name} = {_shown(given)}: a series takes one number at each step. Keep a text or "
                "a list with result(), and a file with attach()"
            )
    return flattened(points)


def as_verdict(name: str, ok: Any) -> bool:
    """The outcome of a check as a bool."""
    if not isinstance(verdict := _scalar(ok), bool):
        raise InputError(f"the check {name!r} must be True or False, not {_shown(ok)}")
    return verdict


def as_table(given: Any, what: str, described: bool = False) -> Row:
    """Parameters, results or evidence as a dict that JSON can hold, with its secrets masked.

    It may be nested. With `described`, an object that holds no plain value is stored as its
    description, which is enough to tell a setting, and would lose a result.
    """
    if not isinstance(found := _Converter(described).plain(given, what, 0), dict):
        raise InputError(f'{what} must be a dict, such as {{"seed": 1}}, not {_shown(given)}')
    for name, value in (flat := flattened(found)).items():
        check_name(name, f"one of {what}")
        if len(to_json(value)) > LONGEST_VALUE:
            raise _too_long(name)
    if len(flattened(safe := masked(found))) < len(flat):
        raise InputError(f"two of {what} are named by secrets. Give them other names")
    warn_of_masked(found, safe)
    return safe


def without_secrets(file_name: str, content: bytes) -> bytes:
    """Mask the secrets in an attached text file. Masking would spoil a binary one.

    In code and data, only what has the shape of a key is masked.
    """
    if _SETTINGS_OR_LOG.search(file_name):
        mask: Callable[[str], str] = masked
    elif b"\0" in content or content.startswith(b"%PDF"):
        return content
    else:
        mask = masked_keys
    return mask(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")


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


class _Converter:
    """Makes plain values of one call's objects. It refuses what is too large before it copies."""

    def __init__(self, described: bool) -> None:
        self._described, self._left = described, MOST_VALUES

    def plain(self, given: Any, where: str, depth: int) -> Any:
        if type(given) in (int, float):
            return given
        value = _scalar(given)
        if value is None or isinstance(value, int | float):
            return value
        if isinstance(value, str):
            if len(value) > LONGEST_VALUE:
                raise _too_long(where)
            return storable(str(value), where)
        settings.SPEC_DEPTH.check(depth, where[:80])
        if (table := _fields(value, where)) is not None:
            self._count(len(table), where)
            return {name: self.plain(item, name, depth + 1) for name, item in table.items()}
        if hasattr(value, "tolist") and not isinstance(value, type):
            _check_size(value, where)
            return self.plain(_listed(value), where, depth)
        if isinstance(value, Sequence | Set | ValuesView) and not isinstance(value, bytes):
            self._count(len(value), where)
            items = [self.plain(item, where, depth + 1) for item in value]
            return sorted(items, key=_order) if isinstance(value, Set) else items
        return self.plain(self._description(value, where), where, depth + 1)

    def _count(self, items: int, where: str) -> None:
        self._left -= items
        if items > LONGEST_VALUE or self._left < 0:
            raise _too_long(where)

    def _description(self, value: Any, where: str) -> Any:
        kind = type(value)
        if isinstance(value, PathLike | date):
            return fspath(value) if isinstance(value, PathLike) else plain(value)
        if inspect.isclass(value) or inspect.isroutine(value):
            return f"{getattr(value, '__module__', None) or 'builtins'}.{value.__qualname__}"
        if isinstance(value, time | timedelta | UUID | complex | slice) or (
            kind.__name__.lower().endswith(("device", "dtype"))
        ):
            return str(value)
        if self._described and not isinstance(value, bytes):
            if " at 0x" not in (text := str(value)):
                return text
            own = {k: v for k, v in getattr(value, "__dict__", {}).items() if k[:1] != "_"}
            defaults = {k: v for k, v in vars(kind).items() if k[:1] != "_" and _is_setting(v)}
            return defaults | own or f"{kind.__module__}.{kind.__qualname__}"
        raise InputError(
            f"{where} is a {kind.__name__}, which cannot be stored. Give a number, a text, a "
            "list or a dict"
        )


def _is_setting(attribute: Any) -> bool:
    return not hasattr(attribute, "__get__")  # as methods and properties have


def _order(item: Any) -> tuple[bool, Any]:
    """Sorts a set's numbers by size, and after them everything else as text."""
    return (False, item) if isinstance(item, int | float) else (True, to_json(item))


def _fields(value: Any, where: str) -> Row | None:
    """The values in an object by their names, or None if it does not name them."""
    pandas = sys.modules.get("pandas")
    if isinstance(value, type):
        return None
    if pandas and isinstance(value, pandas.Series | pandas.DataFrame):
        _check_size(value, where)
        unlabelled = isinstance(value.index, pandas.RangeIndex) and value.index.name is None
        if value.ndim == 1 and unlabelled and list(value.index) == list(range(len(value))):
            return None
    elif hasattr(type(value), "model_dump"):
        value = value.model_dump()
    elif isinstance(value, Namespace | SimpleNamespace):
        value = vars(value)
    elif hasattr(type(value), "_asdict"):
        value = value._asdict()
    elif hasattr(type(value), "to_dict") and not isinstance(value, Mapping):
        value = value.to_dict()  # a model's configuration has more settings than fields
    elif dataclasses.is_dataclass(value):
        value = {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    elif hasattr(type(value), "__attrs_attrs__"):
        value = {each.name: getattr(value, each.name) for each in value.__attrs_attrs__}
    if not isinstance(value, (Mapping, pandas.Series, pandas.DataFrame) if pandas else Mapping):
        return None
    if len(value) > LONGEST_VALUE:
        raise _too_long(where)
    table = {_label(key): item for key, item in value.items()}
    if len(table) < len(value.keys()):
        raise InputError(f"two values of {where} have the same name")
    return table


def _label(key: Any) -> str:
    """A dict's key or a row's label as a name. Several levels give a dotted one."""
    if isinstance(key, tuple):
        return ".".join(_label(part) for part in key if part != "")
    return check_name(key if type(key) is str else str(plain(_scalar(key))), "a value")


def _scalar(value: Any) -> Any:
    """The Python value of an enum, another kind of number, or an array with one element."""
    if isinstance(value, Enum):
        return value.value if isinstance(value.value, str) else value.name
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if hasattr(type(value), "tolist") and _size(value) == 1 and _fields(value, "") is None:
        value = _listed(value)
        while isinstance(value, list) and len(value) == 1:
            value = value[0]
    return (
        float(value) if isinstance(value, Real | Decimal) and not isinstance(value, int) else value
    )


def _listed(array: Any) -> Any:
    """An array as nested lists. NumPy would give its times as bare counts of nanoseconds."""
    timed = getattr(getattr(array, "dtype", None), "kind", "") in ("M", "m")
    return (array.astype(str) if timed else array).tolist()


def _size(array: Any) -> int:
    return math.prod(array.shape) if hasattr(array, "shape") else len(array)


def _check_size(array: Any, where: str) -> None:
    if _size(array) > LONGEST_VALUE:
        raise _too_long(where)


def _too_long(name: str) -> InputError:
    return InputError(f"{name} is longer than {LONGEST_VALUE:,} characters. Attach a file")
