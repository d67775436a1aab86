"""Text that is safe to store, hash and show."""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime
from difflib import get_close_matches
from itertools import chain
from typing import Any

from tracker.errors import InputError, StorageError

_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode
_strict = json.JSONEncoder(allow_nan=False, ensure_ascii=False, separators=(",", ":")).encode


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def storable(text: str, what: str) -> str:
    """Return a user's text, or refuse it if a database could not store it.

    PostgreSQL takes no NUL, and neither database takes a broken character.
    """
    if found := _UNSTORABLE.search(text):
        raise InputError(f"{what} contains the character {found[0]!a}, which cannot be stored")
    return text


def scrub(text: str) -> str:
    """Make a library's message safe to store: mask secrets and replace bad characters."""
    from tracker.core.secrets import masked  # compiling its patterns would slow `--help`

    return _UNSTORABLE.sub("?", masked(text))


def plain(value: Any) -> Any:
    """A value as strict JSON can hold it: infinities are strings, NaN is null, times are UTC."""
    if isinstance(value, float):
        if math.isinf(value):
            return "Infinity" if value > 0 else "-Infinity"
        return None if math.isnan(value) else value
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, datetime):
        return (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)).isoformat()
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.hex()
    return value if value is None or isinstance(value, str | int) else str(value)


def to_json(value: Any) -> str:
    """Write a value as strict JSON, converting with `plain` whatever JSON cannot hold."""
    try:
        return _strict(value)
    except (ValueError, TypeError):
        return _strict(plain(value))


def stored_json(text: str | bytes) -> Any:
    """Parse JSON from a database, where another program or a bad disk may have damaged it."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise StorageError(
            f"the database holds damaged JSON, which begins {text[:60]!r}. Restore it from a "
            "backup, or find the row with an SQL client and repair it"
        ) from None


def digest(value: Any) -> str:
    """A hash of JSON-like content, whatever the order of its keys."""
    return hashlib.sha256(_canonical(value).encode()).hexdigest()[:32]


def number(x: float) -> str:
    """Format a number with six digits, or with more if it would otherwise be rounded to 1."""
    if math.isinf(x):
        return "inf" if x > 0 else "-inf"
    for digits in range(6, 18):
        text = f"{x:z.{digits}g}"
        if text != "1" or x == 1:
            break
    return text


def cell(value: Any, column: str = "") -> str:
    """Format a value for people to read in a table."""
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return number(value)
    if isinstance(value, datetime):
        return plain(value)[:19].replace("T", " ")
    if isinstance(value, dict):
        return ", ".join(f"{printable(key)}={cell(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(cell, value))}]"
    text = str(plain(value))
    return printable(text[:8] if column.endswith("run_id") and len(text) == 32 else text)


def interval_cell(
    value: float | None, low: float | None, high: float | None, form: str = "z.2f"
) -> str | None:
    """A value with its interval, if it has one, as in "0.12 [0.03, 0.20]"."""
    if value is None:
        return None
    return f"{value:{form}}" + ("" if low is None else f" [{low:{form}}, {high:{form}}]")


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def count(n: int, noun: str) -> str:
    """Write a number with its noun, as in "1 run" or "2,000 runs"."""
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def duration(seconds: float) -> str:
    """A rough time, in the largest unit of which there are at least two."""
    units = {"year": 365 * 86400, "day": 86400, "hour": 3600, "minute": 60}
    unit = next((name for name, size in units.items() if seconds >= 2 * size), "second")
    return count(max(round(seconds / units.get(unit, 1)), 1), unit)


def size(n_bytes: float) -> str:
    """A rough number of bytes, in decimal units."""
    units = {"TB": 1e12, "GB": 1e9, "MB": 1e6}
    unit = next((name for name, one in units.items() if n_bytes >= one), "kB")
    amount = n_bytes / units.get(unit, 1e3)
    return f"{amount:,.{int(amount < 10)}f} {unit}"


def listing(names: Sequence[str], most: int = 12) -> str:
    """Join names for a sentence, as in "a, b and c"."""
    shown = [*names[:most], f"{len(names) - most:,} more"] if names[most:] else list(names)
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def sentence(clause: str) -> str:
    """Turn a clause into a sentence, with a capital and a full stop."""
    return f"{clause[:1].upper()}{clause[1:]}."


def name_terms(name: str) -> dict[str, str]:
    """Split a run's name into its head, under the key "", and its KEY=VALUE terms by their keys.

    A value may have spaces. It ends where the next key begins.
    """
    head, *terms = re.split(r" (?=[^\s=]+=)", f" {name}")
    found = {"": head.strip()}
    for term in terms:
        key = term.partition("=")[0]
        found[key] = f"{found[key]} {term}" if key in found else term
    return found


def differences(names: Sequence[str]) -> tuple[str, list[str]]:
    """The words that several names share, and what is left of each. A single name is all shared."""
    words = [name.split(" ") for name in names]
    shared = set.intersection(*map(set, words)) if words else set()
    rest = [" ".join(word for word in each if word not in shared) for each in words]
    return " ".join(word for word in (words or [[]])[0] if word in shared), rest


def near_miss(word: str, known: Iterable[str]) -> str | None:
    """The known name that `word` misspells, shortens or spells out, if there is one."""
    word, names = word.lower(), {name.lower(): name for name in known}
    begun = (key for key in names if key[: len(word)] == word[: len(key)] and key[2:] and word[2:])
    return names.get(next(chain(get_close_matches(word, names, 1, 0.66), begun), ""))


def suggest(word: str, known: Iterable[str], lead: str = "Choose from") -> str:
    """The end of a message about an unknown name: a near miss, or else the known names."""
    names = list(dict.fromkeys(known))
    if nearest := near_miss(word, names):
        return f"Did you mean {nearest!r}?"
    more = f" and {len(names) - 30:,} more" if names[30:] else ""
    return f"{lead}: {', '.join(names[:30])}{more}" if names else "There are none yet"
