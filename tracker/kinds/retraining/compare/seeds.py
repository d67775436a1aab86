"""Choosing the runs that a comparison covers: one for each setting and seed."""

import re
from collections.abc import Sequence
from textwrap import indent

from tracker.analysis.answer import ComparisonRequest, query_rows
from tracker.core.rows import Row
from tracker.core.text import count, differences, listing
from tracker.kinds.retraining.learners.base import learner_type
from tracker.store.annotations import OUTDATED
from tracker.store.database import Database

# By the column of `settings` that counts them, the runs that did not pass their audit.
NOT_PASSED = {
    "n_failed_audit": "with a failed audit",
    "n_cannot_tell": "whose audit cannot tell whether the model learned",
    "n_outdated": "marked as outdated",
}
COUNTED = "c.audit IN ('passed', 'excused')"  # whether a chosen run counts towards a conclusion

# The test of the uptake is there to catch a model that cannot learn. But a remedy often works by
# holding the model still, so the test is waived for a model that passed it in another chosen run.
_UPTAKE = "'uptake_above_noise'"
_LEARNER = "x.model_type, x.model, x.method, x.learning_rate, x.lora_rank"
_LEARNERS = f""", learners AS (
  SELECT DISTINCT {_LEARNER}
  FROM one_each JOIN retraining_runs x USING (run_id) JOIN audit_verdicts v USING (run_id)
  WHERE v.clause = {_UPTAKE} AND v.ok AND x.model_type IN ('transformers', 'gaussian_mixture')
)"""
_EXCUSED = f"""
    WHEN EXISTS (
      SELECT 1 FROM learners l WHERE l.model_type = x.model_type AND l.model = x.model
        AND coalesce(l.method, '') = coalesce(x.method, '')
        AND coalesce(l.learning_rate, 0) = coalesce(x.learning_rate, 0)
        AND coalesce(l.lora_rank, 0) = coalesce(x.lora_rank, 0)
    ) AND NOT EXISTS (
      SELECT 1 FROM audit_verdicts v
      WHERE v.run_id = c.run_id AND NOT v.ok AND v.clause <> {_UPTAKE}
    ) THEN 'excused'"""


def chosen(
    request: ComparisonRequest, untrained: bool = False, excusing: bool = False, pilots: bool = True
) -> str:
    """A WITH clause that gives the `chosen` runs, and their `settings`.

    Two machines can give two runs with one seed, and one of them is then chosen. A run's `audit` is
    passed, failed, undecided, or outdated if an upgrade marked it. A run of no rounds is only a
    forecast, so it is left out unless the `untrained` are asked for.

    With `excusing`, the audit is excused if its only fault is the uptake of a model that is known
    to learn. Without `pilots`, a run is left out if a longer one went on from its checkpoint.
    """
    own = ["outcome IS NOT NULL", *["rounds > 0"] * (not untrained)]
    if not pilots:
        where = request.filters.clause(*own, "weights_id IS NOT NULL")
        own.append(f"""(weights_id IS NULL OR (weights_id, rounds) IN (
  SELECT weights_id, max(rounds) FROM retraining_runs {where} GROUP BY weights_id))""")
    return f"""\
WITH one_each AS (
  SELECT replicate_id, seed, min(run_id) AS run_id, count(*) AS copies
  FROM retraining_runs
{indent(request.filters.clause(*own), "  ")}
  GROUP BY replicate_id, seed
){_LEARNERS * excusing}, chosen AS (
  SELECT c.replicate_id, c.run_id, c.copies, CASE
    WHEN c.run_id IN (SELECT run_id FROM run_tags WHERE key = '{OUTDATED}') THEN 'outdated'
    WHEN x.audit_ok THEN 'passed'{_EXCUSED * excusing}
    WHEN EXISTS (SELECT 1 FROM audit_verdicts v WHERE v.run_id = c.run_id AND v.outcome = 'failed')
      THEN 'failed'
    ELSE 'undecided' END AS audit
  FROM one_each c JOIN retraining_runs x USING (run_id)
), settings AS (
  SELECT replicate_id, min(run_id) AS run_id, count(*) AS seeds, sum(copies) - count(*) AS repeats,
    count(*) FILTER (WHERE audit = 'failed') AS n_failed_audit,
    count(*) FILTER (WHERE audit = 'undecided') AS n_cannot_tell,
    count(*) FILTER (WHERE audit = 'outdated') AS n_outdated,
    count(*) FILTER (WHERE audit = 'excused') AS n_uptake_excused
  FROM chosen GROUP BY replicate_id
)"""


def not_passed(settings: Sequence[Row]) -> str:
    """Count in words the runs of some settings that did not pass their audit, if any."""
    totals = {why: sum(row[column] for row in settings) for column, why in NOT_PASSED.items()}
    return listing([f"{count(n, 'run')} {why}" for why, n in totals.items() if n])


def excused(settings: Sequence[Row]) -> str:
    """A sentence on the runs of some settings that count although their uptake was unclear."""
    if not (n := sum(row["n_uptake_excused"] for row in settings)):
        return ""
    return (
        f"These results include {count(n, 'run')} in which the audit could not show that the model "
        "followed the curation. The same model, method and learning rate did learn in another run, "
        "and a remedy may work by holding the model still."
    )


def caveats(db: Database, request: ComparisonRequest) -> list[str]:
    """What every finding on the chosen runs' types of model must add."""
    query = f"SELECT DISTINCT model_type FROM retraining_runs {request.filters.clause()} ORDER BY 1"
    types = (row["model_type"] for row in query_rows(db, query))
    return [f"{caveat}." for own in types if (caveat := learner_type(own).caveat)]


def without_seed(name: str) -> str:
    """The name of a run's setting, which is the run's name without its seed."""
    return name.rpartition(" seed=")[0] or name


def named_by_columns(db: Database, request: ComparisonRequest) -> dict[str, str]:
    """By `replicate_id`, new names for settings of one name whose groups read different columns."""
    query = f"""{chosen(request, untrained=True)}
SELECT s.replicate_id, r.name, g.group_name, g.column_name
FROM settings s JOIN runs r USING (run_id) JOIN group_results g USING (run_id)
WHERE g.column_name IS NOT NULL ORDER BY g.position"""
    rows, found = query_rows(db, query), dict[str, str]()
    columns: dict[tuple[str, str], set[str]] = {}
    for row in rows:
        own = without_seed(row["name"]), row["group_name"]
        columns.setdefault(own, set()).add(row["column_name"])
    for row in rows:
        if len(columns[without_seed(row["name"]), row["group_name"]]) > 1:
            name: str = found.get(row["replicate_id"]) or row["name"]
            setting, words = without_seed(name), f"{row['group_name']}.column={row['column_name']}"
            found[row["replicate_id"]] = f"{setting} {words}{name.removeprefix(setting)}"
    return found


def distinguishing_names(names: Sequence[str]) -> tuple[str, list[str]]:
    """The words that the settings of these runs share, and a short name for each setting.

    The groups' own keys, such as their optima, are given only if nothing else differs.
    """
    whole = [without_seed(name) for name in names]
    brief = [re.sub(r" \S+\.[a-z]+=\S+", "", name) for name in whole]
    shared, own = differences(brief if len(set(brief)) == len(brief) else whole)
    first_group = shared.split(" ")[1:2] * (not all(own))  # so that no name is empty
    return shared, [" ".join([*first_group, each]).strip() or shared for each in own]
