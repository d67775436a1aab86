"""Checking a retraining run, as far as its training would repeat."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tracker.core.checker import Check, Checker, Verifier
from tracker.core.jobs import Computed, Computer, Context, Inputs, Job, Record, attempt
from tracker.core.rows import Row
from tracker.core.tolerance import Tolerance, between
from tracker.engine.numerics import Floats
from tracker.engine.retraining.learner import Batch
from tracker.engine.retraining.rounds import Retraining
from tracker.errors import TrackerError
from tracker.history.identifiers import is_anonymised
from tracker.kinds import RETRAINING
from tracker.kinds.landscape.store.group_schema import LABELS
from tracker.kinds.retraining.check import earlier_release
from tracker.kinds.retraining.compute import records
from tracker.kinds.retraining.compute.computer import own_rewards, run_all
from tracker.kinds.retraining.learners.recorded import RecordedRounds
from tracker.kinds.retraining.rewards.base import Scoring, has_secrets, reward_type
from tracker.kinds.retraining.rewards.rescoring import apart, tolerance
from tracker.kinds.retraining.rewards.samples import stored_rounds
from tracker.kinds.retraining.spec.resolved import ResolvedRetraining
from tracker.kinds.retraining.store.checkpoints import Checkpoints
from tracker.kinds.retraining.store.schema import retraining_round
from tracker.store.journal.snapshot import Damaged

# A mixture's fit is iterative, and a limit is certified to 1e-9.
_TOLERANCE = Tolerance(1e-7, ignored={"model", "weights_id", "replicate_id", *LABELS})
# An anonymous bundle rewrites names in the spec, of which these columns are hashes.
_OF_ANONYMOUS = replace(_TOLERANCE, ignored={*_TOLERANCE.ignored, "request_id", "lineage_id"})
_LOSS = retraining_round.columns.keys()[1:].index("loss")


class RetrainingChecker(Checker):
    def disagreement(self, first: Record, second: Record) -> str | None:
        spec = ResolvedRetraining.model_validate(first.spec)
        if not spec.draws:
            return between(*earlier_release.comparable(first, second), _TOLERANCE)
        # Both drew and picked the same, so only their rewards can still differ.
        ours, theirs = (r.arrays.get("sample_reward", np.zeros((0, 4))) for r in (first, second))
        return _reward_difference(ours, theirs[:, 3], spec.rewards)

    def verifier(self, computer: Computer, inputs: Inputs, options: Row) -> Verifier:
        return _Verifier(computer, inputs, options)


class _Verifier:
    """Computes a run again if that would repeat it.

    Otherwise it scores and picks its samples again, and checks any weights that are kept here.
    """

    def __init__(self, computer: Computer, inputs: Inputs, options: Row) -> None:
        self._computer, self._inputs, self._options = computer, inputs, options
        self._rewards: dict[str, Scoring] = {}

    def __call__(self, record: Record) -> Check:
        spec = ResolvedRetraining.model_validate(record.spec)
        prompts = spec.learner.prompts_of(spec.model, self._inputs)
        has_samples = "retraining_sample" in record.rows
        is_old = record.run["result_version"] < RETRAINING.result_version
        if is_old and (reason := earlier_release.unverifiable_reason(spec, record, prompts)):
            return Check(reason, None, skipped=True)
        unscored, difference = self._score_again(spec, record, is_old)
        computer, batches = self._computer, {}
        repeats = spec.learner.repeats and not spec.learner.saves and not has_secrets(spec.model)
        if repeats and not unscored:
            how = "computed again"
        elif has_samples:
            batches = {t: batch for t, batch, _ in stored_rounds(record, prompts)}
            computer = partial(_pick_again, record, batches, prompts)
            how = "scored and picked again"
            if unscored:
                how = f"picked again from the stored rewards ({unscored})"
        else:
            reason = unscored or "it stores no samples, and its training would not repeat"
            return Check(reason, None, skipped=True)
        if is_old:
            unchecked, found = earlier_release.compare(computer, spec, record, prompts, _TOLERANCE)
            return Check(f"{how}, but for {unchecked} of an earlier release", difference or found)
        named = f"{record.run['spec']} {record.rows['retraining_run']}"
        allowed = _OF_ANONYMOUS if is_anonymised(named) else _TOLERANCE
        difference = difference or _recomputed(computer, record, allowed)
        return Check(how, difference or _changed_weights(record, batches))

    def _score_again(
        self, spec: ResolvedRetraining, record: Record, is_old: bool
    ) -> tuple[str | None, str | None]:
        """Give why the stored samples cannot be scored again, or else any difference found."""
        for keys in spec.rewards:
            if is_old and not reward_type(keys).is_fixed:
                return "its rewards were called in another way", None
            if reason := reward_type(keys).unavailable_reason(keys, self._options):
                return reason, None
        if not spec.rewards or "retraining_sample" not in record.rows:
            return None, None
        names = [row["group_name"] for row in record.rows["group_result"]]
        score = spec.scorer({}, self._inputs, names, self._rewards)
        try:
            rounds = stored_rounds(record, score.prompts)
            again = np.concatenate([score.of_samples(score.samples(*r)).ravel() for r in rounds])
        except TrackerError as error:
            return str(error), None
        return None, _reward_difference(record.arrays["sample_reward"], again, spec.rewards)


def _recomputed(computer: Computer, stored: Record, allowed: Tolerance) -> str | None:
    again = attempt(computer, stored.job())
    fresh = Record({"audit_ok": again.audit_ok}, again.rows, again.arrays)
    return again.error or between(*earlier_release.comparable(stored, fresh), allowed)


def _pick_again(
    record: Record, batches: Mapping[int, Batch], prompts: Sequence[str], job: Job, context: Context
) -> Computed:
    """Compute a run from its stored samples and rewards, with no training."""
    spec = ResolvedRetraining.requested(job)
    learner, loop = (
        RecordedRounds([b for t, b in batches.items() if t != records.REAL]),
        spec.loop(),
    )
    learner.examples = batches.get(records.REAL)
    retraining = run_all(Retraining(learner, own_rewards, loop, learner.done), loop, context)
    if (draws := record.spec.get("draws")) and records.draws(retraining) != draws:
        raise TrackerError(
            "the stored samples or picks are not those that the run's identity names"
        )
    losses = record.arrays["retraining_round"][:, _LOSS].tolist()
    return records.of_rounds(job, spec, loop, retraining, prompts, losses)


def _reward_difference(stored: Floats, again: Floats, rewards: Sequence[Row]) -> str | None:
    if len(stored) != len(again):
        return "sample_reward: not the same samples"
    differs = np.zeros(len(stored), bool)
    for position, keys in enumerate(rewards, 1):
        if (own := stored[:, 2] == position).any():
            precision = reward_type(keys).precision(keys)
            differs[own] = apart(stored[own, 3], again[own], tolerance(stored[own, 3], precision))
    for n in np.flatnonzero(differs)[:1]:
        t, sample, position, reward = stored[n].tolist()
        return (
            f"the reward of group {position:.0f} for sample {sample:.0f} of round {t:.0f}: "
            f"{reward!r} against {float(again[n])!r}"
        )
    return None


def _changed_weights(record: Record, batches: Mapping[int, Batch]) -> str | None:
    """Check the run's checkpoints on this machine, if it has any.

    The folder may be that of a run of the same spec which drew other samples, and is then left out.
    """
    if not (weights_id := record.rows["retraining_run"][0]["weights_id"]):
        return None
    saved = Checkpoints(weights_id)
    for t in (t for t in saved.rounds() if t in batches):
        try:
            journal = saved.journal(t)
            if np.array_equal(journal.rounds[t].batch.texts, batches[t].texts):
                saved.check_weights(t, journal)
        except Damaged as damage:
            if saved.folder(t).exists():  # a run that is under way deletes its earlier rounds
                return f"the checkpoint of round {t} is damaged: {damage}"
    return None
