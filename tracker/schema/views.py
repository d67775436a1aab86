"""The public views and the meaning of their columns."""

import tomllib
from functools import cache
from pathlib import Path
from typing import NamedTuple


class View(NamedTuple):
    row: str  # what there is one row for
    columns: dict[str, str]


@cache
def views() -> dict[str, View]:
    declared = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    found = {}
    for name, view in declared.items():
        meanings = dict(view.get("columns", {}))
        names = view["names"].split() if "names" in view else list(meanings)
        for other in view.get("like", ()):
            meanings = declared[other]["columns"] | meanings
        found[name] = View(view["row"], {column: meanings[column] for column in names})
    return found
