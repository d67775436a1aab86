"""What one run looks like in MLflow."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tracker.core.rows import Row
from tracker.core.summary import Point, Summary
from tracker.core.text import digest, plain

_LONGEST_VALUE = 5000


@dataclass(frozen=True)
class Content:
    """The name, parameters, metrics, tags and curves that a run is to have in MLflow."""

    name: str
    params: dict[str, str]
    metrics: dict[str, float]
    tags: dict[str, str]
    removed_tags: set[str]
    curves: list[Point]


def describe(run: Row, summary: Summary, provenance: Row, annotations: Sequence[Row]) -> Content:
    """Put a run's summary into MLflow's terms. `annotations` come oldest first."""
    # MLflow sorts parameters as text, so numbers are metrics too.
    metrics = {
        k: v
        for k, v in summary.params.items()
        if type(v) is float or (type(v) is int and abs(v) < 1e308)
    }
    metrics |= summary.metrics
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
    tags |= dict(zip(_keys(summary.tags).values(), summary.tags.values(), strict=True))
    names = _keys([*metrics, *(name for name, _, _ in summary.curves)])

    # MLflow would turn an infinity into 1.8e308, so it is a tag.
    metrics = {names[key]: value for key, value in metrics.items() if value is not None}
    tags |= {key: plain(value) for key, value in metrics.items() if math.isinf(value)}
    own = {row["key"]: row["value"] for row in annotations if row["kind"] == "tag"}
    own = {_user_key(key, tags): value for key, value in own.items()}
    tags |= own | {"mlflow.note.content": _notes(annotations)}
    marks = [*(state for state in ("void", "conflict") if run[state]), *summary.marks]
    return Content(
        name="".join(f"[{mark}] " for mark in marks) + run["name"][:220],
        params={safe: _text(summary.params[key]) for key, safe in _keys(summary.params).items()},
        metrics={key: value for key, value in metrics.items() if math.isfinite(value)},
        tags={key: _text(value) for key, value in tags.items() if value is not None},
        removed_tags={key for key, value in own.items() if value is None},
        curves=[(names[key], y, step) for key, y, step in summary.curves if math.isfinite(y)],
    )


def _keys(names: Iterable[str]) -> dict[str, str]:
    """The name that MLflow allows for each of these. Names that differ stay different."""
    every, found = dict.fromkeys(names), {}
    taken = set(every)
    for name in every:
        safe = re.sub(r"[^\w ./-]|\.(?=\.)|(?<!\w)/|/(?!\w)|^\.$", "_", name)[:240]
        found[name] = f"{safe}_{digest(name)[:6]}" if safe != name and safe in taken else safe
        taken.add(found[name])
    return found


def _user_key(name: str, ours: Row) -> str:
    """Prefix a user's tag with "tag." if it could pass for one of ours or MLflow's."""
    taken = name in ours or name.lower().startswith(
        ("mlflow.", "tracker.", "audit.", "claim.", "tag.")
    )
    return f"tag.{name}" if taken else name


def _text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_VALUE]


def _notes(annotations: Sequence[Row]) -> str | None:
    """Write every annotation but the tags as the run's description, newest first.

    MLflow shows this as Markdown, so the lines are indented to keep them plain text.
    """
    lines = [
        f"{row['created_at']:%Y-%m-%d %H:%M} UTC, {row['author']}, "
        f"{row['key'] or row['kind']}: {row['value'] or ''}"
        for row in reversed(annotations)
        if row["kind"] != "tag"
    ]
    return "\n".join(f"    {line}" for line in "\n".join(lines).splitlines()) or None
