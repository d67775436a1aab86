"""The runs that a question about retraining covers, with one for each setting and seed."""

from textwrap import indent

from tracker.questions.answer import Ask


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
