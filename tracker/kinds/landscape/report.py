"""The introduction of a report on landscape runs."""

from collections.abc import Callable, Sequence

from tracker.analysis.answer import query_rows
from tracker.analysis.filters import Filters
from tracker.analysis.report_part import Exhibit, Overview, ReportPart, table_of
from tracker.core.rows import Row
from tracker.core.text import cell, count, listing, stored_json
from tracker.kinds.landscape.spec.resolved import ResolvedCuration, ResolvedGroup
from tracker.store.database import Database

_MOST_RUNS = 200  # whose groups are looked at
_IN_THE_PAPER = (
    'The theory under test is that of the paper "Curated Synthetic Data Doesn\'t Have to Collapse" '
    "(arXiv:2605.07724), in which the first of two groups does a share q of the curation."
)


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
    named = filters.clause("audit_form = 'groups'", "landscape_type <> 'votes'")
    groups = what_groups_want(db, f"SELECT run_id FROM landscape_runs {named}", wants)
    topics = [
        "people's votes" if row["on_votes"] else "a table of scores" if row["tables"] else "theory"
        for row in rows
    ]
    studied = " ".join([*parts, *[_IN_THE_PAPER] * (not beyond)])
    return Overview(studied, leading, [groups], listing(list(dict.fromkeys(topics))))


def wants(group: ResolvedGroup, column: str | None) -> str | None:
    """What a group wants, if its reward is a table's column or falls away from an optimum."""
    if group.optimum is not None:
        return f"points near {cell(group.optimum).replace('[', '(').replace(']', ')')}"
    return column and f"high scores in the table's column {column}"


def what_groups_want(
    db: Database, runs: str, wording: Callable[[ResolvedGroup, str | None], str | None]
) -> Exhibit:
    """Tabulate each group's taste in the runs that the query `runs` chooses."""
    query = f"""SELECT CAST(spec AS TEXT) AS spec, position, group_name, column_name
        FROM ({runs} ORDER BY 1 LIMIT {_MOST_RUNS}) AS chosen
        JOIN runs USING (run_id) JOIN group_results USING (run_id) ORDER BY position, group_name"""
    found: dict[tuple[str, str], set[str]] = {}
    for row in query_rows(db, query):
        spec = ResolvedCuration.model_validate(stored_json(row["spec"]))
        group = spec.each_group()[row["position"] - 1]
        if words := wording(group, row["column_name"]):
            found.setdefault((row["group_name"], words), set()).update(_served(group))
    rows = [
        {"group": name, "wants": words, "an output serves it if": "; or ".join(sorted(own)) or None}
        for (name, words), own in found.items()
    ]
    about = "Each group gives every output a reward, and prefers those with a higher one."
    return Exhibit("What each group wants", about, [table_of("", rows)])


def _served(group: ResolvedGroup) -> list[str]:
    if group.good is not None:
        return [f"its reward is at least {group.good:g}"]
    if group.top:
        return [f"it is as good as the best {100 * group.top:g}% at the start"]
    return [] if group.eps is None else [f"its reward is within {group.eps:g} of the best"]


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
