"""A retraining run as `launch`, `show`, `diff` and MLflow present it."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from tracker.core.jobs import Record
from tracker.core.rows import Row
from tracker.core.summary import Point, Section, Summary, thinned, with_audit
from tracker.kinds.landscape.store.group_schema import group_result
from tracker.kinds.landscape.summary import groups as of_groups
from tracker.kinds.landscape.summary import wording
from tracker.kinds.retraining.store.schema import (
    retraining_round,
    retraining_run,
    retraining_sample,
    retraining_trace,
)
from tracker.kinds.retraining.summary.findings import CAUSES, finding, for_findings
from tracker.models.sources import CONFIG, round_folder
from tracker.store import child_runs, runs
from tracker.store.schema import verdict

_GROUP_COLUMNS = (
    "share",
    "mass_start",
    "mass_final",
    "gain_final",
    "lost_at",
    "forecast_kept",
    "forecast_limit",
)
_CURVES = ("mass", "forecast_mass", "mean_reward", "forecast_mean")
_MOST_ROUNDS, _MOST_SAMPLES, _CURVE_POINTS = 12, 5, 60
# The keys of the audit's evidence that are limits, with their wording.
_THRESHOLDS = {"must_exceed": "above", "asked_must_exceed": "tested only if asked_sd is above"}


def summarize(connection: sa.Connection, record: Record) -> Summary:
    """Build the summary of a finished retraining run from its rows."""
    (row,), groups = record.rows["retraining_run"], record.rows["group_result"]
    verdicts = sorted(record.rows["verdict"], key=lambda each: [*CAUSES].index(each["clause"]))
    row = row | for_findings(groups, [each for each in verdicts if not each["ok"]])
    key = record.run["run_key"]
    sizes = _last_rounds(connection, [key]).get(key)
    metrics = {name: row[name] for name in ("uptake", "horizon")}
    metrics |= of_groups.metrics(groups, ("mass_final", "gain_final", "lost_at"))
    summary = Summary(
        finding(row, groups, sizes and sizes.n_samples),
        remarks=list(_remarks(row, groups, sizes)),
        sections={
            "groups": of_groups.section(groups, _GROUP_COLUMNS),
            "rounds": _rounds(record, groups),
            "last_samples": _last_samples(connection, key, row["rounds"]),
            "questionnaires": _questionnaires(connection, record.run["run_id"]),
        },
        facts={"result": {"outcome": row["outcome"]} | metrics, "audit": {}},
        params=of_groups.params(groups),
        metrics=metrics,
        tags={"outcome": row["outcome"], "replicate_id": row["replicate_id"]},
        marks=[] if record.run["audit_ok"] else [_mark(row)],
        curves=[*of_groups.curves(record, retraining_trace, _CURVES), *_curves(record)],
    )
    return with_audit(summary, verdicts, causes=CAUSES, thresholds=_THRESHOLDS)


def _mark(row: Row) -> str:
    return "audit failed" if row["failed_clauses"] else "audit cannot tell"


def _last_rounds(connection: sa.Connection, keys: Sequence[int]) -> dict[int, Any]:
    """The numbers of samples, and of distinct ones, in each run's last round."""
    own, head = retraining_round.c, retraining_run.c
    query = sa.select(own.run_key, own.n_samples, own.n_distinct).join(
        retraining_run, (head.run_key == own.run_key) & (head.rounds == own.t)
    )
    return {row.run_key: row for row in runs.among(connection, query, head.run_key, keys)}


def _remarks(row: Row, groups: Sequence[Row], last: Any) -> Iterator[str]:
    if row["outcome"] is None:
        return
    yield (
        "By the last round, "
        f"{wording.some([wording.gains(g['group_name'], g['gain_final']) for g in groups])}."
    )
    if last and last.n_distinct == 1 < last.n_samples:
        yield f"The model has collapsed: the last {last.n_samples:,} samples are all equal."
    if row["horizon"] < row["rounds"]:
        reach = f"up to round {row['horizon']:,}" if row["horizon"] else "for no round"
        yield (
            f"Round 0's samples support the forecast from the start {reach}. After that it rests "
            "on under 100 of them, so trust the one-step forecasts more."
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
    return Section(rows, shown, "in brackets, the forecast from the start")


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


def outcomes(connection: sa.Connection, keys: Sequence[int]) -> dict[int, Row]:
    """For a launch's table: each run's row, its groups' masses and its finding."""
    groups: dict[int, list[Any]] = {}
    for row in runs.among(
        connection,
        group_result.select().order_by(*group_result.primary_key),
        group_result.c.run_key,
        keys,
    ):
        groups.setdefault(row.run_key, []).append(row._asdict())
    not_passed: dict[int, list[Row]] = {}
    for row in runs.among(
        connection, verdict.select().where(~verdict.c.ok), verdict.c.run_key, keys
    ):
        not_passed.setdefault(row.run_key, []).append(row._asdict())
    found, last = {}, _last_rounds(connection, keys)
    for head in runs.among(connection, retraining_run.select(), retraining_run.c.run_key, keys):
        own, sizes = groups[head.run_key], last.get(head.run_key)
        row = head._asdict() | for_findings(own, not_passed.get(head.run_key, ()))
        found[head.run_key] = row | {
            "masses_final": wording.by_name(own, "mass_final"),
            "finding": finding(row, own, sizes and sizes.n_samples),
        }
    return found
