"""The introduction of a report: what was studied, the main findings, and why any audit failed."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tracker.analysis.answer import query_rows
from tracker.analysis.filters import Filters
from tracker.analysis.one_run import one_run
from tracker.analysis.report_part import report_part
from tracker.core.catalog import manifest_of, manifests
from tracker.core.rows import Row
from tracker.store.database import Database

_LIVE = "excluded IS NULL"
_HEADLINES, _MOST_CLAUSES = 3, 8


class Introduction(NamedTuple):
    """What was studied and found. `leading` names the comparisons that come first."""

    studied: list[str]
    headlines: list[str]
    leading: list[str]


def introduction(
    db: Database, filters: Filters, findings: Mapping[str, Sequence[str]]
) -> Introduction:
    """Build the report's introduction: a sentence for each kind, and three main findings."""
    query = f"""SELECT kind, count(*) AS n FROM runs {filters.clause(_LIVE)}
        GROUP BY 1 ORDER BY 2 DESC, 1"""
    kinds = [(manifest_of(row["kind"]), row["n"]) for row in query_rows(db, query)]
    overviews = [report_part(manifest).overview(db, filters, n) for manifest, n in kinds]
    # A kind without comparisons of its own leads with those of the shared tables.
    owned = {each.name for manifest, _ in kinds for each in manifest.comparisons}
    shared = [name for name in findings if name not in owned]
    by_kind = [
        [name for name in each.comparisons or shared if name in findings] for each in overviews
    ]
    firsts = [names[0] for names in by_kind if names]
    leading = list(dict.fromkeys([*firsts, *(name for names in by_kind for name in names)]))
    ranked = sorted(
        (n, place) for place, name in enumerate(leading) for n in range(len(findings[name]))
    )
    chosen = sorted(ranked[:_HEADLINES], key=lambda each: each[::-1])
    headlines = [findings[leading[place]][n] for n, place in chosen]
    return Introduction([each.studied for each in overviews], headlines, leading)


def failed_audits(db: Database, filters: Filters) -> list[Row]:
    """The clauses that fail most often, each with its number of runs and one run's reason."""
    forms = ", ".join([*filter(None, (each.deciding_form for each in manifests())), "form"])
    deciding = f"NOT ok AND NOT audit_ok AND form = coalesce(NULL, {forms}) AND {_LIVE}"
    query = f"""SELECT clause, count(*) AS n_runs, min(run_id) AS run_id
        FROM audit_verdicts JOIN run_details d USING (run_id)
        {filters.clause(deciding, run_id="d.run_id")}
        GROUP BY clause ORDER BY 2 DESC, 1 LIMIT {_MOST_CLAUSES}"""
    rows = query_rows(db, query)
    examples = (one_run(db, row["run_id"]) for row in rows)
    return [
        row | {"name": each.run["name"], "why": each.summary.failures[row["clause"]]}
        for row, each in zip(rows, examples, strict=True)
    ]
