"""The public views and the meaning of their columns."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tracker.core.registry import KINDS

TWINS = (
    "Views of results hold the runs that count, each once. Each has a twin, such as "
    "all_run_metrics, that also holds the failed, void, conflicting and replaced runs."
)


class View(NamedTuple):
    """The documentation of one view: what a row stands for, and what each column means."""

    row: str  # what there is one row for
    columns: dict[str, str]
    is_twin: bool = False  # it is all_NAME: the view NAME with the runs that do not count too


def views() -> dict[str, View]:
    """The views that all kinds share, and then each kind's own."""
    own = (kind.views for kind in KINDS.values() if kind.views)
    return _documented(Path(__file__).with_suffix(".toml"), *own)


@cache
def _documented(*files: Path) -> dict[str, View]:
    declared: dict[str, Any] = {}
    for file in files:
        declared |= tomllib.loads(file.read_text(encoding="utf-8"))
    found = {}
    for name, view in declared.items():
        meanings = dict(view.get("columns", {}))
        names = view["names"].split() if "names" in view else list(meanings)
        for other in view.get("like", ()):
            meanings = declared[other]["columns"] | meanings
        found[name] = View(view["row"], {column: meanings[column] for column in names})
        if "run_id" in names and not view.get("every_run"):
            found[f"all_{name}"] = found[name]._replace(is_twin=True)
    return found
