"""The runs that a question about retraining covers, with one for each setting and seed."""

import re
from collections.abc import Sequence
from textwrap import indent

from tracker.core.kind import Overview
from tracker.core.text import count, differences, listing
from tracker.questions.answer import Ask, ask_rows
from tracker.questions.filters import Filters
from tracker.store.database import Database


def chosen(ask: Ask) -> str:
    """A WITH clause. Of two runs with one seed, which two machines can give, one counts."""
    return f"""\
WITH chosen AS (
  SELECT replicate_id, seed, min(run_id) AS run_id, count(*) AS copies
  FROM retraining_runs
{indent(ask.filters.clause("outcome IS NOT NULL"), "  ")}
  GROUP BY replicate_id, seed
), settings AS (
  SELECT replicate_id, min(run_id) AS run_id, count(*) AS seeds, sum(copies) - count(*) AS repeats
  FROM chosen GROUP BY replicate_id
)"""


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
