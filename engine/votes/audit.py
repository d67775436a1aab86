"""Whether the votes can carry a conclusion: enough raters, and rewards that predict."""

import numpy as np

from tracker.engine.verdict import Verdict
from tracker.engine.votes.design import Design
from tracker.engine.votes.inference import Estimate
from tracker.engine.votes.params import ENOUGH_RATERS, FOLDS, LEVEL

FORM = "votes"


def enough_raters(design: Design) -> Verdict:
    """Each group has enough raters, and a few of them do not cast nearly all its votes.

    The effective number of raters is (sum n)^2 / sum n^2, for their numbers of votes n.
    """
    group = design.panel.group
    votes = np.bincount(design.votes.rater, minlength=group.size)
    raters = np.bincount(group)
    effective = np.bincount(group, votes) ** 2 / np.bincount(group, votes**2)
    evidence = {
        "raters": raters.tolist(),
        "needed": ENOUGH_RATERS,
        "effective_raters": effective.tolist(),
        "effective_needed": FOLDS,
    }
    ok = raters.min() >= ENOUGH_RATERS and effective.min() >= FOLDS
    return Verdict(FORM, "enough_raters", bool(ok), evidence)


def rewards_predict(design: Design, squared_errors: Estimate) -> Verdict:
    """The rewards predict held-out votes better than a constant, by a one-sided jackknife test.

    `squared_errors` are the constant's and the rewards', by group. The skill is the share of the
    constant's squared error that the rewards remove. The test is over all groups' votes.
    """
    clause = "rewards_predict"
    if np.diff(design.means.first).max() < 2:
        return Verdict.cannot_tell(FORM, clause, "no item has votes from two raters")
    if not np.ptp(design.votes.score):
        return Verdict.cannot_tell(FORM, clause, "all votes are the same")

    def skill(errors: Estimate) -> Estimate:
        parts = ((x[..., 0, :], x[..., 1, :]) for x in errors)
        return Estimate(*((constant - own) / np.maximum(constant, 1e-9) for constant, own in parts))

    overall = skill(Estimate(*(x.sum(axis=-1, keepdims=True) for x in squared_errors)))
    by_group, p = skill(squared_errors), float(overall.p_above_zero()[0])
    evidence = {
        "skill": float(overall.value[0]),
        "p_value": p,
        "skill_by_group": by_group.value.tolist(),
        "p_value_by_group": by_group.p_above_zero().tolist(),
    }
    return Verdict(FORM, clause, p <= LEVEL, evidence)
