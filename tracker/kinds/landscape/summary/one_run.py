"""The summary of a landscape run, for `show`, `diff` and MLflow."""

from collections.abc import Iterator, Sequence

import numpy as np

from tracker.core.jobs import Record
from tracker.core.rows import Row
from tracker.core.summary import Point, Section, Summary, with_audit
from tracker.engine.numerics import Floats
from tracker.kinds.landscape.store.columns import CURVES, SOURCE_COLUMNS
from tracker.kinds.landscape.store.schema import trace
from tracker.kinds.landscape.summary import findings, vote_run
from tracker.kinds.landscape.summary import groups as of_groups
from tracker.kinds.landscape.summary.findings import CAUSES
from tracker.kinds.landscape.summary.vote_findings import VoteResult

CURVE_POINTS = 60
_METRICS = """kappa1 kappa2 a_final b_final m_final log_m_final rho_max n_violations a_limit b_limit
    m_limit rho_limit nash_gap exact_low exact_high grid_error effective_rows horizon stability"""
_TAGS = ("outcome", "settled", "persistent", "exact_status")
_LEVEL_COLUMNS = ("level", "n", "audit_ok", "a_final", "m_final", "a_limit", "m_limit", "rho_limit")
_GROUP_COLUMNS = ("share", "mass_start", "mass_final", "mass_limit", "gain_final", "gain_limit")
# The keys of the audit's evidence that are limits, with their wording.
_THRESHOLDS = {"low": "q above", "high": "q below", "allowed_excess": "an excess of at most"}
_FORECASTS = "All masses and gains are forecasts for ideal retraining. No model was trained."
_PAST_THE_HORIZON = (
    " Only gain_at_horizon holds beyond these rows: those of the final step may lie past the "
    "horizon."
)


def summarize(record: Record) -> Summary:
    """Build the summary of a finished landscape run from its rows."""
    if record.rows.get("vote_run"):
        return vote_run.summarize(VoteResult(record))
    (row,), groups = record.rows["landscape_run"], record.rows["group_result"]
    form, claims = row["audit_form"], sorted(record.rows["claim"], key=lambda c: c["claim"])
    verdicts = sorted(
        record.rows["verdict"],
        key=lambda v: (v["form"] == "appendix", [*CAUSES].index(v["clause"])),
    )
    row = row | {name: row.get(f"{name}_{form}") for name in ("kappa1", "kappa2")}
    gains, margins = (record.rows.get(table, []) for table in ("gain_interval", "run_result"))
    row |= {"audit_ok": record.run["audit_ok"]}
    row = findings.with_finding(row, groups, verdicts, gains, margins)
    metrics, tags = ({name: row[name] for name in names} for names in (_METRICS.split(), _TAGS))
    metrics |= of_groups.metrics(
        groups, ["gain_final", *["mass_final", "mass_limit"] * (form == "groups")]
    )
    statuses = {each["claim"]: each["status"] for each in claims}
    facts = tags | metrics
    if row["sample"]:  # its limit rests on a few rows, so MLflow has the supported gains instead
        metrics = {key: value for key, value in metrics.items() if "_limit" not in key}
        supported = [g | at for g, at in zip(groups, gains[-len(groups) :], strict=False)]
        metrics |= {f"gain_at_horizon.{g['group_name']}": g["gain"] for g in supported}
        tags |= {"outcome": None}
    summary = Summary(
        row["finding"],
        remarks=findings.remarks(row, groups),
        sections={
            "groups": of_groups.section(groups, _GROUP_COLUMNS),
            "supported_gains": _gains(gains, groups),
            "texts": Section(
                record.rows.get("top_text", []),
                ["rank", *["prompt"] * bool(row["n_prompts"]), "text", "mass_start", "mass_final"],
                "those that take over",
            ),
            "claims": Section(claims),
            "grid_levels": _levels(record, row["grid_error"]),
        },
        facts={
            "spec": {"landscape": {key: row[key] for key in SOURCE_COLUMNS}},
            "result": facts,
            "audit": {},
            "claim": statuses,
        },
        params={key: row[key] for key in SOURCE_COLUMNS if row[key]} | of_groups.params(groups),
        metrics=metrics,
        passages={"The metrics": [_FORECASTS + _PAST_THE_HORIZON * bool(row["sample"])]},
        tags=tags | {f"claim.{name}": status for name, status in statuses.items()},
        curves=[*_curves(record.arrays["trace"])]
        if "trace" in record.arrays
        else [*of_groups.curves(record)],
    )
    summary.claims = [findings.claim_in_words(each) for each in claims]
    summary.violates = "violated" in statuses.values()
    summary.marks = ["audit failed"] * (not row["audit_ok"]) + ["claim violated"] * summary.violates
    return with_audit(summary, verdicts, form, CAUSES, _THRESHOLDS)


def _gains(gains: Sequence[Row], groups: Sequence[Row]) -> Section:
    """The gains at steps 1, 2, 4, 8 and so on, and at the horizon."""
    rows = [
        {"t": row["t"], "group_name": groups[row["position"] - 1]["group_name"]}
        | {key: row[key] for key in ("gain", "ci_low", "ci_high")}
        for row in gains
        if row["t"].bit_count() == 1 or row["t"] == gains[-1]["t"]
    ]
    return Section(rows, remark="up to the horizon, with 95% intervals")


def _levels(record: Record, grid_error: float | None) -> Section:
    levels = sorted(record.rows.get("grid_level", ()), key=lambda level: level["n"])
    rows = [{key: value for key, value in each.items() if key != "n_atoms"} for each in levels]
    return Section(rows, _LEVEL_COLUMNS, f"grid_error = {grid_error:.3g}") if rows else Section([])


def _curves(rows: Floats) -> Iterator[Point]:
    columns = trace.columns.keys()[1:]
    kept = rows[thin(rows[:, columns.index("rho_t")])]
    for name in CURVES:
        for t, value in kept[:, [0, columns.index(name)]].tolist():
            yield name, value, int(t)


def thin(rho: Floats) -> list[int]:
    """Choose about CURVE_POINTS rows: the ends, the peak, and more early on, where most happens."""
    last = rho.size - 1
    if rho.size <= CURVE_POINTS:
        return list(range(rho.size))
    even = np.linspace(0, last, CURVE_POINTS * 2 // 3).round()
    early = np.geomspace(1, last, CURVE_POINTS // 3 + 4).round()
    peak = np.where(np.isfinite(rho), rho, -1).argmax()
    return sorted({int(row) for row in (*even, *early, peak)})
