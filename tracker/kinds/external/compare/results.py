"""Compare recorded runs, and the runs of any other kind that has no views of its own."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from threading import Lock
from typing import Any

from tracker.analysis.answer import (
    Answer,
    AnswerTable,
    ComparisonRequest,
    UnmatchedOptionError,
    named,
    query_rows,
)
from tracker.analysis.audience import Note, advice
from tracker.core.catalog import manifests
from tracker.core.rows import Row, Rows
from tracker.core.summary import stored_value
from tracker.core.text import count, listing, stored_json, suggest
from tracker.kinds.external.compare import choosing, over_seeds, sentences
from tracker.kinds.external.compare.over_seeds import RESULT, SERIES, Average
from tracker.kinds.external.seeds import Run, Setting, settings_of
from tracker.store.database import Database
from tracker.store.readonly import literal

_HEAD = ("run_id", "name", "audit_ok")
_OF_A_RUN = "run_id, name, audit_ok, status, created_at"
_MOST_SHARED_PARAMS = 8  # a table for people leaves out more than these, if all runs share them
_TAGGED = "run_id IN (SELECT run_id FROM run_tags WHERE key = '{}')"
_FAILED = f"""status IN ('failed', 'died') AND NOT void AND NOT conflict
  AND NOT {_TAGGED.format("replaced")}"""


def _chosen(request: ComparisonRequest, which: str = "excluded IS NULL") -> str:
    """A query for the runs that the comparison covers."""
    others = ", ".join(literal(kind.name) for kind in manifests() if kind.views)
    own = f"kind NOT IN ({others}) AND {which}"
    return f"SELECT {_OF_A_RUN} FROM runs {request.filters.clause(own)}"


class Recorded:
    """The chosen runs' values, read once and sorted into settings."""

    def __init__(self, db: Database, request: ComparisonRequest) -> None:
        self.db, self._request, self._lock = db, request, Lock()
        start = f"WITH chosen AS ({_chosen(request)})\n"
        values = f"""{start}\
SELECT run_id, name, audit_ok, part, key, value, text FROM chosen LEFT JOIN (
  SELECT run_id, 'param' AS part, key, value, text FROM run_params
  UNION ALL SELECT run_id, 'result', key, value, text FROM run_results) v USING (run_id)
ORDER BY created_at, run_id, part, key"""
        series = f"""{start}\
SELECT s.run_id, name, s.key AS series, points, last_step, m.value AS last, least, greatest,
  points - finite AS not_finite FROM (
  SELECT run_id, name, created_at, key, count(*) AS points, max(step) AS last_step,
    min(value) AS least, max(value) AS greatest,
    count(*) FILTER (WHERE abs(value) <= 1.7976931348623157e308) AS finite
  FROM chosen JOIN run_metrics USING (run_id) GROUP BY 1, 2, 3, 4) s
JOIN run_metrics m ON m.run_id = s.run_id AND m.key = s.key AND m.step = s.last_step
ORDER BY s.key, created_at, s.run_id"""
        self.values_table = AnswerTable("", values, dict, whole=True)
        self.series_table = AnswerTable("", series, dict, whole=True)

    @cached_property
    def values(self) -> list[Row]:
        return self.values_table.head(self.db)

    @cached_property
    def series(self) -> list[Row]:
        return self.series_table.head(self.db)

    @cached_property
    def failed(self) -> list[Row]:
        """The parameters of the runs that ended in an error, or whose process died."""
        query = f"""SELECT run_id, name, audit_ok, status, 'param' AS part, key, value, text
            FROM ({_chosen(self._request, _FAILED)}) f LEFT JOIN run_params USING (run_id)
            ORDER BY created_at, run_id"""
        return query_rows(self.db, query)

    @cached_property
    def incomplete(self) -> list[Row]:
        """The runs whose imported log is not whole."""
        cut = _chosen(self._request, f"excluded IS NULL AND {_TAGGED.format('incomplete')}")
        return query_rows(self.db, f"{cut} ORDER BY created_at, run_id")

    @cached_property
    def settings(self) -> list[Setting]:
        both = _chosen(self._request, f"(excluded IS NULL OR {_FAILED})")
        query = f"SELECT run_id, experiment FROM experiment_runs JOIN ({both}) c USING (run_id)"
        wanted, experiments = self._request.filters.experiments, defaultdict(list)
        for row in query_rows(self.db, f"{query} ORDER BY 2") if self.values else ():
            if wanted is None or row["experiment"] in wanted:
                experiments[row["run_id"]].append(row["experiment"])
        runs = [
            Run(run_id, name, experiment, params, failed, audit_ok)
            for rows, failed in ((self.values, False), (self.failed, True))
            for (run_id, name, audit_ok), params in _params(rows)
            for experiment in experiments[run_id] or ["no experiment"]
        ]
        cut = {row["run_id"] for row in self.incomplete}
        runs.sort(key=lambda run: run.run_id not in cut)  # a whole run of a seed outranks them
        over, names = self._request.options.get("over"), {k for run in runs for k in run.params}
        if over is not None and runs and over not in names:
            hint = suggest(str(over), sorted(names))
            raise UnmatchedOptionError("over", f"no run has a parameter {over!r}. {hint}")
        return settings_of(runs, over)

    @cached_property
    def varying(self) -> set[str]:
        """The series and results that are not the same number throughout."""
        seen: dict[str, set[float | None]] = defaultdict(set)
        for row in self.series:
            seen[row["series"]] |= {row["least"], row["greatest"], row["last"]}
        for row in (row for row in self.values if row["part"] == "result"):
            seen[row["key"]].add(row["value"])
        return {name for name, values in seen.items() if len(values) > 1}

    @cached_property
    def names(self) -> list[str]:
        """The series and results that the user chose, or else all, the most telling first."""
        every = [row["series"] for row in self.series]
        every += [row["key"] for row in self.values if row["part"] == "result"]
        ordered = choosing.by_interest(every, self.varying)
        return choosing.matching(self.patterns, ordered) if self.patterns else ordered

    @property
    def patterns(self) -> list[str]:
        return self._request.options.get("series") or []

    def measures(self) -> dict[tuple[str, str], list[Average]]:
        """Each setting's average, by the measure's kind and name, in the order of `names`."""
        with self._lock:  # tables are read in several threads
            return self._measures

    @cached_property
    def _measures(self) -> dict[tuple[str, str], list[Average]]:
        found: dict[tuple[str, str], list[Average]] = {
            (kind, name): [] for name in self.names for kind in (RESULT, SERIES)
        }
        wanted = set(self.names)
        results = [row for row in self.values if row["part"] == "result" and row["key"] in wanted]
        series = [row for row in self.series if row["series"] in wanted]
        for each in over_seeds.averages(self.db, self.settings, results, series):
            found[each.kind, each.name].append(each)
        return {key: own for key, own in found.items() if own}

    def telling(self, kind: str | None = None) -> list[list[Average]]:
        """The measures to lead with: those that were chosen, or else those that vary."""
        every = [own for (k, _), own in self.measures().items() if kind in (None, k)]
        varying = [own for own in every if own[0].name in self.varying]
        main = [own for own in varying if not choosing.is_bookkeeping(own[0].name)]
        return every if self.patterns else main or varying or every


@dataclass(frozen=True, kw_only=True)
class ResultsAnswer(Answer):
    """The comparison's answer, with what its pictures are drawn from."""

    recorded: Recorded


def answer(db: Database, request: ComparisonRequest) -> ResultsAnswer:
    """Give each run's parameters and results in one row, and each setting's means over seeds."""
    recorded = Recorded(db, request)
    checks = f"""WITH chosen AS ({_chosen(request)})
SELECT run_id, name, clause, ok, CAST(evidence AS TEXT) AS evidence
FROM chosen JOIN audit_verdicts USING (run_id) ORDER BY ok, clause, created_at, run_id"""
    by_run = _ByRun(recorded)

    def means() -> Rows:
        every = recorded.measures().values()
        return Rows(over_seeds.COLUMNS, [each.row() for own in every for each in own])

    def series() -> Rows:
        place = {name: n for n, name in enumerate(recorded.names)}
        rows = [row for row in recorded.series if row["series"] in place]
        columns = recorded.series_table.fetch(db, 1).columns
        return Rows.of(sorted(rows, key=lambda row: place[row["series"]]), columns)

    values_sql, series_sql = recorded.values_table.sql, recorded.series_table.sql
    tables = {
        "runs": AnswerTable(
            "Parameters and results", values_sql, by_run.display, whole=True, computed=by_run.rows
        ),
        "settings": _MeansTable(
            "Each setting over its seeds", values_sql, _shown_mean, whole=True, computed=means
        ),
        "series": AnswerTable(
            "Series",
            series_sql,
            lambda row: _rounded(row) | {"not_finite": row["not_finite"] or None},
            whole=True,
            computed=series,
        ),
        "checks": AnswerTable(
            "Checks", checks, lambda row: row | {"evidence": stored_json(row["evidence"])}
        ),
    }

    def findings() -> Iterator[str]:
        if recorded.values:
            averages = [each for own in recorded.measures().values() for each in own]
            yield from sentences.of_means(recorded.telling())
            yield from _of_checks(recorded, tables["checks"])
            yield from sentences.of_seeds(recorded.settings, averages)
            yield from _of_series(recorded)
            if n := len(by_run.hidden):
                yield Note(
                    f"The table of runs leaves out {n:,} parameters that do not differ."
                    + advice("CSV and JSON have them all.")
                )
        if stopped := len({row["run_id"] for row in recorded.failed if row["status"] == "failed"}):
            yield f"Left out: {count(stopped, 'run')} that ended in an error." + advice(
                "`tracker runs --status failed` lists them."
            )

    return ResultsAnswer(
        "recorded runs",
        findings,
        tables,
        advice="Record one with `history.record` in Python, or use `tracker import`.",
        recorded=recorded,
    )


def _of_checks(recorded: Recorded, checks: AnswerTable) -> Iterator[str]:
    audits = list({row["run_id"]: row["audit_ok"] for row in recorded.values}.values())
    states = {
        "passed every check": audits.count(True),
        "failed a check": audits.count(False),
        "had no checks (unaudited)": audits.count(None),
    }
    parts = listing([f"{n:,} {state}" for state, n in states.items() if n])
    yield f"Of {count(len(audits), 'finished run')}, {parts}."
    for row in checks.head(recorded.db)[:1] if False in audits else ():
        yield f"For example, the check {row['clause']!r} failed in run {named(row)}."


def _of_series(recorded: Recorded) -> Iterator[str]:
    if diverged := {row["run_id"] for row in recorded.series if row["not_finite"]}:
        yield f"In {count(len(diverged), 'run')}, a series has points that are NaN or infinite."
    if runs := recorded.incomplete:
        yield (
            f"The imported log is incomplete in {count(len(runs), 'run')}, such as "
            f"{named(runs[0])}." + advice("`tracker runs --tag incomplete` lists them.")
        )


def _params(rows: list[Row]) -> Iterator[tuple[list[Any], Row]]:
    for head, own in groupby(rows, lambda row: [row[key] for key in _HEAD]):
        params = (row for row in own if row["part"] == "param" and row["key"] is not None)
        yield head, {row["key"]: stored_value(row) for row in params}


def _shown_mean(row: Row) -> Row:
    """Leave out what the setting's label says, and the counts that are 0."""
    rare = {key: row[key] or None for key in over_seeds.COLUMNS[-5:]}
    return _rounded(row) | rare | {"experiment": None, "kind": None}


def _rounded(row: Row) -> Row:
    small = {key: x for key, x in row.items() if type(x) is float and abs(x) < 0.99}
    return row | {key: float(f"{x:.4g}") for key, x in small.items()}


class _MeansTable(AnswerTable):
    """People see this table only if it averages something. Otherwise it repeats the others."""

    def blocks(self, db: Database, most: int | None) -> tuple[list[tuple[str, Rows]], bool]:
        averaged = any(row["seeds"] + row["diverged"] + row["failed"] > 1 for row in self.head(db))
        return super().blocks(db, most) if averaged else ([], False)


class _ByRun:
    """Turns a row for each value into a row for each run. A name that is taken gets a prefix."""

    def __init__(self, recorded: Recorded) -> None:
        self._recorded = recorded

    @cached_property
    def _columns(self) -> dict[tuple[str, str], str]:
        columns: dict[tuple[str, str], str] = {}
        taken = set(_HEAD)
        for part, key in sorted({(r["part"], r["key"]) for r in self._recorded.values if r["key"]}):
            columns[part, key] = f"{part}.{key}" if key in taken else key
            taken.add(key)
        return columns

    @cached_property
    def hidden(self) -> dict[str, None]:
        """The parameters that people need not see, if there are many: those with one value."""
        seen = defaultdict(set)
        for row in (row for row in self._recorded.values if row["part"] == "param"):
            seen[self._columns["param", row["key"]]].add((row["value"], row["text"]))
        shared = [name for name, values in seen.items() if len(values) == 1]
        return dict.fromkeys(shared if shared[_MOST_SHARED_PARAMS:] else ())

    def rows(self) -> Rows:
        wide: list[list[Row | None]] = []
        for head, group in groupby(self._recorded.values, lambda row: [row[key] for key in _HEAD]):
            own = {(row["part"], row["key"]): stored_value(row) for row in group}
            wide.append([*head, *map(own.get, self._columns)])
        return Rows([*_HEAD, *self._columns.values()], wide)

    def display(self, row: Row) -> Row:
        return row | self.hidden
