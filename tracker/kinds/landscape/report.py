"""The introduction of a report on landscape runs."""

from collections.abc import Sequence

from tracker.analysis.answer import query_rows
from tracker.analysis.filters import Filters
from tracker.analysis.report_part import Overview, ReportPart
from tracker.core.rows import Row
from tracker.core.text import count, listing
from tracker.store.database import Database


def overview(db: Database, filters: Filters, n_runs: int) -> Overview:
    """Say what the runs studied, and lead with the paper's comparisons only in its setting."""
    query = f"""SELECT landscape_type = 'votes' AS on_votes,
            coalesce(file_name, landscape_type) AS source, count(*) AS n,
            min(n_groups) AS fewest, max(n_groups) AS most, count(file_name) AS tables,
            count(*) FILTER (WHERE sample OR audit_form = 'groups') AS beyond,
            count(*) FILTER (WHERE rule <> 'own' OR kl > 0) AS remedies
        FROM landscape_runs {filters.clause()} GROUP BY 1, 2 ORDER BY 3 DESC, 2"""
    rows = query_rows(db, query)
    parts = [
        describe(own)
        for describe, on_votes in ((_of_votes, True), (_of_scores, False))
        if (own := [row for row in rows if bool(row["on_votes"]) == on_votes])
    ]
    beyond = 2 * sum(row["beyond"] for row in rows) >= n_runs
    leading = ["groups"] if beyond else ["q-windows", "claims"]
    leading[:0] = ["remedies"] * any(row["remedies"] for row in rows)
    return Overview(" ".join(parts), leading)


def _of_votes(rows: Sequence[Row]) -> str:
    sources = [row["source"] if row["tables"] else "a table given in Python" for row in rows]
    return (
        "If a model is retrained again and again on the items that people's votes favour, which "
        f"groups of raters gain, and is any left behind? This was estimated in {_runs(rows)}, from "
        f"the votes in {listing(sources, 4)}. Each gain is measured on held-out raters, whose "
        "votes played no part in the curation, and each gap between two groups is tested against "
        "shuffled labels."
    )


def _of_scores(rows: Sequence[Row]) -> str:
    sources = [
        f"the scores in {row['source']}" if row["tables"] else f"a {row['source']} landscape"
        for row in rows
    ]
    fewest, most = min(row["fewest"] for row in rows), max(row["most"] for row in rows)
    groups = f"{fewest} to {most} groups" if fewest < most else count(most, "group")
    return (
        "What happens to a model that is retrained again and again on its own outputs, as curated "
        f"for {groups} with different tastes? This was computed in {_runs(rows)}, on "
        f"{listing(sources, 4)}. A group keeps mass if the model still gives outputs that serve "
        "it, and its gain is the change in its mean reward, in standard deviations (SD)."
    )


def _runs(rows: Sequence[Row]) -> str:
    return count(sum(row["n"] for row in rows), "run")


REPORT = ReportPart(overview)
