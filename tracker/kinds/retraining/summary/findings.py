"""What a retraining run found, in plain words."""

import math
from collections.abc import Sequence

from tracker.core.rows import Row
from tracker.core.summary import undecided
from tracker.core.text import count
from tracker.kinds.landscape.summary import wording
from tracker.kinds.retraining.learners.base import learner_type
from tracker.kinds.retraining.summary import bands

CAUSES = {
    "rewards_finite_and_varied": (
        "a reward is not finite, or is the same for every sample at the start"
    ),
    "basins_start_filled": "a basin is empty at the start",
    "uptake_above_noise": (
        "the model did not move towards what was picked by more than sampling noise explains"
    ),
    "samples_whole": (
        "half or more of the last round's texts have no words, were cut off at max_tokens, or "
        "repeat one word or phrase"
    ),
    "model_sound": (
        "the model has degenerated: in some round its replies repeated their own words, or were "
        "gibberish to the starting model"
    ),
    "solver_converged": "the rule's solver did not converge, so picks and forecasts may be wrong",
}
_UNDECIDED = (
    ". The audit cannot tell whether the model learned, since curation asked for no more change "
    "than sampling noise makes"
)
_WEAK = ", which suggests that it learned, but is weaker evidence than the audit asks for"
_ANECDOTE = "One seed is an anecdote"
# A loss is clear at so many standard errors. That leaves room for several groups, and for the
# variance within prompts, which is too low by half if each has two replies.
_CLEAR, _FEWEST_SAMPLES = 3, 20


def is_clear_loss(
    gain: float, sd_start: float, variance: float | None, n_start: int, n_last: int
) -> bool:
    """Whether a gain is below 0 by more than the sampling noise of the first and last rounds."""
    if variance is None or min(n_start, n_last) < _FEWEST_SAMPLES:
        return False
    return gain < -_CLEAR * math.sqrt(1 / n_start + variance / sd_start / sd_start / n_last)


def headline(
    run: Row,
    groups: Sequence[Row],
    not_passed: Sequence[Row],
    n_samples: int | None,
    outlook: Sequence[Row],
    worse_off: Sequence[str],
) -> Row:
    """Add its `finding`, and the columns behind that, to a row of `retraining_run`.

    `not_passed` has the run's rows of `verdict` that are not ok. `n_samples` is the size of its
    last round. `outlook` has the last rows of its latest forecast with bands, if it has one.
    `worse_off` names the groups that have a clear loss.
    """
    reasons = {verdict["clause"]: undecided(verdict) for verdict in not_passed}
    clauses = [clause for clause in CAUSES if clause in reasons]
    lost = [group["group_name"] for group in groups if group["kept"] is False]
    unsampled = [g["group_name"] for g in groups if g["kept"] and not g["mass_final"]]
    row = run | {
        "masses_final": wording.by_name(groups, "mass_final"),
        "lost_groups": wording.some(lost) or None,
        "unsampled_groups": wording.some(unsampled) or None,
        "worse_off_groups": wording.some(worse_off) or None,
        "failed_clauses": " ".join(each for each in clauses if not reasons[each]) or None,
        "undecided_clauses": " ".join(each for each in clauses if reasons[each]) or None,
        "forecast": bands.forecast(outlook)
        if outlook and outlook[0]["t"] > run["rounds"]
        else None,
    }
    return row | {"finding": _finding(row, groups, n_samples)}


def gist(run: Row) -> str:
    """What a run found, without its numbers, so that like runs give the same words."""
    return _outcome(run) + _caveat(run)


def _caveat(run: Row) -> str:
    caveat = learner_type(run["model_type"]).caveat
    return caveat and f". {caveat}"


def _outcome(run: Row) -> str:
    if run["outcome"] is None:
        return "the audit fails: a reward is not finite at the start, so nothing was trained"
    if not run["rounds"] and run["forecast"]:
        return f"nothing was trained{_audit(run)}"
    if run["lost_groups"]:
        return f"the last round has no sample for {run['lost_groups']}{_losers(run)}{_audit(run)}"
    if run["unsampled_groups"]:
        return (
            f"no group is lost for good, though the last round has no sample for "
            f"{run['unsampled_groups']}{_losers(run)}{_audit(run)}"
        )
    return f"every group is kept{_losers(run, ', but the')}{_audit(run)}"


def _losers(run: Row, opening: str = ". The") -> str:
    if not run["worse_off_groups"]:
        return ""
    return f"{opening} model is worse than at the start for {run['worse_off_groups']}"


def _finding(run: Row, groups: Sequence[Row], n_samples: int | None) -> str:
    """What a run found, with each group's share of the last round's `n_samples`."""
    if run["outcome"] is None or not n_samples:
        return gist(run)
    if not run["rounds"] and run["forecast"]:
        return f"{run['forecast']}{_audit(run)}{_caveat(run)}"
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
        f"after {count(run['rounds'], 'round')}, {wording.some(each)}{_losers(run)}{_uptake(run)}"
        f"{_audit(run)}. {_ANECDOTE}{_caveat(run)}"
    )


def mass_bound(n_samples: int) -> float:
    """The one-sided 95% bound on the mass of a basin that has none of `n_samples` samples."""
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
    ) + _WEAK * (value > margin and "uptake_above_noise" in (run["failed_clauses"] or ""))


def _audit(run: Row) -> str:
    failed = (run["failed_clauses"] or "").split()
    words = "".join(f". The audit fails on {clause}, since {CAUSES[clause]}" for clause in failed)
    return words + _UNDECIDED * bool(run["undecided_clauses"])
