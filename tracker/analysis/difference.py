"""What differs between two runs."""

from collections.abc import Iterator
from math import isclose
from typing import Any

from tracker.analysis.one_run import RunView, one_run
from tracker.core.rows import Rows, dotted
from tracker.core.text import is_number
from tracker.store.database import Database

_PROVENANCE = """void conflict user_name host device git_commit git_dirty versions
    experiments tags"""


def difference(db: Database, first: str, second: str) -> tuple[list[RunView], Rows]:
    """The two runs, and a row for each value that is not the same in both."""
    found = [one_run(db, run) for run in (first, second)]
    one, two = ({(part, key): value for part, key, value in _facts(view)} for view in found)
    rows = []
    parts = list(dict.fromkeys(part for part, _ in one | two))
    for key in sorted(one | two, key=lambda key: (key[0] == "provenance", parts.index(key[0]))):
        x: Any = one.get(key)
        y: Any = two.get(key)
        rounding = key[0] != "spec" and type(x) is type(y) is float and isclose(x, y, rel_tol=1e-13)
        if x != y and not rounding:
            rows.append([*key, x, y, y - x if is_number(x) and is_number(y) else None])
    return found, Rows(["part", "key", "first", "second", "difference"], rows)


def _facts(view: RunView) -> Iterator[tuple[str, str, Any]]:
    run = view.run
    yield from _flat("spec", run["spec"])
    yield from _flat("result", {key: run[key] for key in ("status", "error", "audit_ok")})
    for part, facts in view.summary.facts.items():
        yield from _flat(part, facts)
    yield from _flat("provenance", {key: run[key] for key in _PROVENANCE.split()})


def _flat(part: str, values: dict[str, Any]) -> Iterator[tuple[str, str, Any]]:
    return ((part, key, value) for key, value in dotted(values))
