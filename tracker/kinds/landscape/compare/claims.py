"""How often does each of the paper's claims hold, and where is it tightest?"""

from collections.abc import Iterator
from functools import cached_property
from itertools import groupby

from tracker.analysis.answer import Answer, AnswerTable, ComparisonRequest, named
from tracker.core.text import count, listing, number
from tracker.kinds.landscape.store.columns import STATUSES
from tracker.kinds.landscape.summary.findings import CLAIMS, STATUS_WORDS
from tracker.store.database import Database


class ClaimsAnswer(Answer):
    @cached_property
    def counts(self) -> dict[tuple[str, str], int]:
        """The number of runs, by claim and status."""
        return {(r["claim"], r["status"]): r["n_runs"] for r in self.table(None).head(self.db)}


def answer(db: Database, request: ComparisonRequest) -> ClaimsAnswer:
    """Count the runs by claim and status, and name the one with the least margin in each."""
    # Spelt with "=", SQLite tests the filters once a run. With NOT, it tests the margin first.
    live = request.filters.clause("void = FALSE AND conflict = FALSE")
    tight = request.filters.clause(
        "NOT void AND NOT conflict", "margin IN (SELECT least_margin FROM counted)"
    )
    order = " ".join(f"WHEN '{status}' THEN {n}" for n, status in enumerate(STATUSES))
    counts = f"""\
WITH counted AS (
  SELECT claim, status, count(*) AS n_runs, min(margin) AS least_margin
  FROM claim_verdicts
  {live}
  GROUP BY claim, status
), least AS (
  SELECT claim, status, margin AS least_margin, min(run_id) AS run_id
  FROM claim_verdicts
  {tight}
  GROUP BY claim, status, margin
)
SELECT claim, status, n_runs, least_margin, run_id,
  (SELECT name FROM runs WHERE runs.run_id = least.run_id) AS name
FROM counted LEFT JOIN least USING (claim, status, least_margin)
ORDER BY claim, CASE status {order} END"""

    table = AnswerTable("Claims", counts, dict)

    def findings() -> Iterator[str]:
        by_claim = groupby(table.head(db), lambda row: row["claim"])
        every = {claim: {row["status"]: row for row in group} for claim, group in by_claim}
        for claim, found in sorted(every.items(), key=lambda each: "violated" not in each[1]):
            order = [status for status in ("violated", *STATUSES) if status in found]
            parts = [
                f"{STATUS_WORDS[s].partition(',')[0]} in {count(found[s]['n_runs'], 'run')}"
                + " with a failed audit" * (s == "refused")
                for s in dict.fromkeys(order)
            ]
            words = f"The claim that {CLAIMS[claim]} ({claim}) {listing(parts)}."
            if edge := found.get("violated") or found.get("holds"):
                which = "worst" if "violated" in found else "tightest"
                words += f" Its {which} margin is {number(edge['least_margin'])} ({named(edge)})."
            yield words

    return ClaimsAnswer("landscape runs with claims", findings, {"counts": table})
