"""Which groups of a family are left worse off, and in which runs."""

import math
from collections.abc import Iterator
from statistics import NormalDist

from tracker.core.rows import Row
from tracker.core.text import count
from tracker.kinds.landscape.compare.families import Family
from tracker.kinds.landscape.summary import wording

_LEAST_EXACT = 0.005  # in SD: a smaller loss is printed as 0.00


def by_run(family: Family) -> dict[str, list[Row]]:
    """For each run's id, the rows of the groups that are clearly worse off than at the start.

    On a sample, each 95% interval is widened for the number of intervals in the family
    (Bonferroni), so that a large sweep does not find a loser by chance. The gains of a retraining
    run are those of one seed and have no interval, so they name no loser.
    """
    tests = sum(row["ci_high"] is not None for run in family.runs for row in run.groups)
    z = NormalDist().inv_cdf
    widening = z(0.025 / max(tests, 1)) / z(0.025)

    def loses(row: Row) -> bool:
        if row["gain"] is None or not family.is_computed:
            return False
        if row["horizon"] is None:
            return row["gain"] <= -_LEAST_EXACT
        margin = math.inf if row["ci_high"] is None else row["ci_high"] - row["gain"]
        return row["gain"] + widening * margin < 0

    return {run.id: [row for row in run.groups if loses(row)] for run in family.runs}


def clause(family: Family) -> str | None:
    """Name the losers and the largest loss. None if no group is clearly worse off."""
    if not (losses := [row for rows in by_run(family).values() for row in rows]):
        return None
    worst = min(losses, key=lambda row: row["gain"])
    amount = f"{worst['gain']:+z.2f} SD"
    if worst["ci_high"] is not None:
        amount += f" (95% interval: {wording.interval(worst['ci_low'], worst['ci_high'])})"
    if not family.runs[1:]:
        names = wording.some([wording.group(row["group_name"]) for row in losses])
        if not losses[1:]:
            return f"{names} is worse off than at the start: {amount}"
        return f"{names} are worse off than at the start. {_largest(worst, amount)}"
    run = next(run for run in family.runs if run.id == worst["run_id"])
    where = [f"with {worst['share']:.0%} of the curation"] * bool(
        {*family.varying} & {*family.shares}
    )
    where += filter(None, [run.label([k for k in family.varying if k not in family.shares][:3])])
    each = wording.some([*in_runs(family, losses, "is worse off than at the start")])
    return f"{each}. {', '.join([_largest(worst, amount), *where])}"


def _largest(row: Row, amount: str) -> str:
    return f"The largest loss is {amount}, for {wording.group(row['group_name'])}"


def in_runs(family: Family, rows: list[Row], what: str) -> Iterator[str]:
    """Count some rows by group, as in "a is lost in 4 of 9 runs" and then "b in 2"."""
    names = [row["group_name"] for row in rows]
    for n, name in enumerate(sorted(dict.fromkeys(names), key=lambda name: -names.count(name))):
        of_all = f" of {count(len(family.runs), 'run')}" * (not n)
        yield f"{wording.group(name)}{f' {what}' * (not n)} in {names.count(name):,}{of_all}"
