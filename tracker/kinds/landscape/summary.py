"""A landscape run as `launch`, `show`, `diff` and MLflow present it."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import sqlalchemy as sa

from tracker.core.jobs import Record
from tracker.core.rows import Row
from tracker.core.summary import Point, Section, Summary, Tally, with_audit
from tracker.core.text import count
from tracker.engine.landscapes.audit import CLAUSES
from tracker.engine.numerics import Floats
from tracker.kinds.landscape.exports import CURVES
from tracker.kinds.landscape.findings import ORIGIN, finding, particulars
from tracker.kinds.landscape.schema import claim, landscape_run, trace
from tracker.store import runs
from tracker.store.schema import run

CURVE_POINTS = 60
_METRICS = """kappa1 kappa2 a_final b_final m_final log_m_final rho_max n_violations a_limit b_limit
    m_limit rho_limit nash_gap exact_low exact_high grid_error"""
_TAGS = ("outcome", "settled", "persistent", "exact_status")
_LEVEL_COLUMNS = ("level", "n", "audit_ok", "a_final", "m_final", "a_limit", "m_limit", "rho_limit")


def summarize(record: Record) -> Summary:
    """Build the summary of a finished landscape run from its rows."""
    (row,) = record.rows["landscape_run"]
    form, claims = row["audit_form"], sorted(record.rows["claim"], key=lambda c: c["claim"])
    row = row | {name: row[f"{name}_{form}"] for name in ("kappa1", "kappa2")}
    row["audit_ok"] = record.run["audit_ok"]
    verdicts = sorted(
        record.rows["verdict"], key=lambda v: (v["form"] == "appendix", CLAUSES.index(v["clause"]))
    )
    failed = [each["clause"] for each in verdicts if each["form"] == form and not each["ok"]]
    metrics, tags = ({name: row[name] for name in names} for names in (_METRICS.split(), _TAGS))
    statuses = {each["claim"]: each["status"] for each in claims}
    summary = Summary(
        finding(row),
        remarks=[f"Failed clauses: {', '.join(failed)}."] * bool(failed) + particulars(row),
        sections={"claims": Section(claims), "grid_levels": _levels(record, row["grid_error"])},
        facts={
            "spec": {"landscape": {key: row[key] for key in ORIGIN}},
            "result": tags | metrics,
            "audit": {},
            "claim": statuses,
        },
        params={key: row[key] for key in ORIGIN if row[key]},
        metrics=metrics,
        tags=tags | {f"claim.{name}": status for name, status in statuses.items()},
        curves=list(_curves(record.arrays["trace"])) if "trace" in record.arrays else [],
    )
    return with_audit(summary, verdicts, form)


def _levels(record: Record, grid_error: float | None) -> Section:
    levels = sorted(record.rows.get("grid_level", ()), key=lambda level: level["n"])
    rows = [{key: value for key, value in each.items() if key != "n_atoms"} for each in levels]
    return Section(rows, _LEVEL_COLUMNS, f"grid_error = {grid_error:.3g}") if rows else Section([])


def _curves(rows: Floats) -> Iterator[Point]:
    columns = trace.columns.keys()[1:]
    kept = rows[thin(rows[:, columns.index("rho_t")])]
    for name in CURVES:
        for t, value in kept[:, [0, columns.index(name)]].tolist():
            yield name, value, int(t)


def thin(rho: Floats) -> list[int]:
    """Choose about CURVE_POINTS rows: the ends, the peak, and more early on, where most happens."""
    last = rho.size - 1
    if rho.size <= CURVE_POINTS:
        return list(range(rho.size))
    even = np.linspace(0, last, CURVE_POINTS * 2 // 3).round()
    early = np.geomspace(1, last, CURVE_POINTS // 3 + 4).round()
    peak = np.where(np.isfinite(rho), rho, -1).argmax()
    return sorted({int(row) for row in (*even, *early, peak)})


def outcomes(connection: sa.Connection, keys: Sequence[int], columns: list[str]) -> dict[int, Row]:
    """For a launch's table: these columns of each run, its violated claims and its finding."""
    query = sa.select(run.c.run_key, run.c.audit_ok, *landscape_run.c[tuple(columns)])
    violations = sa.select(claim.c.run_key, claim.c.claim).filter_by(status="violated")
    violated = runs.grouped(connection, violations, keys)
    found = {}
    for key, *values in runs.among(connection, query.join(landscape_run), run.c.run_key, keys):
        found[key] = row = dict(zip(["audit_ok", *columns], values, strict=True))
        row["violated_claims"] = " ".join(sorted(violated.get(key, ()))) or None
        row["finding"] = finding(row)
    return found


class LandscapeTally(Tally):
    """Also counts the violated claims, and the runs in which rho reaches 1 despite their audit."""

    def __init__(self) -> None:
        super().__init__()
        self._violated: Counter[str] = Counter()
        self._rho: Counter[bool | None] = Counter()  # by whether it persists

    def add(self, row: Row) -> Row:
        if row["violated_claims"]:
            self._violated.update(row["violated_claims"].split())
            self.unsound = True
        if row["audit_ok"] and (row["n_violations"] or row["persistent"]):
            self._rho[row["persistent"]] += 1
        return super().add(row)

    def sentences(self) -> Iterator[str]:
        yield from super().sentences()
        for name, n in sorted(self._violated.items()):
            yield f"The claim {name} is violated in {count(n, 'run')}."
        if rho := self._rho:
            ends = {
                True: "persists in {:,}",
                False: "ends in {:,}",
                None: "may persist in {:,} with finite K",
            }
            each = ", ".join(words.format(rho[key]) for key, words in ends.items() if rho[key])
            runs = count(rho.total(), "run")
            yield f"Despite a passed audit, rho reaches 1 in {runs}: it {each}."
