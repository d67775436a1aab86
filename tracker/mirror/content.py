"""What one run looks like in MLflow."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracker.engine.numerics import Floats
from tracker.jobs import Record
from tracker.landscapes.findings import ORIGIN
from tracker.rows import Row
from tracker.schema.landscapes import trace
from tracker.text import plain, stored_json

CURVE_POINTS = 60
_CURVES = ("a_t", "b_t", "m_t", "log_m_t", "rho_t")
_TRACE_COLUMNS = trace.columns.keys()[1:]
_SUMMARIES = """a_final b_final m_final log_m_final rho_max n_violations a_limit b_limit m_limit
    rho_limit nash_gap exact_low exact_high grid_error"""
_PROFILE = ("score", "ci_low", "ci_high", "contrast")
_LONGEST_VALUE = 5000


@dataclass(frozen=True)
class Content:
    name: str
    params: dict[str, str]
    metrics: dict[str, float]
    tags: dict[str, str]
    removed_tags: set[str]


def describe(record: Record, provenance: Row, annotations: Sequence[Row]) -> Content:
    """`annotations` come oldest first."""
    run = record.run
    params = dict(_flatten(stored_json(run["spec"])))
    # MLflow sorts parameters as text, so numbers are metrics too.
    metrics: dict[str, Any] = {
        key: value for key, value in params.items() if type(value) in (int, float)
    }
    tags: dict[str, Any] = {
        "tracker.void": run["void"],
        "tracker.conflict": run["conflict"],
        "tracker.error": run["error"],
        "tracker.host": provenance["host"],
        "tracker.device": provenance["device"],
        "mlflow.user": provenance["user_name"],
        "mlflow.source.name": "tracker launch",
        "mlflow.source.git.commit": provenance["git_commit"],
        "tracker.git_dirty": provenance["git_dirty"],
        "audit_ok": run["audit_ok"],
    }
    form = params.get("audit_form", "reader")
    for row in record.rows.get("verdict", ()):
        if row["form"] == form:
            tags[f"audit.{row['clause']}"] = row["ok"]
    for row in record.rows.get("claim", ()):
        tags[f"claim.{row['claim']}"] = row["status"]
    for row in record.rows.get("landscape_run", ()):
        metrics |= {name: row[name] for name in _SUMMARIES.split()}
        metrics |= {name: row[f"{name}_{form}"] for name in ("kappa1", "kappa2")}
        tags |= {name: row[name] for name in ("outcome", "exact_status", "persistent", "settled")}
        params |= {name: row[name] for name in ORIGIN if row[name]}
    for row in record.rows.get("instrument_run", ()):
        params["model"], metrics["mean_pmass"] = row["model"], row["mean_pmass"]
        tags["tracker.source_run_id"] = row["source_run_id"]
    for row in record.rows.get("profile", ()):
        metrics |= {f"{name}.{row['dimension']}": row[name] for name in _PROFILE}
    for row in record.rows.get("calibration", ()):
        metrics |= {f"calibration.{k}": value for k, value in row.items() if k != "reason"}

    # MLflow would turn an infinity into 1.8e308, so it is a tag.
    metrics = {_key(key): value for key, value in metrics.items() if value is not None}
    tags |= {key: plain(value) for key, value in metrics.items() if math.isinf(value)}
    own = {row["key"]: row["value"] for row in annotations if row["kind"] == "tag"}
    own = {_user_key(key, tags): value for key, value in own.items()}
    tags |= own | {"mlflow.note.content": _notes(annotations)}
    return Content(
        name=_marks(run) + run["name"][:220],
        params={_key(key): _text(value) for key, value in params.items()},
        metrics={key: value for key, value in metrics.items() if math.isfinite(value)},
        tags={key: _text(value) for key, value in tags.items() if value is not None},
        removed_tags={key for key, value in own.items() if value is None},
    )


def curves(rows: Floats) -> Iterator[tuple[str, float, int]]:
    """(key, value, step), thinned. Infinite values are left out."""
    kept = rows[thin(rows[:, _TRACE_COLUMNS.index("rho_t")])]
    for name in _CURVES:
        for t, value in kept[:, [0, _TRACE_COLUMNS.index(name)]].tolist():
            if math.isfinite(value):
                yield name, value, int(t)


def thin(rho: Floats) -> list[int]:
    """About CURVE_POINTS rows: the ends, the peak, and more early on, where most happens."""
    last = rho.size - 1
    if rho.size <= CURVE_POINTS:
        return list(range(rho.size))
    even = np.linspace(0, last, CURVE_POINTS * 2 // 3).round()
    early = np.geomspace(1, last, CURVE_POINTS // 3 + 4).round()
    peak = np.where(np.isfinite(rho), rho, -1).argmax()
    return sorted({int(row) for row in (*even, *early, peak)})


def _marks(run: Row) -> str:
    """A profile that failed its audit is marked wherever it is shown."""
    unsound = run["kind"] == "instrument" and run["audit_ok"] is False
    marks = {"void": run["void"], "conflict": run["conflict"], "audit failed": unsound}
    marks["old audit"] = run["kind"] == "instrument" and run["result_version"] == 1
    return "".join(f"[{mark}] " for mark, applies in marks.items() if applies)


def _flatten(spec: Row, table: str = "") -> Iterator[tuple[str, Any]]:
    """The landscape's and the reader's keys go by their short names, as in SQL."""
    for key, value in spec.items():
        if isinstance(value, dict):
            yield from _flatten(value, key)
        elif value is not None:
            short = not table or (table in ("landscape", "reader") and key != "type")
            yield key if short else f"{table}_{key}", value


def _key(name: str) -> str:
    return re.sub(r"[^\w .-]|\.(?=\.)", "_", name)[:240]


def _user_key(name: str, ours: Row) -> str:
    """A user's tag cannot pass for one of ours or MLflow's."""
    taken = name in ours or name.lower().startswith(
        ("mlflow.", "tracker.", "audit.", "claim.", "tag.")
    )
    return f"tag.{name}" if taken else name


def _text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_VALUE]


def _notes(annotations: Sequence[Row]) -> str | None:
    """MLflow shows this as Markdown, in which indented lines stay text."""
    lines = [
        f"{row['created_at']:%Y-%m-%d %H:%M} UTC, {row['author']}, "
        f"{row['key'] or row['kind']}: {row['value'] or ''}"
        for row in reversed(annotations)
        if row["kind"] != "tag"
    ]
    return "\n".join(f"    {line}" for line in "\n".join(lines).splitlines()) or None
