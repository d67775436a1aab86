"""Checking a stored retraining run, and comparing two people's runs of one identity."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from tracker.core.agreement import Tolerance, between, recomputed
from tracker.core.jobs import Computed, Context, Job, Record
from tracker.core.kind import Check
from tracker.core.rows import Row
from tracker.engine.retraining.learner import Batch
from tracker.engine.retraining.rounds import Retraining
from tracker.errors import TrackerError
from tracker.groups.schema import LABELS
from tracker.kinds.retraining import records
from tracker.kinds.retraining.computing import RetrainingComputer, loop_of, run_whole
from tracker.kinds.retraining.learners.base import LEARNERS
from tracker.kinds.retraining.learners.recorded import Finished
from tracker.kinds.retraining.rewards import REWARDS, rewards_in
from tracker.kinds.retraining.scoring import Scorer

# A mixture's fit is iterative, and a limit is certified to 1e-9.
_TOLERANCE = Tolerance(1e-7, ignored={"model", "weights_id", "replicate_id", *LABELS})
_REWARDS_APART = 2e-3  # a classifier's logit, on other hardware


def between_runs(first: Record, second: Record) -> str | None:
    """Runs with `draws` drew and picked the same, so only their rewards can still differ."""
    if "draws" not in first.spec:
        return between(first, second, _TOLERANCE)
    ours, theirs = (each.arrays.get("sample_reward", np.zeros((0, 4))) for each in (first, second))
    return _other_reward(ours, theirs[:, 3])


def _other_reward(stored: Any, again: Any) -> str | None:
    if len(stored) != len(again):
        return "sample_reward: not the same samples"
    for n in np.flatnonzero(~np.isclose(stored[:, 3], again, _REWARDS_APART, _REWARDS_APART))[:1]:
        t, sample, position, reward = stored[n].tolist()
        return (
            f"the reward of group {position:.0f} for sample {sample:.0f} of round {t:.0f}: "
            f"{reward!r} against {float(again[n])!r}"
        )
    return None


class RetrainingVerifier:
    """Computes a run again if that would repeat it.

    Otherwise it scores and picks its samples again.
    """

    def __init__(self, inputs: Mapping[str, Any], options: Row) -> None:
        self._inputs, self._options = inputs, options
        self._computer, self._rewards = RetrainingComputer(inputs), dict[Any, Any]()

    def __call__(self, record: Record) -> Check:
        spec = record.spec
        type_, rewards = LEARNERS[spec["model"]["type"]], rewards_in(spec)
        absent = next(
            filter(None, (REWARDS[r["type"]].not_at_hand(r, self._options) for r in rewards)), None
        )
        if type_.repeats and not type_.saves and not absent:
            return Check(
                "computed again", recomputed(self._computer, record.job(), record, _TOLERANCE)
            )
        if "retraining_sample" not in record.rows:
            return Check(
                absent or "it stores no samples, and its training would not repeat",
                None,
                skipped=True,
            )
        prompts = type_.prompts_of(spec["model"], self._inputs)
        batches = _stored_batches(record, prompts)
        misscored = None
        if not absent:
            names = [row["group_name"] for row in record.rows["group_result"]]
            try:
                score = Scorer(spec, {}, prompts, names, self._rewards)
                again = np.concatenate([score(batch).ravel() for batch in batches.values()])
                misscored = _other_reward(record.arrays["sample_reward"], again)
            except TrackerError as error:
                absent = str(error)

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
        return Check(how, misscored or recomputed(pick_again, record.job(), record, _TOLERANCE))


def _stored(batch: Batch) -> Any:
    return batch.rewards


def _stored_batches(record: Record, prompts: Sequence[str]) -> dict[int, Batch]:
    places, rewards = (
        {prompt: n for n, prompt in enumerate(prompts)},
        record.arrays["sample_reward"],
    )
    found = {}
    for t, group in groupby(record.rows["retraining_sample"], itemgetter("t")):
        rows = list(group)
        found[t] = Batch(
            np.arange(len(rows)),
            prompt=np.array([places.get(row["prompt"], 0) for row in rows]),
            texts=[row["text"] for row in rows],
            cut_off=None
            if rows[0]["cut_off"] is None
            else np.array([row["cut_off"] for row in rows]),
            rewards=rewards[rewards[:, 0] == t, 3].reshape(len(rows), -1),
        )
    return found
