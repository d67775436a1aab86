"""What differs between two runs."""

from collections.abc import Iterator
from math import isclose
from typing import Any

from tracker.landscapes.findings import ORIGIN
from tracker.output import is_number
from tracker.queries.one_run import RunView, one_run
from tracker.rows import Rows
from tracker.store.database import Database

_RESULTS = """status error audit_ok audit_version kappa1 kappa2 outcome settled a_final b_final
    m_final log_m_final rho_max n_violations persistent a_limit b_limit m_limit rho_limit nash_gap
    exact_status exact_low exact_high grid_error mean_pmass"""
_PROVENANCE = """void conflict source_run_id user_name host device git_commit git_dirty versions
    experiments tags"""
_PARTS = ("spec", "result", "audit", "claim", "profile", "calibration", "provenance")


def difference(db: Database, first: str, second: str) -> tuple[list[RunView], Rows]:
    """The two runs, and a row for each value that is not the same in both."""
    found = [one_run(db, run) for run in (first, second)]
    one, two = ({(part, key): value for part, key, value in _facts(view)} for view in found)
    rows = []
    for key in sorted(one | two, key=lambda key: _PARTS.index(key[0])):
        x: Any = one.get(key)
        y: Any = two.get(key)
        rounding = key[0] != "spec" and type(x) is type(y) is float and isclose(x, y, rel_tol=1e-13)
        if x != y and not rounding:
            rows.append([*key, x, y, y - x if is_number(x) and is_number(y) else None])
    return found, Rows(["part", "key", "first", "second", "difference"], rows)


def _facts(view: RunView) -> Iterator[tuple[str, str, Any]]:
    run, sections = view.run, view.sections
    yield from _flat("spec", "", run["spec"] | {"instrument_version": run["version"]})
    yield from _flat("spec", "landscape.", {key: run[key] for key in ORIGIN})
    yield from _flat("result", "", {key: run[key] for key in _RESULTS.split()})
    yield from _flat("provenance", "", {key: run[key] for key in _PROVENANCE.split()})
    for row in sections["audit"]:
        yield "audit", f"{row['form']}.{row['clause']}", row["ok"]
    for row in sections["claims"]:
        yield "claim", row["claim"], row["status"]
    for row in sections["profile"]:
        yield "profile", row["dimension"], row["score"]
    for row in sections["calibration"]:
        yield from _flat("calibration", "", row)


def _flat(part: str, prefix: str, values: dict[str, Any]) -> Iterator[tuple[str, str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flat(part, f"{prefix}{key}.", value)
        else:
            yield part, prefix + key, value
