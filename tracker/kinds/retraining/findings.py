"""What a retraining run found, in plain words."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tracker.core.rows import Row
from tracker.core.summary import Tally
from tracker.core.text import count
from tracker.groups import wording

CAUSES = {
    "rewards_finite_and_varied": (
        "a reward is not finite, or is the same for every sample at the start"
    ),
    "basins_start_filled": "a basin has no sample at the start",
    "uptake_above_noise": (
        "the model did not move towards what was picked by more than sampling noise explains"
    ),
    "samples_whole": (
        "half or more of the last round's texts are empty or were cut off at max_tokens"
    ),
}
_ANECDOTE = "One seed is an anecdote"


def for_findings(groups: Sequence[Row], failed: Sequence[str]) -> Row:
    """The columns that `gist` and `finding` need beside those of `retraining_run`."""
    lost = [group["group_name"] for group in groups if group["kept"] is False]
    clauses = " ".join(clause for clause in CAUSES if clause in failed)
    return {"lost_groups": wording.some(lost) or None, "failed_clauses": clauses or None}


def gist(run: Row) -> str:
    """What a run found, without its numbers, so that like runs give the same words."""
    if run["outcome"] is None:
        return "the audit fails: a reward is not finite at the start, so nothing was trained"
    lost = f"the last round has no sample for {run['lost_groups']}"
    return (lost if run["lost_groups"] else "every group is kept") + _audit(run)


def finding(run: Row, groups: Sequence[Row]) -> str:
    """What a run found, with each group's share of the last round's samples."""
    if run["outcome"] is None:
        return gist(run)
    first = next((group for group in groups if group["kept"]), None)
    each = [
        f"{group['group_name']} has {group['mass_final']:.1%}"
        + " of the samples" * (group is first)
        if group["kept"]
        else f"{group['group_name']} is lost from round {group['lost_at']:,}"
        + " (where the landscape keeps it)" * group["forecast_kept"]
        for group in groups
    ]
    if run["uptake"] is None:
        took = "The change that curation asked for is within sampling noise"
    else:
        took = (
            f"The model made {run['uptake']:z.0%} of the change that curation asked for, give or "
            f"take {run['uptake_noise']:.0%}"
        )
    return (
        f"after {count(run['rounds'], 'round')}, {wording.some(each)}. {took}{_audit(run)}. "
        f"{_ANECDOTE}"
    )


def _audit(run: Row) -> str:
    failed = (run["failed_clauses"] or "").split()
    return "".join(f". The audit fails on {clause}, since {CAUSES[clause]}" for clause in failed)


class RetrainingTally(Tally):
    """Also says whether the launch has seeds enough to tell a chance."""

    def __init__(self) -> None:
        super().__init__()
        self._seeds: Counter[str] = Counter()

    def gist(self, row: Row) -> str:
        return row["finding"] if row["error"] else gist(row)

    def add(self, row: Row) -> Row:
        self._seeds.update(
            [row["replicate_id"]] * bool(row["outcome"] and row["model_type"] != "recorded")
        )
        return super().add(row)

    def sentences(self) -> Iterator[str]:
        yield from super().sentences()
        if max(self._seeds.values(), default=0) == 1:
            yield (
                "Each setting has a single seed, which is an anecdote. With seed = [0, 1, 2] and "
                "more, `tracker compare survival` gives each group's chance of being kept."
            )
