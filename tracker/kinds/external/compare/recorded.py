"""Reading the values of the runs that `compare results` covers."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from threading import Lock
from typing import Any

from tracker.analysis.answer import (
    AnswerTable,
    ComparisonRequest,
    UnmatchedOptionError,
    query_rows,
)
from tracker.core.catalog import manifests
from tracker.core.rows import Row
from tracker.core.summary import stored_value
from tracker.core.text import suggest
from tracker.kinds.external.compare import choosing, over_seeds
from tracker.kinds.external.compare.over_seeds import RESULT, SERIES, Average
from tracker.kinds.external.seeds import Run, Setting, settings_of
from tracker.store.database import Database
from tracker.store.readonly import literal

HEAD = ("run_id", "name", "audit_ok")
_OF_A_RUN = "run_id, name, audit_ok, status, created_at"
_TAGGED = "run_id IN (SELECT run_id FROM run_tags WHERE key = '{}')"
_FAILED = f"""status IN ('failed', 'died') AND NOT void AND NOT conflict
  AND NOT {_TAGGED.format("replaced")}"""


def chosen(request: ComparisonRequest, which: str = "excluded IS NULL") -> str:
    """A query for the runs that the comparison covers."""
    others = ", ".join(literal(kind.name) for kind in manifests() if kind.views)
    own = f"kind NOT IN ({others}) AND {which}"
    return f"SELECT {_OF_A_RUN} FROM runs {request.filters.clause(own)}"


class Recorded:
    """The chosen runs' values, read once and sorted into settings."""

    def __init__(self, db: Database, request: ComparisonRequest) -> None:
        self.db, self._request, self._lock = db, request, Lock()
        start = f"WITH chosen AS ({chosen(request)})\n"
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
            FROM ({chosen(self._request, _FAILED)}) f LEFT JOIN run_params USING (run_id)
            ORDER BY created_at, run_id"""
        return query_rows(self.db, query)

    @cached_property
    def incomplete(self) -> list[Row]:
        """The runs whose imported log is not whole."""
        cut = chosen(self._request, f"excluded IS NULL AND {_TAGGED.format('incomplete')}")
        return query_rows(self.db, f"{cut} ORDER BY created_at, run_id")

    @cached_property
    def settings(self) -> list[Setting]:
        both = chosen(self._request, f"(excluded IS NULL OR {_FAILED})")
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


def _params(rows: list[Row]) -> Iterator[tuple[list[Any], Row]]:
    for head, own in groupby(rows, lambda row: [row[key] for key in HEAD]):
        params = (row for row in own if row["part"] == "param" and row["key"] is not None)
        yield head, {row["key"]: stored_value(row) for row in params}
