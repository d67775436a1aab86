"""The definitions that a report gives of its terms, its settings and its tables' columns."""

import re
import tomllib
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from tracker.core.catalog import manifests
from tracker.core.rows import Row

OTHERS = "*"  # in columns.toml, it stands for a name that the user gave


class Column(NamedTuple):
    """A column's heading on a page, and what it means. The meaning is None if none is known."""

    heading: str
    meaning: str | None


@cache
def _read(name: str, package: str = "tracker.analysis") -> Row:
    return tomllib.loads((files(package) / name).read_text(encoding="utf-8"))


def _columns() -> Row:
    """The sections of the shared columns.toml, and of each kind's."""
    own = (_read("columns.toml", kind.columns) for kind in manifests() if kind.columns)
    return {name: part for file in (*own, _read("columns.toml")) for name, part in file.items()}


def glossary() -> dict[str, str]:
    """What each of the field's terms means here."""
    return _read("glossary.toml")


def terms_in(text: str) -> dict[str, str]:
    """The terms that a text uses, and those that their own definitions use."""
    found: dict[str, str] = {}
    text = text.lower()
    while new := {
        term: words
        for term, words in glossary().items()
        if term not in found and re.search(rf"\b{re.escape(term.lower())}(s|es|ed)?\b", text)
    }:
        found |= new
        text = " ".join(new.values()).lower()
    return dict(sorted(found.items(), key=lambda each: each[0].lower()))


def settings_in(text: str) -> dict[str, str]:
    """The keys of specs that a text gives values for, as in "d=4", with their meanings."""
    given = {key.rpartition(".")[2] for key in re.findall(r"(?<![\w.])([\w.]{1,80}) ?=", text)}
    return {key: words for key, words in sorted(_settings().items()) if key in given}


def _settings() -> dict[str, str]:
    return _read("columns.toml")["settings"]


def column(scope: str, name: str) -> Column:
    """Look up a column of the table that `scope` names, as COMPARISON.TABLE.

    A name that the user gave, to a group or a parameter, is shown as it is.
    """
    every, (comparison, _, table) = _columns(), scope.partition(".")
    own = every.get(comparison, {})
    of_table = own[table] if isinstance(own.get(table), dict) else {}
    wider = [] if OTHERS in of_table else [own, every["shared"]]
    for entry in (each[name] for each in (of_table, *wider) if name in each):
        if not isinstance(entry, dict):
            return Column(name, entry) if isinstance(entry, str) else Column(*entry)
    for key, meaning in of_table.items():
        if key.endswith(OTHERS) and name.startswith(key[:-1]):
            return Column(name, meaning)
    return Column(name, _settings().get(re.sub(r"\.\d+$", "", name).rpartition(".")[2]))
