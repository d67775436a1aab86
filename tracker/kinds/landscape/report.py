"""The introduction of a report on landscape runs."""

from tracker.analysis.answer import ask_rows
from tracker.analysis.filters import Filters
from tracker.analysis.report_part import Overview, ReportPart
from tracker.core.text import count, listing
from tracker.store.database import Database


def overview(db: Database, filters: Filters, n_runs: int) -> Overview:
    """Say what the runs studied, and lead with the paper's comparisons only in its setting."""
    query = f"""SELECT coalesce(file_name, landscape_type) AS source, count(*) AS n,
            min(n_groups) AS fewest, max(n_groups) AS most, count(file_name) AS tables,
            count(*) FILTER (WHERE sample OR audit_form = 'groups') AS beyond
        FROM landscape_runs {filters.clause()} GROUP BY 1 ORDER BY 2 DESC, 1"""
    rows = ask_rows(db, query)
    sources = [
        f"the scores in {row['source']}" if row["tables"] else f"a {row['source']} landscape"
        for row in rows
    ]
    fewest, most = min(row["fewest"] for row in rows), max(row["most"] for row in rows)
    groups = f"{fewest} to {most} groups" if fewest < most else count(most, "group")
    studied = (
        "What happens to a model that is retrained again and again on its own outputs, as picked "
        f"by {groups} with different tastes? This was computed in {count(n_runs, 'run')}, on "
        f"{listing(sources, 4)}. A group keeps mass if the model still gives outputs that serve "
        "it, and its gain is the change in its mean reward, in standard deviations (SD)."
    )
    beyond = 2 * sum(row["beyond"] for row in rows) >= n_runs
    return Overview(studied, ["groups"] if beyond else ["q-windows", "claims"])


REPORT = ReportPart(overview)
