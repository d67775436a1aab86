"""The audit of a retraining run, and what its last round says of each basin."""

import numpy as np

from tracker.engine.groups.rule import solver_verdicts
from tracker.engine.numerics import Floats
from tracker.engine.retraining import texts
from tracker.engine.retraining.baseline import MEAN
from tracker.engine.retraining.learner import Batch
from tracker.engine.retraining.params import Loop
from tracker.engine.retraining.rounds import Trajectory
from tracker.engine.retraining.uptake import movements, uptake
from tracker.engine.verdict import Verdict

FORM = "retraining"
SCORED_CLAUSE = "last_step_scored"  # only in a run that measures a training by another method
CLAUSES = (
    "rewards_finite_and_varied",
    "basins_start_filled",
    "uptake_above_noise",
    "samples_whole",
)
_CLEAR_UPTAKE = 3  # standard errors, which a frozen model reaches in about one run in 700


def audit(trajectory: Trajectory, loop: Loop, last: Batch | None = None) -> list[Verdict]:
    """Check the clauses. `last` has the last round's samples, if they are texts.

    No clause of a table depends on what it drew. Its fit needs no test, and leaving out its unlucky
    seeds would bias every chance of survival.
    """
    sds, masses = trajectory.start.sd.tolist(), trajectory.start.masses.tolist()
    verdicts = [
        Verdict(FORM, CLAUSES[0], min(sds) > 0, {"sds": sds}),
        Verdict(FORM, CLAUSES[1], min(masses) > 0, {"masses": masses}),
    ]
    if trajectory.drawn and (loop.rounds or not loop.steps):  # a forecast alone learns nothing
        verdicts.append(_uptake_above_noise(trajectory, loop))
    if last and last.texts is not None:
        verdicts.append(samples_whole(last))
    errors = trajectory.forecast.solver_error, *trajectory.solver_errors
    return verdicts + solver_verdicts(FORM, *errors)


def _uptake_above_noise(trajectory: Trajectory, loop: Loop) -> Verdict:
    if not loop.rounds:
        return Verdict.cannot_tell(FORM, CLAUSES[2], "the model was never fitted")
    found = movements(trajectory, loop)
    passes = {m: each.is_detectable and each.moved > each.least for m, each in found.items()}
    m = max(found, key=lambda m: (passes[m], found[m].asked / found[m].needed))
    best = found[m]
    evidence: dict[str, object] = {"measure": "mean rewards" if m == MEAN else "masses"}
    evidence |= {"by_round": best.round, "asked_sd": best.asked, "asked_must_exceed": best.needed}
    if not best.is_detectable:
        reason = "the change that curation asked for is within sampling noise"
        return Verdict.cannot_tell(FORM, CLAUSES[2], reason, evidence)
    evidence = {"moved_sd": best.moved, "must_exceed": best.least} | evidence
    ok, (value, noise) = passes[m], uptake(trajectory, loop)
    if not ok and value is not None and noise:
        # One round can miss a model that moved before it or after it. The uptake has them all.
        evidence |= {"uptake_z": value / noise, "uptake_z_must_exceed": _CLEAR_UPTAKE}
        ok = value / noise > _CLEAR_UPTAKE
    return Verdict(FORM, CLAUSES[2], ok, evidence)


def samples_whole(last: Batch) -> Verdict:
    """The clause that most of the last texts have words, have an end, and do not loop."""
    looping = texts.repetitive(last)
    whole = texts.share(last, ~(looping | texts.broken(last) | texts.wordless(last)))
    evidence = {"share_whole": whole, "share_repetitive": texts.share(last, looping)}
    return Verdict(FORM, CLAUSES[3], whole > 0.5, evidence | {"must_exceed": 0.5})


def lost_at(masses: Floats) -> int | None:
    """The first round from which a basin has no sample, or None if the last round has some."""
    return None if masses[-1] else int(np.flatnonzero(masses).max(initial=-1)) + 1
