"""From a job to a finished retraining run."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tracker.core.jobs import Computed, Context, Job
from tracker.core.rows import Row
from tracker.engine.retraining.baseline import Baseline
from tracker.engine.retraining.params import Loop
from tracker.engine.retraining.rounds import NotFinite, Retraining
from tracker.engine.retraining.table import TableLearner
from tracker.errors import TrackerError
from tracker.kinds.landscape.spec.groups import curation_of, readers_of, role
from tracker.kinds.retraining.compute import records
from tracker.kinds.retraining.learners.base import LEARNERS, Setting
from tracker.kinds.retraining.learners.recorded import Finished
from tracker.kinds.retraining.rewards.samples import token_rows, tokens_of
from tracker.kinds.retraining.rewards.scoring import Scorer
from tracker.kinds.retraining.spec.resolver import TOP


def loop_of(spec: Row, rounds: int = 0) -> Loop:
    """A resolved spec as the engine takes it. A recorded run's spec does not have its `rounds`."""
    groups = (
        g if g.good is not None or g.top else g._replace(top=TOP) for g in readers_of(spec, 0.0)
    )
    sizes = spec.get("rounds", rounds), spec.get("samples", 0), spec.get("picks", 0)
    return Loop(
        curation_of(spec),
        tuple(groups),
        *sizes,
        spec["temperature"],
        spec["data"] == "accumulate",
        spec["seed"],
    )


def names_of(job: Job, spec: Row) -> list[str]:
    labels = job.hints.get("groups") or ()
    return [label["group_name"] for label in labels] or [
        role(n) for n in range(len(spec["groups"]))
    ]


class RetrainingComputer:
    """Computes retraining jobs.

    The seeds of a table share its forecast, and all share their rewards.
    """

    def __init__(self, inputs: Mapping[str, Any]) -> None:
        self._inputs = inputs
        self._table: tuple[Row, Baseline, Any] | None = None  # the last spec but for its seed
        self._rewards: dict[Any, Any] = {}
        self._untrained: dict[str, Any] = {}

    def __call__(self, job: Job, context: Context) -> Computed:
        spec = json.loads(job.spec)
        spec.pop("draws", None)
        try:
            return self._compute(job, spec, context)
        except NotFinite as error:
            name = names_of(job, spec)[error.group]
            if error.t:
                raise TrackerError(
                    f"a reward of the group {name!r} is infinite or not a number in round {error.t}"
                ) from None
            return records.without_dynamics(job, spec, error.group)

    def _compute(self, job: Job, spec: Row, context: Context) -> Computed:
        type_, loop = LEARNERS[spec["model"]["type"]], loop_of(spec)
        seed = 0 if "init" in spec else int(loop.stream(0, "set-up").integers(2**63))
        setting = Setting(spec, job.hints, self._inputs, seed)
        if "init" in spec:
            return self._on_a_table(job, setting, loop, context)
        score = Scorer(spec, job.hints, self._inputs, names_of(job, spec), self._rewards)
        score.load()
        prompts = score.prompts
        if type_.saves:
            from tracker.kinds.retraining.compute.training import Training

            training = Training(type_, setting, loop, self._untrained)
            retraining = training.run(score, context)
            job = job._replace(hints={**job.hints, "weights_id": training.weights_id})
            found = records.of_rounds(
                job, spec, loop, retraining, prompts, losses=training.journal.losses
            )
            found = replace(
                found,
                rows=found.rows | _tokens(retraining, score),
                machine={"device": training.device},
                child_runs=training.child_runs(self._inputs, job.name),
            )
        elif isinstance(learner := type_.make(setting), Finished):
            loop = loop_of(spec, len(learner.done) - 1)
            retraining = run_whole(Retraining(learner, score, loop, learner.done), loop, context)
            return records.of_rounds(
                job,
                spec,
                loop,
                retraining,
                prompts,
                picked=learner.picked or [None] * len(learner.done),
            )
        else:
            retraining = Retraining(learner, score, loop)
            score.finished = retraining.rounds
            run_whole(retraining, loop, context)
            found = records.of_rounds(job, spec, loop, retraining, prompts)
        return (
            found
            if type_.repeats
            else replace(found, spec_adds={"draws": records.draws(retraining)})
        )

    def _on_a_table(self, job: Job, setting: Setting, loop: Loop, context: Context) -> Computed:
        from tracker.engine.retraining.table_kernel import Kernel

        spec, others = setting.spec, setting.spec | {"seed": None}
        if not self._table or self._table[0] != others:
            scores = LEARNERS[setting.keys["type"]].make(setting).start
            assert scores
            if not (finite := np.isfinite(scores.rewards).all(axis=1)).all():
                raise NotFinite(0, int(finite.argmin()))
            start = Baseline(scores, loop, exact=True)
            self._table = others, start, Kernel(start, loop)
        _, start, kernel = self._table
        if kernel.suits:
            return records.of_trajectory(job, spec, loop, kernel.run(loop))
        retraining = Retraining(TableLearner(start.scores), _never, loop, start=start)
        return records.of_trajectory(
            job, spec, loop, run_whole(retraining, loop, context).trajectory()
        )


def run_whole(retraining: Retraining, loop: Loop, context: Context) -> Retraining:
    """Go through every round, showing progress."""
    with context.progress(loop.rounds + 1, "rounds") as advance:
        for _ in retraining:
            advance(1)
    return retraining


def _tokens(retraining: Retraining, score: Scorer) -> dict[str, list[Row]]:
    """The samples' tokens, which are stored if a reward may need them to score again."""
    if all(keys["type"] == "length" for keys in score.rewards):
        return {}
    batches = {records.REAL: retraining.examples} if retraining.examples else {}
    batches |= {each.t: each.batch for each in retraining.rounds}
    rows = token_rows((t, tokens_of(batch, score.spacing(batch))) for t, batch in batches.items())
    return {"sample_tokens": rows} if rows else {}


def _never(batch: Any) -> Any:
    raise AssertionError("a table's samples come with their rewards")
