"""Compare recorded runs, and the runs of any other kind that has no views of its own."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from tracker.analysis.answer import (
    Answer,
    AnswerTable,
    ComparisonRequest,
    named,
)
from tracker.analysis.audience import Note, advice
from tracker.core.rows import Row, Rows
from tracker.core.summary import stored_value
from tracker.core.text import count, listing, stored_json
from tracker.kinds.external.compare import over_seeds, sentences
from tracker.kinds.external.compare.recorded import HEAD, Recorded, chosen
from tracker.store.database import Database

_MOST_SHARED_PARAMS = 8  # a table for people leaves out more than these, if all runs share them


@dataclass(frozen=True, kw_only=True)
class ResultsAnswer(Answer):
    """The comparison's answer, with what its pictures are drawn from."""

    recorded: Recorded


def answer(db: Database, request: ComparisonRequest) -> ResultsAnswer:
    """Give each run's parameters and results in one row, and each setting's means over seeds."""
    recorded = Recorded(db, request)
    checks = f"""WITH chosen AS ({chosen(request)})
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
        taken = set(HEAD)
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
        for head, group in groupby(self._recorded.values, lambda row: [row[key] for key in HEAD]):
            own = {(row["part"], row["key"]): stored_value(row) for row in group}
            wide.append([*head, *map(own.get, self._columns)])
        return Rows([*HEAD, *self._columns.values()], wide)

    def display(self, row: Row) -> Row:
        return row | self.hidden
