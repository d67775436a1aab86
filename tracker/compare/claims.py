"""How often does each of the paper's claims hold, and where is it tightest?"""

from collections.abc import Iterator
from itertools import groupby

from tracker.compare.answer import Answer, Ask, Table, ask_rows, named
from tracker.store.database import Database
from tracker.text import count, number

STATUSES = ("holds", "violated", "unresolved", "not_applicable", "refused")


def answer(db: Database, ask: Ask) -> Answer:
    def where(*own: str) -> str:
        return ask.filters.clause("NOT void AND NOT conflict", *own)

    order = " ".join(f"WHEN '{status}' THEN {n}" for n, status in enumerate(STATUSES))
    counts = f"""\
WITH counted AS (
  SELECT claim, status, count(*) AS n_runs, min(margin) AS least_margin
  FROM claim_verdicts
  {where()}
  GROUP BY claim, status
), least AS (
  SELECT claim, status, min(run_id) AS run_id
  FROM claim_verdicts JOIN counted USING (claim, status)
  {where("margin = least_margin", "margin IN (SELECT least_margin FROM counted)")}
  GROUP BY claim, status
)
SELECT claim, counted.status, n_runs, least_margin, run_id, name
FROM counted LEFT JOIN least USING (claim, status) LEFT JOIN runs USING (run_id)
ORDER BY claim, CASE counted.status {order} END"""

    def findings() -> Iterator[str]:
        for claim, group in groupby(ask_rows(db, counts), lambda row: row["claim"]):
            found = {row["status"]: row for row in group}
            if worst := found.get("violated"):
                margin = f"worst margin {number(worst['least_margin'])}: {named(worst)}"
                held = found.get("holds", {"n_runs": 0})["n_runs"]
                yield (
                    f"{claim} is violated in {count(worst['n_runs'], 'run')} ({margin}), and "
                    f"holds in {held:,}."
                )
            elif tight := found.get("holds"):
                margin = f"tightest margin {number(tight['least_margin'])}: {named(tight)}"
                yield (
                    f"{claim} holds in {count(tight['n_runs'], 'run')} and is violated in none "
                    f"({margin})."
                )
            else:
                yield f"{claim} could be decided in no run."

    return Answer("landscape runs", findings, {"counts": Table("Claims", counts, dict)})
