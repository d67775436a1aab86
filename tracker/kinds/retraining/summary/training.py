"""A run without a forecast, as `launch`, `show`, `diff` and MLflow present it."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tracker.core.jobs import Record
from tracker.core.rows import Row
from tracker.core.summary import Point, Section, Summary, thinned, with_audit
from tracker.engine.retraining.audit import SCORED_CLAUSE
from tracker.kinds.landscape.summary import groups as of_groups
from tracker.kinds.retraining.store.schema import retraining_round, round_soundness
from tracker.kinds.retraining.summary import findings, gain_findings

_CAUSES = findings.CAUSES | {
    "rewards_finite_and_varied": (
        "at the start a reward is missing, or is the same for all replies to each prompt"
    ),
    SCORED_CLAUSE: "the training's last step has no replies, or none that some group scored",
}
_SOUNDNESS = ("kl_from_start", "log_perplexity", "share_repeated", "mean_words")
_MOST_STEPS, _CURVE_POINTS = 12, 60


def _steps(record: Record) -> list[tuple[Row, list[Row]]]:
    """Each step and its gains, with the groups' names and the step's other measures."""
    names = {row["position"]: row["group_name"] for row in record.rows["group_result"]}
    gains = [row | {"group_name": names[row["position"]]} for row in record.rows["training_gain"]]
    steps = [
        row | {"worst_group": names.get(row["worst_position"])}
        for row in record.rows["training_step"]
    ]
    for table in retraining_round, round_soundness:
        for step, values in zip(steps, record.arrays.get(table.name, ()), strict=False):
            own = zip(table.columns.keys()[2:], values[1:].tolist(), strict=True)
            step.update({name: x for name, x in own if not math.isnan(x)})
    return [(step, gains[t * len(names) : (t + 1) * len(names)]) for t, step in enumerate(steps)]


def headline(record: Record) -> Row:
    """The run's `finding`, and its gains in one cell."""
    (first, _), (last, gains) = (steps := _steps(record))[0], steps[-1]
    failed = (row["clause"] for row in record.rows["verdict"] if not row["ok"])
    audit = "".join(f". The audit fails on {own}, since {_CAUSES[own]}" for own in sorted(failed))
    known = (row for row in gains if row["gain"] is not None)
    return {
        "finding": gain_findings.finding(first["step"], last, gains) + audit,
        "gains": ", ".join(f"{row['group_name']} {row['gain']:+z.2f}" for row in known)
        or "unknown",
    }


def gist(row: Row) -> str:
    """A headline's verdict without its numbers, so that like runs give the same words."""
    return row["finding"].partition(". ")[0] + ". The audit fails" * (not row["audit_ok"])


def summarize(record: Record, last_samples: Section, thresholds: Mapping[str, str]) -> Summary:
    """Build the summary from the run's rows."""
    steps, groups = _steps(record), record.rows["group_result"]
    (first, start), (last, gains) = steps[0], steps[-1]
    sizes = [int(each["n_samples"]) for each in (first, last)]
    metrics = of_groups.metrics(groups, ["gain_final"]) | {"worst_gain_final": last["worst_gain"]}
    summary = Summary(
        headline(record)["finding"],
        remarks=[*gain_findings.unscored(start, gains, sizes), gain_findings.method(last)],
        sections={
            "groups": _groups(groups, gains),
            "rounds": _rounds(steps),
            "last_samples": last_samples,
        },
        facts={"result": metrics, "audit": {}},
        params=of_groups.params(groups),
        metrics=metrics,
        tags={"worst_group": last["worst_group"]},
        marks=[] if record.run["audit_ok"] else ["audit failed"],
        curves=list(_curves(steps)),
    )
    verdicts = record.rows["verdict"]
    return with_audit(summary, verdicts, causes=_CAUSES, thresholds=thresholds)


def _groups(groups: Sequence[Row], gains: Sequence[Row]) -> Section:
    rows = [group | gain for group, gain in zip(groups, gains, strict=True)]
    columns = "mean_start sd_start mean_final gain gain_low gain_high mass_start mass_final"
    return of_groups.section(rows, columns.split())


def _rounds(steps: Sequence[tuple[Row, Sequence[Row]]]) -> Section:
    rows = []
    for t in np.unique(np.linspace(0, len(steps) - 1, _MOST_STEPS).round().astype(int)).tolist():
        step, gains = steps[t]
        row = {"t": t, "step": step["step"]}
        row |= {f"gain of {g['group_name']}": gain_findings.cell(g, "gain") for g in gains}
        rows.append(row | {key: step.get(key) and round(step[key], 3) for key in _SOUNDNESS})
    shown = [key for key in rows[0] if key != "t" and any(row[key] is not None for row in rows)]
    return Section(rows, shown, "in brackets, 95% intervals")


def _curves(steps: Sequence[tuple[Row, Sequence[Row]]]) -> Iterator[Point]:
    series: dict[str, list[tuple[int, float]]] = {}
    for step, gains in steps:
        values = {key: step.get(key) for key in ("worst_gain", *_SOUNDNESS)}
        values |= of_groups.metrics(gains, ("gain", "gain_low", "gain_high"))
        for name, x in values.items():
            if x is not None and math.isfinite(x):
                series.setdefault(name, []).append((step["step"], x))
    for name, points in series.items():
        yield from ((name, x, step) for step, x in thinned(points, _CURVE_POINTS))
