"""Which runs break the assumption that rho_t < 1, above all those whose audit passed?"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tracker.analysis.answer import Answer, AnswerTable, ComparisonRequest, named, query_rows
from tracker.analysis.filters import Filters
from tracker.core.rows import Row
from tracker.core.text import count, number
from tracker.kinds.landscape.compare.q_windows import IN_THE_PAPER, left_out
from tracker.store.database import Database

_MOST_CURVES = 8


class RhoCurves(NamedTuple):
    """Some runs, each with its rows (t, rho_t, log_m_t).

    They are the first in which rho reaches 1, or else those that come closest. `has_more` says that
    it reaches 1 in further runs.
    """

    runs: list[tuple[Row, list[Row]]]
    reach_one: bool
    has_more: bool


@dataclass(frozen=True, kw_only=True)
class RhoAnswer(Answer):
    filters: Filters

    @cached_property
    def curves(self) -> RhoCurves:
        violating = self.table(None).head(self.db)
        closest = f"""SELECT * FROM landscape_runs {self.filters.clause("rho_max IS NOT NULL")}
            ORDER BY rho_max DESC LIMIT {_MOST_CURVES}"""
        trace = "SELECT t, rho_t, log_m_t FROM trace_rows WHERE run_id = '{}' ORDER BY t"
        runs = violating[:_MOST_CURVES] or query_rows(self.db, closest)
        traces = [(run, query_rows(self.db, trace.format(run["run_id"]))) for run in runs]
        return RhoCurves(traces, bool(violating), len(violating) > _MOST_CURVES)


def answer(db: Database, request: ComparisonRequest) -> RhoAnswer:
    """List the runs in which rho reaches 1, with those that passed their audit first."""
    where = request.filters.clause()
    violations = f"""\
SELECT run_id, name, audit_ok, persistent, first_t, last_t, n_steps, rho_max, rho_max_t, rho_limit
FROM rho_violations
{where}
ORDER BY audit_ok DESC, persistent DESC NULLS LAST, rho_max DESC, run_id"""
    totals = f"""\
SELECT count(*) AS runs,
  count(*) FILTER (WHERE n_violations > 0 OR persistent) AS violate,
  count(*) FILTER (WHERE audit_ok AND (n_violations > 0 OR persistent)) AS passed,
  count(*) FILTER (WHERE audit_ok AND persistent) AS persistent,
  count(*) FILTER (WHERE audit_ok AND persistent AND n_violations = 0) AS hidden,
  count(*) FILTER (WHERE audit_ok AND n_violations > 0 AND NOT persistent) AS passing,
  count(*) FILTER (WHERE audit_ok AND n_violations > 0 AND persistent IS NULL) AS finite
FROM landscape_runs {request.filters.clause(IN_THE_PAPER)}"""

    table = AnswerTable("Violations", violations, _run)

    def findings() -> Iterator[str]:
        (n,) = query_rows(db, totals)
        if n["runs"]:
            yield from counted(n)
        yield from left_out(db, request.filters, "rho")

    def counted(n: Row) -> Iterator[str]:
        if not n["violate"]:
            yield (
                f"In all {count(n['runs'], 'run')}, every atom outside the basins shrinks at "
                "every step (rho < 1)."
            )
            return
        yield (
            "The theory assumes that every atom outside the basins shrinks at every step (rho < "
            f"1). In {n['violate']:,} of {count(n['runs'], 'run')} some do not; {n['passed']:,} "
            "of those passed their audit."
        )
        if n["persistent"]:
            worst = table.head(db)[0]
            yield (
                f"In {count(n['persistent'], 'run')} with a passed audit this goes on in the "
                "limit, so mass can stay outside the basins. The highest rho among them is "
                f"{number(worst['rho_max'])} ({named(worst)})."
            )
        if n["hidden"]:
            yield f"In {n['hidden']:,} of those no computed step shows it: only the limit does."
        if n["passing"]:
            yield (
                f"In {count(n['passing'], 'run')} with a passed audit, some atoms outside the "
                "basins grow at first. This stops, and does not affect the outcome."
            )
        if n["finite"]:
            yield (
                f"For {count(n['finite'], 'run')} with finite K, it is not known whether it stops."
            )

    return RhoAnswer(
        "landscape runs in the paper's setting",
        findings,
        {"violations": table},
        filters=request.filters,
    )


def _run(row: Row) -> Row:
    when = f"{row['first_t']}-{row['last_t']}" if row["n_steps"] else "limit only"
    start = {key: row[key] for key in ("run_id", "name", "audit_ok", "persistent")}
    return start | {"when": when, "n_steps": row["n_steps"], "rho_max": row["rho_max"]}
