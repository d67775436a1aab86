"""Checking a stored retraining run, and comparing two people's runs of one identity."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tracker.core.checker import Check
from tracker.core.jobs import Computed, Context, Job, Record
from tracker.core.rows import Row
from tracker.core.tolerance import Tolerance, between, recomputed
from tracker.engine.numerics import Floats
from tracker.engine.retraining.learner import Batch
from tracker.engine.retraining.rounds import Retraining
from tracker.errors import TrackerError
from tracker.kinds import RETRAINING
from tracker.kinds.landscape.store.group_schema import LABELS
from tracker.kinds.retraining.compute import records
from tracker.kinds.retraining.compute.computer import RetrainingComputer, loop_of, run_whole
from tracker.kinds.retraining.learners.base import LEARNERS
from tracker.kinds.retraining.learners.recorded import Finished
from tracker.kinds.retraining.rewards.base import REWARDS, RewardType, rewards_in
from tracker.kinds.retraining.rewards.rescoring import apart, tolerance
from tracker.kinds.retraining.rewards.samples import stored_rounds
from tracker.kinds.retraining.rewards.scoring import Scorer
from tracker.kinds.retraining.store.checkpoints import Checkpoints, Damaged

# A mixture's fit is iterative, and a limit is certified to 1e-9.
_TOLERANCE = Tolerance(1e-7, ignored={"model", "weights_id", "replicate_id", *LABELS})


def between_runs(first: Record, second: Record) -> str | None:
    """Runs with `draws` drew and picked the same, so only their rewards can still differ."""
    if "draws" not in first.spec:
        return between(first, second, _TOLERANCE)
    ours, theirs = (each.arrays.get("sample_reward", np.zeros((0, 4))) for each in (first, second))
    return _other_reward(ours, theirs[:, 3], first.spec)


def _other_reward(stored: Floats, again: Floats, spec: Row) -> str | None:
    if len(stored) != len(again):
        return "sample_reward: not the same samples"
    differs = np.zeros(len(stored), bool)
    for position, keys in enumerate(rewards_in(spec), 1):
        if (own := stored[:, 2] == position).any():
            precision = (REWARDS.get(keys["type"]) or RewardType).precision(keys)
            differs[own] = apart(stored[own, 3], again[own], tolerance(stored[own, 3], precision))
    for n in np.flatnonzero(differs)[:1]:
        t, sample, position, reward = stored[n].tolist()
        return (
            f"the reward of group {position:.0f} for sample {sample:.0f} of round {t:.0f}: "
            f"{reward!r} against {float(again[n])!r}"
        )
    return None


class RetrainingVerifier:
    """Computes a run again if that would repeat it.

    Otherwise it scores and picks its samples again, and checks any weights that are kept here.
    """

    def __init__(self, inputs: Mapping[str, Any], options: Row) -> None:
        self._inputs, self._options = inputs, options
        self._computer, self._rewards = RetrainingComputer(inputs), dict[Any, Any]()

    def __call__(self, record: Record) -> Check:
        if record.run["result_version"] < RETRAINING.result_version:
            return Check("an earlier method gave its audit and its uptake", None, skipped=True)
        spec = record.spec
        type_, rewards = LEARNERS[spec["model"]["type"]], rewards_in(spec)
        absent = next(
            filter(
                None, (REWARDS[r["type"]].unavailable_reason(r, self._options) for r in rewards)
            ),
            None,
        )
        prompts, misscored = type_.prompts_of(spec["model"], self._inputs), None
        has_samples = "retraining_sample" in record.rows
        if rewards and has_samples and not absent:
            try:
                misscored = self._misscored(record)
            except TrackerError as error:
                absent = str(error)
        if type_.repeats and not type_.saves and not absent:
            return Check(
                "computed again",
                misscored or recomputed(self._computer, record.job(), record, _TOLERANCE),
            )
        if not has_samples:
            return Check(
                absent or "it stores no samples, and its training would not repeat",
                None,
                skipped=True,
            )
        batches = {t: batch for t, batch, _ in stored_rounds(record, prompts)}

        def pick_again(job: Job, context: Context) -> Computed:
            own, loop = {key: value for key, value in spec.items() if key != "draws"}, loop_of(spec)
            learner = Finished([batch for t, batch in batches.items() if t != records.REAL])
            learner.examples = batches.get(records.REAL)
            retraining = run_whole(Retraining(learner, _stored, loop, learner.done), loop, context)
            if "draws" in spec and records.draws(retraining) != spec["draws"]:
                raise TrackerError(
                    "the stored samples or picks are not those that the run's identity names"
                )
            losses = record.arrays["retraining_round"][:, 5].tolist()
            return records.of_rounds(job, own, loop, retraining, prompts, losses)

        how = (
            f"picked again from the stored rewards ({absent})"
            if absent
            else "scored and picked again"
        )
        difference = misscored or recomputed(pick_again, record.job(), record, _TOLERANCE)
        return Check(how, difference or _changed_weights(record, batches))

    def _misscored(self, record: Record) -> str | None:
        names = [row["group_name"] for row in record.rows["group_result"]]
        score = Scorer(record.spec, {}, self._inputs, names, self._rewards)
        again = [
            score.of_samples(score.samples(*each)).ravel()
            for each in stored_rounds(record, score.prompts)
        ]
        return _other_reward(record.arrays["sample_reward"], np.concatenate(again), record.spec)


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
            if np.array_equal(journal.batches[t].texts, batches[t].texts):
                saved.check_weights(t, journal)
        except Damaged as damage:
            if saved.folder(t).exists():  # a run that is under way deletes its earlier rounds
                return f"the checkpoint of round {t} is damaged: {damage}"
    return None


def _stored(batch: Batch) -> Any:
    return batch.rewards
