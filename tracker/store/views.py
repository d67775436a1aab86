"""The public views and the meaning of their columns."""

import tomllib
from functools import cache
from typing import Any, NamedTuple

from tracker.core.catalog import manifests

TWINS = (
    "Views of results hold the runs that count, each once. Each has a twin, such as "
    "all_run_metrics, that also holds the running, failed, void, conflicting and replaced runs."
)


class View(NamedTuple):
    """The documentation of one view: what a row stands for, and what each column means."""

    row: str  # what there is one row for
    columns: dict[str, str]
    is_twin: bool = False  # it is all_NAME: the view NAME with the runs that do not count too


def views() -> dict[str, View]:
    """The views that all kinds share, and then each kind's own."""
    return _documented(__package__, *(each.views for each in manifests() if each.views))


@cache
def _documented(*packages: str) -> dict[str, View]:
    from importlib.resources import files  # which most commands have no use for

    declared: dict[str, Any] = {}
    for package in packages:
        declared |= tomllib.loads((files(package) / "views.toml").read_text(encoding="utf-8"))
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
