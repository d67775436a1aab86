"""The introduction of a report's chapter: what was studied and found, and why any audit failed."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tracker.analysis.answer import query_rows
from tracker.analysis.audience import Preface
from tracker.analysis.filters import Filters
from tracker.analysis.one_run import one_run
from tracker.analysis.report_part import Overview, report_part
from tracker.analysis.report_terms import settings_in
from tracker.core.catalog import manifest_of, manifests
from tracker.core.manifest import Manifest
from tracker.core.text import count, listing
from tracker.store.database import Database

_LIVE = "excluded IS NULL"
_HEADLINES, _MOST_CLAUSES = 3, 8
_STATES = {"conflict": "in conflict with another", "running": "still running", "died": "that died"}


class Totals(NamedTuple):
    """A number of runs, and a sentence on those among them that no finding covers, if any."""

    n_runs: int
    left_out: str

    def __str__(self) -> str:
        return count(self.n_runs, "run")


def totals(db: Database, filters: Filters) -> Totals:
    """Count the chosen runs."""
    query = f"""SELECT excluded, count(*) AS n FROM runs {filters.clause()}
        GROUP BY 1 ORDER BY 2 DESC, 1"""
    rows = query_rows(db, query)
    apart = [f"{row['n']:,} {_STATES.get(own, own)}" for row in rows if (own := row["excluded"])]
    left_out = f"The findings leave out some runs: {listing(apart)}." * bool(apart)
    return Totals(sum(row["n"] for row in rows), left_out)


def overviews(db: Database, filters: Filters) -> list[tuple[Manifest, Overview]]:
    """What the runs of each kind studied, beginning with the kind that has most."""
    query = f"""SELECT kind, count(*) AS n FROM runs {filters.clause(_LIVE)}
        GROUP BY 1 ORDER BY 2 DESC, 1"""
    kinds = [(manifest_of(row["kind"]), row["n"]) for row in query_rows(db, query)]
    return [(each, report_part(each).overview(db, filters, n)) for each, n in kinds]


def leading(kinds: Sequence[tuple[Manifest, Overview]], answered: Sequence[str]) -> list[str]:
    """The comparisons that say most: each kind's first, and then its others."""
    # A kind without comparisons of its own leads with those of the shared tables.
    owned = {each.name for manifest, _ in kinds for each in manifest.comparisons}
    shared = [name for name in answered if name not in owned]
    by_kind = [
        [name for name in each.comparisons or shared if name in answered] for _, each in kinds
    ]
    firsts = [names[0] for names in by_kind if names]
    return list(dict.fromkeys([*firsts, *(name for names in by_kind for name in names)]))


def headlines(findings: Sequence[Sequence[str]]) -> list[str]:
    """Choose the main findings of some comparisons: the first of each, then the second."""
    findings = [list(_with_prefaces(own)) for own in findings]
    ranked = sorted((n, place) for place, own in enumerate(findings) for n in range(len(own)))
    chosen = sorted(ranked[:_HEADLINES], key=lambda each: each[::-1])
    return list(dict.fromkeys(findings[place][n] for n, place in chosen))


def _with_prefaces(findings: Sequence[str]) -> Iterator[str]:
    rest = iter(findings)
    for each in rest:
        yield f"{each} {next(rest, '')}".strip() if isinstance(each, Preface) else each


def _in_plain_words(failure: str) -> str:
    """Why a clause failed. After a cause in words, evidence follows only if it is a setting."""
    cause, _, evidence = failure.partition("; measured: ")
    return failure if settings_in(evidence.partition(" = ")[0] + "=") else cause


def failed_audits(db: Database, filters: Filters) -> list[str]:
    """A sentence on each of the clauses that fail most often, with one run's reason."""
    forms = ", ".join([*filter(None, (each.deciding_form for each in manifests())), "form"])
    deciding = f"NOT ok AND NOT audit_ok AND form = coalesce(NULL, {forms}) AND {_LIVE}"
    query = f"""SELECT clause, count(*) AS n_runs, min(run_id) AS run_id
        FROM audit_verdicts JOIN run_details d USING (run_id)
        {filters.clause(deciding, run_id="d.run_id")}
        GROUP BY clause ORDER BY 2 DESC, 1"""
    rows, found = query_rows(db, query), []
    for row in rows[:_MOST_CLAUSES]:
        example = one_run(db, row["run_id"])
        found.append(
            f"The clause {row['clause']} does not pass in {count(row['n_runs'], 'run')}. In run "
            f"{row['run_id'][:8]} ({example.run['name']}), "
            f"{_in_plain_words(example.summary.failures[row['clause']])}."
        )
    rest = [row["clause"] for row in rows[_MOST_CLAUSES:]]
    return found + [f"Other clauses that do not pass: {listing(rest)}."] * bool(rest)
