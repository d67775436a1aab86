"""What a retraining run found, in plain words."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from tracker.core.headlines import Headlines
from tracker.core.rows import Row
from tracker.core.summary import undecided
from tracker.core.text import count
from tracker.kinds.landscape.summary import wording

CAUSES = {
    "rewards_finite_and_varied": (
        "a reward is not finite, or is the same for every sample at the start"
    ),
    "basins_start_filled": "a basin is empty at the start",
    "uptake_above_noise": (
        "the model did not move towards what was picked by more than sampling noise explains"
    ),
    "samples_whole": (
        "half or more of the last round's texts are empty, were cut off at max_tokens, or repeat "
        "one word or phrase"
    ),
}
_UNDECIDED = (
    ". The audit cannot tell whether the model learned, since curation asked for no more change "
    "than sampling noise makes"
)
_ANECDOTE = "One seed is an anecdote"


def for_findings(groups: Sequence[Row], not_passed: Sequence[Row]) -> Row:
    """The columns that `gist` and `finding` need beside those of `retraining_run`.

    `not_passed` has the run's rows of `verdict` that are not ok.
    """
    reasons = {verdict["clause"]: undecided(verdict) for verdict in not_passed}
    clauses = [clause for clause in CAUSES if clause in reasons]
    lost = [group["group_name"] for group in groups if group["kept"] is False]
    unsampled = [g["group_name"] for g in groups if g["kept"] and not g["mass_final"]]
    return {
        "lost_groups": wording.some(lost) or None,
        "unsampled_groups": wording.some(unsampled) or None,
        "failed_clauses": " ".join(each for each in clauses if not reasons[each]) or None,
        "undecided_clauses": " ".join(each for each in clauses if reasons[each]) or None,
    }


def gist(run: Row) -> str:
    """What a run found, without its numbers, so that like runs give the same words."""
    if run["outcome"] is None:
        return "the audit fails: a reward is not finite at the start, so nothing was trained"
    if run["lost_groups"]:
        return f"the last round has no sample for {run['lost_groups']}{_audit(run)}"
    if run["unsampled_groups"]:
        return (
            f"no group is lost for good, though the last round has no sample for "
            f"{run['unsampled_groups']}{_audit(run)}"
        )
    return f"every group is kept{_audit(run)}"


def finding(run: Row, groups: Sequence[Row], n_samples: int | None) -> str:
    """What a run found, with each group's share of the last round's `n_samples`."""
    if run["outcome"] is None or not n_samples:
        return gist(run)
    first = next((group for group in groups if group["mass_final"]), None)
    bound = f"mass under {_percent(mass_bound(n_samples))}, with 95% confidence"

    def fate(group: Row) -> str:
        if group["mass_final"]:
            return f"has {_percent(group['mass_final'])}" + " of the samples" * (group is first)
        if group["kept"]:
            return f"has no sample ({bound}) but can return"
        landscape = "; the landscape keeps it" * group["forecast_kept"]
        return f"is lost from round {group['lost_at']:,} ({bound}{landscape})"

    each = [f"{group['group_name']} {fate(group)}" for group in groups]
    return (
        f"after {count(run['rounds'], 'round')}, {wording.some(each)}{_uptake(run)}{_audit(run)}. "
        f"{_ANECDOTE}"
    )


def mass_bound(n_samples: int) -> float:
    """The one-sided 95% bound on the mass of a basin that none of so many samples is in."""
    return -math.expm1(math.log(0.05) / n_samples)


def _percent(mass: float) -> str:
    return f"{mass:.1%}" if mass >= 0.001 else f"{100 * mass:.2g}%"


def _uptake(run: Row) -> str:
    if run["uptake"] is None or run["undecided_clauses"]:
        return ""
    value, margin = run["uptake"], 1.96 * run["uptake_noise"]
    return (
        f". The model made {value:z.0%} of the change that curation asked for (95% interval "
        f"{value - margin:z.0%} to {value + margin:z.0%})"
    )


def _audit(run: Row) -> str:
    failed = (run["failed_clauses"] or "").split()
    words = "".join(f". The audit fails on {clause}, since {CAUSES[clause]}" for clause in failed)
    return words + _UNDECIDED * bool(run["undecided_clauses"])


class RetrainingTally(Headlines):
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
