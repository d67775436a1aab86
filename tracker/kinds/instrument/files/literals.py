"""Lists and dicts in a table's cells, as JSON or Python writes them. Nothing is evaluated."""

import ast
import json
import math
import re
import warnings
from typing import Any

from tracker.core.text import storable
from tracker.errors import InputError
from tracker.specs.tables.grids import as_text

_DEFAULTDICT = re.compile(r"defaultdict\(<class 'list'>, (.*)\)", re.DOTALL)
# Python writes these as names, which are no literals.
_NOT_FINITE = re.compile(r"(?<=[\[ ,-])(nan|inf)(?=\s*[,\]])")


def literal(cell: str, kind: type, place: str) -> Any:
    """The list or dict that a cell spells out. Messages begin with its `place`."""
    text = wrapped[1] if (wrapped := _DEFAULTDICT.fullmatch(cell)) else cell
    found = _parsed(json.loads, text) or _parsed(ast.literal_eval, text)
    if found is None:
        spelt = _NOT_FINITE.sub(lambda name: "None" if name[0] == "nan" else "1e999", text)
        found = _parsed(ast.literal_eval, spelt)
    if not isinstance(found := list(found) if isinstance(found, tuple) else found, kind):
        example = "[0.4, 0.6] or ['Yes', 'No']" if kind is list else "{'Peru': [0.4, 0.6]}"
        raise InputError(f"{place}: {cell!r:.60} is not a {kind.__name__}, such as {example}")
    return found


def _parsed(parse: Any, text: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):  # of a backslash in a text
            return parse(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def texts(values: list[Any], place: str) -> list[str]:
    """A list's entries as texts. The points of a scale may be written as numbers."""
    if any(isinstance(x, list | tuple | dict | set) for x in values):
        raise InputError(f"{place}: a list within the list, where a text is needed")
    return [storable(as_text(x).strip(), place) for x in values]


def numbers(values: Any, place: str) -> list[float]:
    """A list's entries as numbers. A missing one is NaN."""
    try:
        if isinstance(values, list | tuple):
            return [_number(x) for x in values]
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{place}: {values!r:.60} is not a list of numbers")


def _number(value: Any) -> float:
    if isinstance(value, str) and value.endswith("%"):
        return float(value[:-1]) / 100
    return math.nan if value is None else float(value)
