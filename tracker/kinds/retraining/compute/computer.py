"""Computing a retraining job, in the way that its type of model allows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tracker.core.jobs import Computed, Context, Inputs, Job
from tracker.core.rows import Row
from tracker.engine.instruments.readings import Reading
from tracker.engine.numerics import Floats
from tracker.engine.retraining.bands import Bands
from tracker.engine.retraining.baseline import Baseline
from tracker.engine.retraining.curation import Curator, RecordedCurator
from tracker.engine.retraining.learner import Batch
from tracker.engine.retraining.params import Loop
from tracker.engine.retraining.rounds import NotFinite, Retraining, Trajectory
from tracker.engine.retraining.table import TableLearner
from tracker.engine.retraining.table_bands import table_bands
from tracker.errors import TrackerError
from tracker.kinds.landscape.spec.groups import role
from tracker.kinds.retraining.compute import records, watching
from tracker.kinds.retraining.compute.band_records import with_bands
from tracker.kinds.retraining.compute.training import Training
from tracker.kinds.retraining.learners.recorded import RecordedRounds
from tracker.kinds.retraining.rewards.base import Scoring
from tracker.kinds.retraining.spec.resolved import ResolvedRetraining

if TYPE_CHECKING:
    from tracker.engine.retraining.table_kernel import Kernel


class RetrainingComputer:
    """Computes retraining jobs.

    It caches a table's forecast for its other seeds, the last job's rewards, and the readings of
    models before any training.
    """

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._table: tuple[Row, Kernel, list[Bands]] | None = None  # by the spec without its seed
        self._rewards: dict[str, Scoring] = {}
        self._untrained: dict[str, list[Reading]] = {}

    def __call__(self, job: Job, context: Context) -> Computed:
        spec = ResolvedRetraining.requested(job)
        if reason := spec.unavailable_reason():
            raise TrackerError(reason)
        if spec.model.get("forecast") is False and spec.learner.is_recorded:
            from tracker.kinds.retraining.compute import training_gains  # imports SciPy

            return training_gains.of_logged_steps(job, spec, self._inputs)
        try:
            compute = self._on_a_table if spec.learner.is_table else self._with_a_learner
            return compute(job, spec, context)
        except NotFinite as error:
            if not error.t:
                return records.without_dynamics(job, spec, error.group)
            raise TrackerError(
                f"a reward of the group {_group_names(job, spec)[error.group]!r} is infinite or "
                f"not a number in round {error.t}"
            ) from None

    def _with_a_learner(self, job: Job, spec: ResolvedRetraining, context: Context) -> Computed:
        loop = spec.loop()
        seed = int(loop.stream(0, "set-up").integers(2**63))
        setting = spec.make_setting(job.hints, self._inputs, seed)
        score = spec.scorer(job.hints, self._inputs, _group_names(job, spec), self._rewards)
        score.load()
        if spec.learner.saves:
            training = Training(spec, setting, self._untrained)
            retraining = training.run(score, context)
            found = training.result(job, retraining, score)
        elif isinstance(learner := spec.learner.make(setting), RecordedRounds):
            return _of_recorded(job, spec, learner, score.prompts, context)
        else:
            retraining = Retraining(learner, score, loop)
            score.finished = retraining.rounds
            run_all(retraining, loop, context, score.names)
            found = records.of_rounds(job, spec, loop, retraining, score.prompts)
        if spec.learner.repeats:
            return found
        return replace(found, spec_adds={"draws": records.draws(retraining)})

    def _on_a_table(self, job: Job, spec: ResolvedRetraining, context: Context) -> Computed:
        from tracker.engine.retraining.table_kernel import Kernel  # imports Numba

        loop, others = spec.loop(), spec.to_json() | {"seed": None}
        if not self._table or self._table[0] != others:
            scores = spec.learner.make(spec.make_setting(job.hints, self._inputs)).start
            assert scores
            if not (finite := np.isfinite(scores.rewards).all(axis=1)).all():
                raise NotFinite(0, int(finite.argmin()))
            start, bands = Baseline(scores, loop, exact=True), []
            if loop.steps:
                ahead = replace(loop, rounds=loop.steps)
                bands = [table_bands(ahead, partial(_table_run, Kernel(start, ahead)))]
            self._table = others, Kernel(start, loop), bands
        _, kernel, bands = self._table
        run = partial(run_all, loop=loop, context=context, names=_group_names(job, spec))
        found = records.of_trajectory(job, spec, loop, _table_run(kernel, loop, run))
        return with_bands(found, bands, kernel.forecast.start)


def _table_run(
    kernel: "Kernel", loop: Loop, run: Callable[[Retraining], object] = list
) -> Trajectory:
    if kernel.applies:
        return kernel.run(loop)
    learner = TableLearner(kernel.forecast.start.scores)
    retraining = Retraining(learner, own_rewards, replace(loop, steps=0), forecast=kernel.forecast)
    run(retraining)
    return retraining.trajectory()


def _of_recorded(
    job: Job,
    spec: ResolvedRetraining,
    rounds: RecordedRounds,
    prompts: Sequence[str],
    context: Context,
) -> Computed:
    loop = spec.loop(len(rounds.done) - 1)
    curator = partial(RecordedCurator, picked=rounds.picked) if rounds.picked else Curator
    retraining = Retraining(rounds, own_rewards, loop, rounds.done, curator=curator)
    run_all(retraining, loop, context, _group_names(job, spec))
    picked = rounds.picked or [None] * len(rounds.done)
    found = records.of_rounds(job, spec, loop, retraining, prompts, picked=picked)
    if not rounds.picked and any(group.temperature == "sd" for group in spec.each_group()):
        # Neither the table nor the spec says how hard the loop's curators selected.
        found.rows["retraining_run"][0].update(uptake=None, uptake_noise=None)
    return found


def run_all(
    retraining: Retraining, loop: Loop, context: Context, names: Sequence[str] = ()
) -> Retraining:
    """Run every round, showing progress. Given the groups' names, it logs each round too."""
    with context.progress(loop.rounds + 1, "rounds") as advance:
        for each in retraining:
            start = retraining.forecast.start
            if names:
                context.log(each.t, watching.points(each, start, names))
            advance(1, watching.gains(each, start, names) if names else "")
    return retraining


def own_rewards(batch: Batch) -> Floats:
    """The scoring step for samples that come with their rewards."""
    assert batch.rewards is not None
    return batch.rewards


def _group_names(job: Job, spec: ResolvedRetraining) -> list[str]:
    given = [label["group_name"] for label in job.hints.get("groups") or ()]
    return given or [role(n) for n in range(len(spec.groups))]
