"""Compare recorded runs, and the runs of any other kind that has no views of its own."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from tracker.analysis.answer import Answer, AnswerTable, ComparisonRequest, named, query_rows
from tracker.core.catalog import manifests
from tracker.core.rows import Row, Rows
from tracker.core.summary import stored_value, thinned
from tracker.core.text import count, listing, stored_json
from tracker.store.database import Database
from tracker.store.readonly import fetch, literal

_HEAD = ("run_id", "name", "audit_ok")


class Curves(NamedTuple):
    """The first series of the newest runs that logged any, with how many there are in all."""

    runs: list[Row]
    points: dict[str, dict[str, list[Any]]]  # thinned (step, value) pairs, by series and run id
    n_runs: int
    n_series: int


@dataclass(frozen=True, kw_only=True)
class ResultsAnswer(Answer):
    """The comparison's answer, which also gives the series of its runs."""

    runs_query: str

    def curves(self, most_runs: int, most_series: int) -> Curves:
        logged = "EXISTS (SELECT 1 FROM run_metrics m WHERE m.run_id = c.run_id)"
        query = f"SELECT * FROM ({self.runs_query}) c WHERE {logged} ORDER BY created_at, run_id"
        if not (runs := query_rows(self.db, query)):
            return Curves([], {}, 0, 0)
        ids = [run["run_id"] for run in runs[-most_runs:]]
        query = "SELECT DISTINCT key FROM run_metrics WHERE run_id IN :ids"
        names = sorted(name for (name,) in fetch(self.db, query, {"ids": ids}).rows)
        points = {
            name: {own: self._points(own, name) for own in ids} for name in names[:most_series]
        }
        return Curves(runs[-most_runs:], points, len(runs), len(names))

    def _points(self, run_id: str, name: str) -> list[Any]:
        query = "SELECT step, value FROM run_metrics WHERE run_id = :run AND key = :key ORDER BY 1"
        return thinned(list(fetch(self.db, query, {"run": run_id, "key": name}).rows))


def _chosen(request: ComparisonRequest, which: str = "excluded IS NULL") -> str:
    """A query for the runs that the comparison covers."""
    others = ", ".join(literal(kind.name) for kind in manifests() if kind.views)
    own = f"kind NOT IN ({others}) AND {which}"
    return f"SELECT run_id, name, audit_ok, created_at FROM runs {request.filters.clause(own)}"


def answer(db: Database, request: ComparisonRequest) -> ResultsAnswer:
    """Give each run's parameters and results in one row, with its series and its checks."""
    start = f"WITH chosen AS ({_chosen(request)})\n"
    values = f"""{start}\
SELECT run_id, name, audit_ok, part, key, value, text FROM chosen LEFT JOIN (
  SELECT run_id, 'param' AS part, key, value, text FROM run_params
  UNION ALL SELECT run_id, 'result', key, value, text FROM run_results) v USING (run_id)
ORDER BY created_at, run_id, part, key"""
    series = f"""{start}\
SELECT s.run_id, name, s.key AS series, points, last_step, m.value AS last, least, greatest FROM (
  SELECT run_id, name, created_at, key, count(*) AS points, max(step) AS last_step,
    min(value) AS least, max(value) AS greatest
  FROM chosen JOIN run_metrics USING (run_id) GROUP BY 1, 2, 3, 4) s
JOIN run_metrics m ON m.run_id = s.run_id AND m.key = s.key AND m.step = s.last_step
ORDER BY s.key, created_at, s.run_id"""
    checks = f"""{start}\
SELECT run_id, name, clause, ok, CAST(evidence AS TEXT) AS evidence
FROM chosen JOIN audit_verdicts USING (run_id) ORDER BY ok, clause, created_at, run_id"""
    totals = f"""{start}SELECT count(*) AS runs, count(*) FILTER (WHERE audit_ok) AS passed,
  count(*) FILTER (WHERE NOT audit_ok) AS failed FROM chosen"""
    not_finite = f"""{start}SELECT count(DISTINCT run_id) AS n
FROM chosen JOIN run_metrics USING (run_id) WHERE value IS NULL OR abs(value) > 1e308"""
    tables = {
        "runs": AnswerTable("Parameters and results", values, dict, extend=_by_run, whole=True),
        "series": AnswerTable("Series", series, dict),
        "checks": AnswerTable(
            "Checks", checks, lambda row: row | {"evidence": stored_json(row["evidence"])}
        ),
    }

    def findings() -> Iterator[str]:
        (n,) = query_rows(db, totals)
        if n["runs"]:
            states = {
                "passed every check": n["passed"],
                "failed a check": n["failed"],
                "had no checks (unaudited)": n["runs"] - n["passed"] - n["failed"],
            }
            parts = listing([f"{k:,} {state}" for state, k in states.items() if k])
            yield f"Of {count(n['runs'], 'finished run')}, {parts}."
        for row in tables["checks"].head(db)[:1] if n["failed"] else ():
            yield f"For example, the check {row['clause']!r} failed in run {named(row)}."
        if diverged := query_rows(db, not_finite)[0]["n"]:
            yield f"In {count(diverged, 'run')}, a series has points that are NaN or infinite."
        ended_badly = _chosen(request, "status = 'failed' AND NOT void AND NOT conflict")
        failed = f"SELECT count(*) AS n FROM ({ended_badly}) f"
        if stopped := query_rows(db, failed)[0]["n"]:
            yield (
                f"Left out: {count(stopped, 'run')} that ended in an error. "
                "`tracker runs --status failed` lists them."
            )

    return ResultsAnswer(
        "recorded runs",
        findings,
        tables,
        advice="Record one with `history.record` in Python.",
        runs_query=_chosen(request),
    )


def _by_run(values: Rows) -> Rows:
    """Turn a row for each value into a row for each run. A name that is taken gets a prefix."""
    rows = list(values.dicts())
    columns: dict[tuple[str, str], str] = {}
    for part, key in sorted({(row["part"], row["key"]) for row in rows if row["key"]}):
        columns[part, key] = f"{part}.{key}" if key in (*_HEAD, *columns.values()) else key
    wide: list[list[Row | None]] = []
    for head, group in groupby(rows, lambda row: [row[key] for key in _HEAD]):
        own = {(row["part"], row["key"]): stored_value(row) for row in group}
        wide.append([*head, *map(own.get, columns)])
    return Rows([*_HEAD, *columns.values()], wide)
