"""How often does each of the paper's claims hold, and where is it tightest?"""

from collections.abc import Iterator
from itertools import groupby

from tracker.core.text import count, number
from tracker.kinds.landscape.findings import STATUSES
from tracker.questions.answer import Answer, AnswerTable, Ask, named
from tracker.store.database import Database


def answer(db: Database, ask: Ask) -> Answer:
    """Count the runs by claim and status, and name the one with the least margin in each."""
    # Spelt with "=", SQLite tests the filters once a run. With NOT, it tests the margin first.
    live = ask.filters.clause("void = FALSE AND conflict = FALSE")
    tight = ask.filters.clause(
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
        for claim, group in groupby(table.head(db), lambda row: row["claim"]):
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

    return Answer("landscape runs", findings, {"counts": table})
