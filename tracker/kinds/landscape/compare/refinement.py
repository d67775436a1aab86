"""Do the results on a grid stand for the continuum?"""

from collections.abc import Iterator
from functools import cached_property

from tracker.analysis.answer import Answer, AnswerTable, ComparisonRequest, named, query_rows
from tracker.analysis.audience import Note, advice
from tracker.core.rows import Row
from tracker.core.text import count
from tracker.store.database import Database

_MASSES = ("a_final", "b_final", "m_final", "a_limit", "b_limit", "m_limit")


class RefinementAnswer(Answer):
    @cached_property
    def worst_runs(self) -> list[Row]:
        """The first rows of the table, which have the largest grid errors."""
        return self.table(None).head(self.db)


def answer(db: Database, request: ComparisonRequest) -> RefinementAnswer:
    """Tabulate how the masses of each refined run change between its three grids."""

    def change(low: str, high: str) -> str:
        """The largest difference in a mass between two grids."""
        each = (f"SELECT abs({high}.{mass} - {low}.{mass}) AS x" for mass in _MASSES)
        return "(SELECT max(x) FROM (\n    {}) AS changes)".format("\n    UNION ALL ".join(each))

    def levels(most: int | None) -> str:
        first = f" ORDER BY grid_error DESC, run_id LIMIT {most}" if most else ""
        return f"""\
SELECT r.run_id, r.name, r.audit_ok, r.grid_error,
  c.n AS n_coarse, b.n AS n_base, f.n AS n_fine,
  c.a_final AS a_coarse, b.a_final AS a_base, f.a_final AS a_fine,
  {change("c", "b")} AS coarse_to_base,
  {change("b", "f")} AS base_to_fine,
  (SELECT count(*) FROM claim_verdicts v
   WHERE v.run_id = r.run_id AND v.status = 'unresolved') AS n_unresolved
FROM (
  SELECT run_id, name, audit_ok, grid_error FROM landscape_runs
  {request.filters.clause("refine")}{first}
) AS r
JOIN grid_levels c ON c.run_id = r.run_id AND c.level = 'coarse'
JOIN grid_levels b ON b.run_id = r.run_id AND b.level = 'base'
JOIN grid_levels f ON f.run_id = r.run_id AND f.level = 'fine'
ORDER BY r.grid_error DESC, r.run_id"""

    totals = f"""\
SELECT count(*) FILTER (WHERE refine) AS refined, count(*) FILTER (WHERE NOT refine) AS alone
FROM landscape_runs {request.filters.clause()}"""
    unresolved = f"""\
SELECT count(DISTINCT run_id) AS n FROM claim_verdicts
{request.filters.clause("status = 'unresolved' AND NOT void AND NOT conflict")}"""

    def findings() -> Iterator[str]:
        (n,) = query_rows(db, totals)
        if n["refined"]:
            worst, (split,) = table.head(db)[0], query_rows(db, unresolved)
            yield (
                f"Over {count(n['refined'], 'refined run')}, the largest difference in a mass "
                f"between two grids is {worst['grid_error']:.3g} ({named(worst)})."
            )
            if split["n"]:
                yield (
                    f"In {count(split['n'], 'run')} the grids disagree on a claim."
                    + advice("Raise landscape.n.")
                )
            else:
                yield "No claim is left unresolved by the grids."
        if n["alone"]:
            yield Note(
                f"{count(n['alone'], 'run')} had refine = false, and stand for their own "
                "grid alone."
            )

    table = AnswerTable("Grids, largest error first", levels(None), _run, limited=levels)
    return RefinementAnswer("runs on a grid", findings, {"levels": table})


def _run(row: Row) -> Row:
    changes = {key: float(f"{row[key]:.2g}") for key in ("coarse_to_base", "base_to_fine")}
    shrinks = row["base_to_fine"] < row["coarse_to_base"] or row["base_to_fine"] < 1e-12
    start = {key: row[key] for key in ("run_id", "name")}
    return start | changes | {"shrinks": shrinks, "unresolved": row["n_unresolved"]}
