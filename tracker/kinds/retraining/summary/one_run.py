"""A retraining run as `show`, `diff` and MLflow present it."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from tracker.core.jobs import Record
from tracker.core.rows import Row
from tracker.core.summary import Point, Section, Summary, thinned, with_audit
from tracker.core.text import sentence
from tracker.engine.groups.params import ENOUGH_ROWS
from tracker.kinds.landscape.summary import groups as of_groups
from tracker.kinds.landscape.summary import wording
from tracker.kinds.retraining.learners.base import learner_type
from tracker.kinds.retraining.store.schema import (
    retraining_round,
    retraining_sample,
    retraining_trace,
)
from tracker.kinds.retraining.summary import bands, soundness, training
from tracker.kinds.retraining.summary.findings import CAUSES, headline
from tracker.kinds.retraining.summary.headlines import last_rounds, worse_off
from tracker.kinds.retraining.summary.samples import Samples
from tracker.models.sources import CONFIG, round_folder
from tracker.store import child_runs

_GROUP_COLUMNS = (
    "share",
    "mass_start",
    "mass_final",
    "gain_final",
    "lost_at",
    "forecast_kept",
    "forecast_limit",
)
_CURVES = of_groups.CURVES | {
    "forecast_mass": "forecast.ideal.mass",
    "forecast_mean": "forecast.ideal.mean_reward",
    "one_step_mass": "forecast.one_step.mass",
    "one_step_mean": "forecast.one_step.mean_reward",
}
_ABOUT_METRICS = [
    "Those that begin with forecast are forecasts. The others were measured on the samples.",
    "forecast.ideal is ideal retraining, computed from round 0's samples, which support it up to "
    "the round forecast.horizon. forecast.one_step is one ideal step from the round before.",
]
_ABOUT_BANDS = "forecast.from_round_N was made after round N, and has a median and a 90% band."
_MOST_ROUNDS, _MOST_SAMPLES, _CURVE_POINTS = 12, 5, 60
# The keys of the audit's evidence that are limits, with their wording.
_THRESHOLDS = {
    "must_exceed": "above",
    "asked_must_exceed": "tested only if asked_sd is above",
    "uptake_z_must_exceed": "or else uptake_z above",
    "most_log_perplexity": "log_perplexity at most",
    "most_repeated_ngrams": "share_repeated_ngrams at most",
}


def summarize(connection: sa.Connection, record: Record) -> Summary:
    """Build the summary of a finished retraining run from its rows."""
    (row,), groups = record.rows["retraining_run"], record.rows["group_result"]
    if "training_step" in record.rows:
        last = _last_samples(connection, record.run["run_key"], row["rounds"])
        return Samples(record).add_to(training.summarize(record, last, _THRESHOLDS), connection)
    verdicts = sorted(record.rows["verdict"], key=lambda each: [*CAUSES].index(each["clause"]))
    key = record.run["run_key"]
    sizes = last_rounds(connection, [key]).get(key)
    not_passed = [each for each in verdicts if not each["ok"]]
    forecasts = bands.of_record(record)
    outlook, losers = bands.outlook(forecasts), worse_off(connection, [key])[key]
    row = headline(row, groups, not_passed, sizes and sizes.n_samples, outlook, losers)
    metrics = of_groups.metrics(groups, ("mass_final", "gain_final", "lost_at"))
    metrics |= {name: row[name] for name in ("uptake", "horizon")}
    metrics |= soundness.metrics(sound := soundness.of_record(record))
    summary = Summary(
        row["finding"],
        remarks=[
            *_remarks(row, groups, sizes),
            *soundness.ties(connection, key),
            *soundness.divergence(connection, key),
        ],
        sections={
            "groups": of_groups.section(groups, _GROUP_COLUMNS[: None if row["rounds"] else 2]),
            "rounds": _rounds(record, groups),
            "soundness": soundness.section(sound),
            "forecast": bands.section(forecasts),
            "last_samples": _last_samples(connection, key, row["rounds"]),
            "questionnaires": _questionnaires(connection, record.run["run_id"]),
        },
        facts={"result": {"outcome": row["outcome"]} | metrics, "audit": {}},
        params=of_groups.params(groups),
        metrics={f"forecast.{key}" if key == "horizon" else key: x for key, x in metrics.items()},
        tags={"outcome": row["outcome"], "replicate_id": row["replicate_id"]},
        marks=[] if record.run["audit_ok"] else [_mark(row)],
        curves=[
            *of_groups.curves(record, retraining_trace, _CURVES),
            *_gains(record),
            *_curves(record),
            *soundness.curves(sound),
            *bands.curves(forecasts),
        ],
    )
    summary.passages["The metrics"] = [*_ABOUT_METRICS, *[_ABOUT_BANDS] * bool(forecasts)]
    Samples(record).add_to(summary, connection)
    return with_audit(summary, verdicts, causes=CAUSES, thresholds=_THRESHOLDS)


def _mark(row: Row) -> str:
    return "audit failed" if row["failed_clauses"] else "audit cannot tell"


def _remarks(row: Row, groups: Sequence[Row], last: Any) -> Iterator[str]:
    if row["outcome"] is None or (row["forecast"] and not row["rounds"]):
        return
    gains = wording.some([wording.gains(g["group_name"], g["gain_final"]) for g in groups])
    fitted = ", on the fitted rewards" * bool(learner_type(row["model_type"]).caveat)
    yield f"By the last round, {gains}{fitted}."
    if row["forecast"]:
        yield sentence(row["forecast"])
    if last and last.n_distinct == 1 < last.n_samples:
        yield f"The model has collapsed: the last {last.n_samples:,} samples are all equal."
    if row["horizon"] < row["rounds"]:
        beyond = f" beyond round {row['horizon']:,}" if row["horizon"] else ""
        yield (
            f"Round 0 has too few samples for the ideal line{beyond}: it would rest on "
            f"fewer than {ENOUGH_ROWS} of them. The one-step forecasts are more reliable."
        )
    if row["weights_id"] and row["rounds"]:
        folder = round_folder(row["weights_id"], row["rounds"])
        here = any(folder.glob(f"*{CONFIG}"))
        yield (
            f"Its last weights are in {folder}." if here else "Its weights are not on this machine."
        )


def _rounds(record: Record, groups: Sequence[Row]) -> Section:
    """Some evenly spaced rounds, with each group's mass beside its forecast from the start."""
    if (rounds := record.arrays.get("retraining_round")) is None:
        return Section([])
    trace = record.arrays["retraining_trace"].reshape(len(rounds), len(groups), -1)
    rows = []
    for t in np.unique(np.linspace(0, len(rounds) - 1, _MOST_ROUNDS).round().astype(int)).tolist():
        masses = {
            f"mass of {g['group_name']}": f"{own[2]:.3f} ({own[5]:.3f})"
            for g, own in zip(groups, trace[t], strict=True)
        }
        more = {"length_entropy": rounds[t, 3], "loss": rounds[t, 5]}
        more = {key: None if math.isnan(x) else round(float(x), 3) for key, x in more.items()}
        rows.append({"t": t, **masses, "n_distinct": int(rounds[t, 2]), **more})
    shown = [key for key in rows[0] if any(row[key] is not None for row in rows)]
    return Section(rows, shown, "in brackets, the ideal line")


def _last_samples(connection: sa.Connection, key: int, t: int) -> Section:
    own, times = retraining_sample.c, sa.func.count().label("times")
    query = (
        sa.select(own.prompt, own.text, times)
        .filter_by(run_key=key, t=t)
        .group_by(own.prompt, own.text)
    )
    found = connection.execute(
        query.order_by(times.desc(), sa.func.min(own.sample)).limit(_MOST_SAMPLES)
    )
    return Section([row._asdict() for row in found], remark="the commonest in the last round")


def _questionnaires(connection: sa.Connection, run_id: str) -> Section:
    query = sa.text("""SELECT k.position AS t, r.run_id, r.audit_ok, r.void
        FROM run_links k JOIN runs r ON r.run_id = k.linked_run_id
        WHERE k.run_id = :run_id AND k.role = :role ORDER BY 1, 2""").columns(
        audit_ok=sa.Boolean, void=sa.Boolean
    )
    found = connection.execute(query, {"run_id": run_id, "role": child_runs.ROLE})
    return Section(
        [row._asdict() for row in found], remark="`tracker compare effects` shows what moved"
    )


def _gains(record: Record) -> Iterator[Point]:
    """Each group's gain by round, which a constant reward does not have."""
    groups = {row["group_name"]: row for row in record.rows["group_result"]}
    for key, mean, t in of_groups.curves(record, retraining_trace, {"mean_reward": "gain"}):
        if (group := groups[key.removeprefix("gain.")])["sd_start"]:
            yield key, (mean - group["mean_start"]) / group["sd_start"], t


def _curves(record: Record) -> Iterator[Point]:
    rounds, names = (
        record.arrays.get("retraining_round", np.zeros((0, 6))),
        retraining_round.columns.keys()[1:],
    )
    for name in "n_distinct", "length_entropy", "loss":
        points = [
            (t, x) for t, x in rounds[:, [0, names.index(name)]].tolist() if not math.isnan(x)
        ]
        yield from ((name, x, int(t)) for t, x in thinned(points, _CURVE_POINTS))
