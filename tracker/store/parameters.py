"""Named parameters in a user's SQL, written `:name`. Their values never become part of the text."""

import re
from collections.abc import Mapping
from datetime import UTC, date, datetime
from typing import Any

from tracker.core.messages import warn
from tracker.core.text import storable
from tracker.errors import InputError

# Whatever may hold a colon that starts no parameter comes first, and is passed over.
_TOKENS = re.compile(
    r"""(?<!\w)[eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" | `[^`]*` | --[^\n]* | /\*.*?\*/
    | \$(?P<tag>\w*)\$.*?\$(?P=tag)\$ | ::+
    | (?P<among>\bIN\s*)?(?<![\w\]]):(?P<name>[^\W\d]\w*)""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)


def bind(query: str, given: Any, sqlite: bool) -> tuple[str, list[Any]]:
    """Put the driver's numbered placeholders in place of the names, and list their values.

    A list fills `IN :name` or `IN (:name)`.
    """
    if not isinstance(given, Mapping):
        raise InputError(f'the parameters must be a dict, such as {{"q": 0.5}}, not {given!r:.60}')
    values: list[Any] = []
    used = set()

    def replace(found: re.Match[str]) -> str:
        if not (name := found["name"]):
            return found[0]
        if name not in given:
            raise InputError(f"the query has the parameter :{name}, and no value was given for it")
        used.add(name)
        value = given[name].tolist() if hasattr(given[name], "tolist") else given[name]
        items = list(value) if isinstance(value, list | tuple | set | range) else [value]
        if not items:
            raise InputError(f"the parameter {name} is an empty list")
        first = len(values) + 1
        values.extend(_value(name, item, sqlite) for item in items)
        marks = ", ".join(f"{'?' if sqlite else '$'}{i}" for i in range(first, len(values) + 1))
        return f"IN ({marks})" if found["among"] else marks

    query = _TOKENS.sub(replace, query)
    for name in sorted(given.keys() - used, key=str):
        warn(f"The parameter {name!r} is not used: the query has no :{name} outside quotes.")
    return query, values


def _value(name: str, value: Any, sqlite: bool) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, date):  # a time with no zone is in UTC, as all stored times are
        value = value if isinstance(value, datetime) else datetime(*value.timetuple()[:3])
        value = value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
        return value.strftime("%Y-%m-%d %H:%M:%S.%f") if sqlite else value
    if isinstance(value, str):
        return storable(value, f"the parameter {name}")
    if isinstance(value, int):
        return value if abs(value) < 2**63 else float(value)
    if isinstance(value, float | None):
        return value if value == value else None
    raise InputError(
        f"the parameter {name} is a {type(value).__name__}. Give a number, a text, a date, or a "
        "list of them"
    )
