"""The rows of a run that measures a training by any method, and so has no forecast.

It has no uptake and no outcome either, since both presuppose the tracker's own loop.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tracker.core.jobs import Computed, Inputs, Job, verdict_rows
from tracker.core.rows import Row
from tracker.engine.remedies import Interval
from tracker.engine.retraining import audit, soundness
from tracker.engine.retraining.gains import Gain, worst_off
from tracker.engine.retraining.learner import Batch
from tracker.engine.verdict import Verdict
from tracker.kinds.landscape.compute.group_rows import group_rows
from tracker.kinds.retraining.compute import records, text_records
from tracker.kinds.retraining.learners.logged_steps import rounds_of
from tracker.kinds.retraining.spec.resolved import ResolvedRetraining
from tracker.kinds.retraining.store.schema import retraining_round, retraining_trace


def of_logged_steps(job: Job, spec: ResolvedRetraining, inputs: Inputs) -> Computed:
    """Measure each logged step against the first."""
    rounds = rounds_of(inputs[spec.model["data"]], spec.model.get("pool_steps", 1))
    batches, groups = list(rounds.values()), spec.each_group()
    gains = [[Gain(batches[0], now, n) for n in range(len(groups))] for now in batches]
    means = np.array([[each.mean for each in own] for own in gains])
    masses = np.array([[_mass(now, n, g.good) for n, g in enumerate(groups)] for now in batches])
    results = [
        _known(
            mass_start=masses[0, n],
            mass_final=masses[-1, n],
            mean_start=last.mean_start,
            sd_start=last.sd_start,
            mean_final=means[-1, n],
            gain_final=last.in_sd().value,
        )
        for n, last in enumerate(gains[-1])
    ]
    t = np.arange(len(batches))
    trace = records.as_array(
        retraining_trace,
        t=t[:, None],
        position=np.arange(len(groups)) + 1,
        mass=masses,
        mean_reward=means,
        var_reward=[[each.variance for each in own] for own in gains],
    )
    rows = {
        "retraining_run": [records.run_row(job, spec) | {"rounds": len(batches) - 1}],
        "group_result": group_rows(results, spec, job.hints),
        "training_step": list(_steps(rounds, gains)),
        "training_gain": [
            {"t": t, "position": n + 1, **gain_columns(each, is_start=not t)}
            for t, own in enumerate(gains)
            for n, each in enumerate(own)
        ],
    }
    by_round: Row = {"t": t, "n_samples": [each.size for each in batches]}
    ended = spec.model.get("last_step", 0) <= max(rounds)
    arrays, verdicts = {"retraining_trace": trace}, _audit(gains[-1], ended)
    if batches[0].texts is not None:
        prompts = spec.learner.prompts_of(spec.model, inputs)
        by_round |= records.text_columns(batches)
        by_round["n_distinct"] = [len(set(each.texts)) for each in batches]
        sound = [soundness.measure(each) for each in batches]
        verdicts += [audit.samples_whole(batches[-1]), *soundness.verdicts(audit.FORM, sound)]
        rows["retraining_sample"] = [
            row
            for t, each in enumerate(batches)
            for row in records.sample_rows(t, each, None, prompts)
        ]
        arrays["sample_reward"] = np.vstack(
            [*map(records.reward_rows, range(len(batches)), batches)]
        )
        arrays |= text_records.arrays(batches, sound)
    arrays["retraining_round"] = records.as_array(retraining_round, **by_round)
    rows["verdict"] = verdict_rows(verdicts)
    return Computed(all(each.ok for each in verdicts), rows, arrays)


def gain_columns(gain: Gain, is_start: bool) -> Row:
    """One group's columns of `training_gain`. The start is not compared with itself."""
    found = {"change": gain.change(), "gain": gain.in_sd()}
    if is_start:
        found = {name: Interval(each.value, math.nan, math.nan) for name, each in found.items()}
    counts = {"n_scored": gain.n_scored, "n_units": gain.n_units}
    return counts | _with_ends("change", found["change"]) | _with_ends("gain", found["gain"])


def worst_columns(gains: Sequence[Gain], is_start: bool) -> Row:
    """The worst-off group's columns of `training_step`."""
    found = None if is_start else worst_off(gains)
    interval = found[1] if found else Interval(math.nan, math.nan, math.nan)
    return {"worst_position": found and found[0] + 1} | _with_ends("worst_gain", interval)


def _steps(rounds: Mapping[int, Batch], gains: Sequence[Sequence[Gain]]) -> Iterator[Row]:
    for t, ((step, now), own) in enumerate(zip(rounds.items(), gains, strict=True)):
        design = "replies" if not own[0].over_prompts else "paired" if own[0].paired else "unpaired"
        n_prompts = None if now.prompt is None else np.unique(now.prompt).size
        head = {"t": t, "step": step, "n_prompts": n_prompts, "design": design}
        yield head | worst_columns(own, is_start=not t)


def _with_ends(name: str, interval: Interval) -> Row:
    value, low, high = interval
    if (low, high) == (-math.inf, math.inf):
        low = high = math.nan
    return _known(**{name: value, f"{name}_low": low, f"{name}_high": high})


def _known(**values: float) -> Row:
    return {name: None if math.isnan(x) else float(x) for name, x in values.items()}


def _mass(batch: Batch, group: int, good: float | None) -> float:
    """The share of the scored replies whose reward is at least `good`."""
    assert batch.rewards is not None
    scored = batch.rewards[~np.isnan(batch.rewards[:, group]), group]
    return math.nan if good is None or not scored.size else float((scored >= good).mean())


def _audit(last: Sequence[Gain], ended: bool) -> list[Verdict]:
    sds = [None if math.isnan(each.sd_start) else each.sd_start for each in last]
    scored = [each.n_scored * ended for each in last]
    return [
        Verdict(audit.FORM, audit.CLAUSES[0], all(sds), {"sds": sds}),
        Verdict(audit.FORM, audit.SCORED_CLAUSE, all(scored), {"replies_scored": scored}),
    ]
