"""Turning a finished loop into the rows of a retraining run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import sqlalchemy as sa

from tracker.core.jobs import Computed, Job, identity_of, verdict_rows
from tracker.core.rows import Row
from tracker.core.text import digest
from tracker.engine.numerics import Floats
from tracker.engine.retraining import audit, soundness, texts
from tracker.engine.retraining.baseline import MASS, MASS_AND_MEAN, MEAN, VARIANCE
from tracker.engine.retraining.learner import Batch
from tracker.engine.retraining.params import Loop
from tracker.engine.retraining.perfect_learner import one_step
from tracker.engine.retraining.rounds import Retraining, Trajectory
from tracker.engine.retraining.uptake import uptake
from tracker.engine.verdict import Verdict
from tracker.kinds.landscape.compute.group_rows import group_rows
from tracker.kinds.retraining.compute import text_records
from tracker.kinds.retraining.compute.band_records import with_bands
from tracker.kinds.retraining.spec.resolved import ResolvedRetraining
from tracker.kinds.retraining.store.schema import retraining_round, retraining_run, retraining_trace

_EMPTY = dict.fromkeys(retraining_run.columns.keys()[1:])
REAL = -1  # the round under which real examples are stored


def without_dynamics(job: Job, spec: ResolvedRetraining, group: int) -> Computed:
    """Build the rows of a run whose rewards are not finite at the start."""
    verdict = Verdict(audit.FORM, audit.CLAUSES[0], False, {"not_finite_for_group": group + 1})
    rows = {
        "retraining_run": [run_row(job, spec) | {"rounds": spec.rounds or 0, "weights_id": None}]
    }
    rows["group_result"] = group_rows([{} for _ in spec.groups], spec, job.hints)
    return Computed(False, rows | {"verdict": verdict_rows([verdict])})


def of_trajectory(
    job: Job,
    spec: ResolvedRetraining,
    loop: Loop,
    trajectory: Trajectory,
    last: Batch | None = None,
    **by_round: Any,
) -> Computed:
    """Build the rows that every run has. `last` has the samples of its last round.

    `by_round` has further columns of `retraining_round`.
    """
    start, measures, forecast = trajectory.start, trajectory.measures, trajectory.forecast
    steps, taken_up = one_step(start, measures, loop), uptake(trajectory, loop)
    verdicts = audit.audit(trajectory, loop, last)
    groups = [_group(trajectory, n) for n in range(len(start.groups))]
    kept = [group["kept"] for group in groups]
    head = run_row(job, spec) | {"rounds": loop.rounds, "horizon": forecast.horizon}
    head |= {"uptake": taken_up.value, "uptake_noise": taken_up.noise}
    head["outcome"] = "all_kept" if all(kept) else "some_kept" if any(kept) else "none_kept"

    t, level = np.arange(len(measures)), start.level  # the engine's means lack their level
    trace = as_array(
        retraining_trace,
        t=t[:, None],
        position=np.arange(len(groups)) + 1,
        mass=measures[..., MASS],
        mean_reward=measures[..., MEAN] + level,
        var_reward=measures[..., VARIANCE],
        forecast_mass=forecast.rounds[..., MASS],
        forecast_mean=forecast.rounds[..., MEAN] + level,
        one_step_mass=steps[..., MASS],
        one_step_mean=steps[..., MEAN] + level,
    )
    rounds = as_array(
        retraining_round,
        t=t,
        n_samples=trajectory.samples,
        n_distinct=trajectory.distinct,
        **by_round,
    )
    rows = {"retraining_run": [head], "verdict": verdict_rows(verdicts)}
    rows["group_result"] = group_rows(groups, spec, job.hints)
    arrays = {"retraining_trace": trace, "retraining_round": rounds}
    return Computed(all(verdict.ok for verdict in verdicts), rows, arrays)


def of_rounds(
    job: Job,
    spec: ResolvedRetraining,
    loop: Loop,
    retraining: Retraining,
    prompts: Sequence[str],
    losses: Sequence[float | None] = (),
    picked: Sequence[Any] = (),
) -> Computed:
    """Build a run's rows, with its losses and texts.

    `picked` has someone else's picks, or None for each round.
    """
    rounds = retraining.rounds
    made = [
        max(each.batch.size if own is None else int(own.sum()), 1)
        for each, own in zip(rounds, picked, strict=False)
    ]
    by_round: Row = {"loss": np.array(losses or [each.loss for each in rounds], float)}
    if has_texts := rounds[0].batch.texts is not None:
        by_round |= text_columns([each.batch for each in rounds])
    found = of_trajectory(
        job, spec, loop, retraining.trajectory(made), rounds[-1].batch, **by_round
    )
    found = with_bands(found, retraining.bands, retraining.forecast.start)
    if not has_texts:
        return found
    stored: list[Any] = [(REAL, retraining.examples, None)] if retraining.examples else []
    stored += [(each.t, each.batch, picked[each.t] if picked else each.picked) for each in rounds]
    samples = [row for t, batch, own in stored for row in sample_rows(t, batch, own, prompts)]
    rewards = np.vstack([reward_rows(t, batch) for t, batch, _ in stored])
    sound = [soundness.measure(each.batch) for each in rounds]
    clauses = soundness.verdicts(audit.FORM, sound)
    verdicts = found.rows["verdict"] + verdict_rows(clauses)
    return replace(
        found,
        audit_ok=found.audit_ok and all(clause.ok for clause in clauses),
        rows=found.rows | {"retraining_sample": samples, "verdict": verdicts},
        arrays=found.arrays
        | {"sample_reward": rewards}
        | text_records.arrays([each.batch for each in rounds], sound, rounds[:-1]),
    )


def text_columns(batches: Sequence[Batch]) -> Row:
    """The columns of `retraining_round` that only texts have."""
    return {
        "length_entropy": [texts.length_entropy(each) for each in batches],
        "share_broken": [texts.share(each, texts.broken(each)) for each in batches],
    }


def draws(retraining: Retraining) -> str:
    """A hash of what a run drew and picked."""
    rounds = retraining.rounds
    drawn = (
        (each.batch.rewards if each.batch.texts is None else each.batch.texts) for each in rounds
    )
    return digest(
        [
            [np.asarray(own).tolist(), each.picked.tolist()]
            for own, each in zip(drawn, rounds, strict=True)
        ]
    )


def as_array(table: sa.Table, **columns: Any) -> Floats:
    """Broadcast a table's columns together into its rows. Any other column is NaN."""
    names = table.columns.keys()[1:]  # after the run's key
    rows = np.empty((*np.broadcast(*columns.values()).shape, len(names)))
    for n, name in enumerate(names):
        rows[..., n] = columns.get(name, np.nan)
    return rows.reshape(-1, len(names))


def run_row(job: Job, spec: ResolvedRetraining) -> Row:
    keys = spec.to_json()
    return _EMPTY | {
        "model_type": spec.model["type"],
        "model": job.hints.get("label", spec.model["type"]),
        "seed": spec.seed,
        "samples": spec.samples,
        "picks": spec.picks,
        "data": spec.data,
        "k": spec.k,
        "n_groups": len(spec.groups),
        "choice": spec.choice,
        "real_share": spec.real_share,
        "rule": spec.rule,
        "kl": spec.kl,
        "replicate_id": digest([job.result_version, keys | {"seed": None}]),
        "request_id": identity_of(keys, job.result_version),
        "lineage_id": spec.lineage_id(),
        "weights_id": job.hints.get("weights_id"),
        **spec.learner.run_columns(spec.model),
    }


def _group(trajectory: Trajectory, n: int) -> Row:
    start, own = trajectory.start, trajectory.measures[:, n]
    (first, last), level, sd = (
        own[[0, -1], MASS_AND_MEAN].tolist(),
        float(start.level[n]),
        float(start.sd[n]),
    )
    forecast, lost_at = (
        trajectory.forecast,
        None if trajectory.held[n] else audit.lost_at(own[:, MASS]),
    )
    return {
        "temperature": start.groups[n].temperature,
        "mass_start": first[MASS],
        "mass_final": last[MASS],
        "mean_start": level,
        "sd_start": sd,
        "mean_final": level + last[MEAN],
        "gain_final": last[MEAN] / sd if sd else None,
        "kept": lost_at is None,
        "lost_at": lost_at,
        "forecast_kept": forecast.kept[n],
        "forecast_limit": None if forecast.limit is None else float(forecast.limit[n]),
    }


def sample_rows(t: int, batch: Batch, picked: Any, prompts: Sequence[str]) -> list[Row]:
    nothing = [None] * len(batch.texts)
    columns = {
        "text": batch.texts,
        "prompt": [prompts[n] for n in batch.prompt]
        if prompts and batch.prompt is not None
        else nothing,
        "cut_off": nothing if batch.cut_off is None else batch.cut_off.tolist(),
        "times_picked": nothing if picked is None else picked.tolist(),
    }
    rows = enumerate(zip(*columns.values(), strict=True))
    return [{"t": t, "sample": n, **dict(zip(columns, row, strict=True))} for n, row in rows]


def reward_rows(t: int, batch: Batch) -> Floats:
    assert batch.rewards is not None
    sample, position = np.indices(batch.rewards.shape)
    return np.stack(
        [np.full(sample.shape, t), sample, position + 1, batch.rewards], axis=-1
    ).reshape(-1, 4)
