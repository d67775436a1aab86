"""The runs that a question about retraining covers, with one for each setting and seed."""

import re
from collections.abc import Sequence
from textwrap import indent

from tracker.analysis.answer import ComparisonRequest, ask_rows
from tracker.analysis.filters import Filters
from tracker.analysis.report_part import Overview
from tracker.core.rows import Row
from tracker.core.text import count, differences, listing
from tracker.store.annotations import OUTDATED
from tracker.store.database import Database


def chosen(ask: ComparisonRequest) -> str:
    """A WITH clause. Of two runs with one seed, which two machines can give, one is chosen.

    Its `standing` is outdated (an upgrade marked it), passed, failed or undecided.
    """
    return f"""\
WITH one_each AS (
  SELECT replicate_id, seed, min(run_id) AS run_id, count(*) AS copies
  FROM retraining_runs
{indent(ask.filters.clause("outcome IS NOT NULL"), "  ")}
  GROUP BY replicate_id, seed
), chosen AS (
  SELECT c.replicate_id, c.run_id, c.copies, CASE
    WHEN c.run_id IN (SELECT run_id FROM run_tags WHERE key = '{OUTDATED}') THEN 'outdated'
    WHEN x.audit_ok THEN 'passed'
    WHEN EXISTS (SELECT 1 FROM audit_verdicts v WHERE v.run_id = c.run_id AND v.outcome = 'failed')
      THEN 'failed'
    ELSE 'undecided' END AS standing
  FROM one_each c JOIN retraining_runs x USING (run_id)
), settings AS (
  SELECT replicate_id, min(run_id) AS run_id, count(*) AS seeds, sum(copies) - count(*) AS repeats,
    count(*) FILTER (WHERE standing = 'failed') AS n_failed_audit,
    count(*) FILTER (WHERE standing = 'undecided') AS n_cannot_tell,
    count(*) FILTER (WHERE standing = 'outdated') AS n_outdated
  FROM chosen GROUP BY replicate_id
)"""


def not_passed(settings: Sequence[Row]) -> str:
    """The runs of some settings that did not pass their audit, in words. Empty if all did."""
    reasons = {
        "n_failed_audit": "with a failed audit",
        "n_cannot_tell": "whose audit cannot tell whether the model learned",
        "n_outdated": "marked as outdated",
    }
    totals = {why: sum(row[column] for row in settings) for column, why in reasons.items()}
    return listing([f"{count(n, 'run')} {why}" for why, n in totals.items() if n])


def without_seed(name: str) -> str:
    """A run's name as that of its setting."""
    return name.rpartition(" seed=")[0] or name


def told_apart(names: Sequence[str]) -> tuple[str, list[str]]:
    """The words that the settings of these runs share, and a short name for each setting.

    The groups' own keys, such as their optima, are given only if nothing else differs.
    """
    whole = [without_seed(name) for name in names]
    brief = [re.sub(r" \S+\.[a-z]+=\S+", "", name) for name in whole]
    shared, own = differences(brief if len(set(brief)) == len(brief) else whole)
    first_group = shared.split(" ")[1:2] * (not all(own))  # so that no name is empty
    return shared, [" ".join([*first_group, each]).strip() or shared for each in own]


def overview(db: Database, filters: Filters, n_runs: int) -> Overview:
    """What the runs studied.

    The chance of survival leads where there are seeds enough to tell it.
    """
    query = f"""SELECT model, max(rounds) AS rounds, count(DISTINCT replicate_id) AS settings
        FROM retraining_runs {filters.clause()} GROUP BY model ORDER BY count(*) DESC, model"""
    rows = ask_rows(db, query)
    settings = sum(row["settings"] for row in rows)
    studied = (
        f"A model ({listing([row['model'] for row in rows], 4)}) was retrained on its own "
        "samples, as groups with different tastes picked them, for up to "
        f"{count(max(row['rounds'] for row in rows), 'round')}: {count(n_runs, 'run')} of "
        f"{count(settings, 'setting')}. A group's mass is the share of the samples that serve it, "
        "and the forecast is what the theory's landscape predicts."
    )
    if n_runs >= 10 * settings:
        return Overview(studied, ["survival", "forecast"])
    return Overview(studied, ["forecast", "survival"])
