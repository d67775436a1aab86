"""What one run looks like in MLflow."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from tracker.core.rows import Row
from tracker.core.status import Status
from tracker.core.summary import Point, Summary
from tracker.core.text import digest, plain, to_json
from tracker.mirror import client, description
from tracker.mirror.names import Names, ShortName

_LONGEST_VALUE = 5000
NAME, OUR_NAME = "mlflow.runName", "tracker.name"  # they differ once someone renames the run


@dataclass(frozen=True)
class Content:
    """The name, parameters, metrics, tags and curves that a run is to have in MLflow."""

    name: str
    params: dict[str, str]
    metrics: dict[str, float]
    settings: set[str]  # the metrics that repeat a parameter
    tags: dict[str, str]
    removed_tags: set[str]
    curves: list[Point]
    description: list[str]  # our lines of it
    stored_name: str
    tables: dict[str, Callable[[sa.Connection], list[Row]]]  # by the name of their file

    def points(self) -> list[Point]:
        """All values of its metrics, with the settings last: MLflow lists them as they arrive."""
        single = [(key, value, 0) for key, value in self.metrics.items()]
        return sorted(single + self.curves, key=lambda point: point[0] in self.settings)

    def files(self, connection: sa.Connection) -> dict[str, bytes]:
        """Its tables, as the JSON files that MLflow shows as tables."""
        return {name: _as_table(read(connection)) for name, read in self.tables.items()}

    def tags_for(self, present: Mapping[str, str]) -> dict[str, str]:
        """The tags to set on a run that has these.

        A name that someone gave it stays, and so does what they typed into its description.
        """
        text = description.merged(present.get(description.KEY, ""), self.description)
        return self.name_tags_for(present) | _changed(self.tags | {description.KEY: text}, present)

    def name_tags_for(self, present: Mapping[str, str]) -> dict[str, str]:
        """The tags that bring the run's name up to date, unless someone has renamed it."""
        now = present.get(NAME) or self.name
        ours = now == present[OUR_NAME] if OUR_NAME in present else self._could_be_ours(now)
        wanted = dict.fromkeys([NAME, OUR_NAME], self.name) if ours or now == self.name else {}
        return _changed(wanted, present)

    def _could_be_ours(self, name: str) -> bool:
        """Judge a run that lacks the tag OUR_NAME, by whether it has the stored name's words."""
        found, own = (
            set(re.findall(r"[^\s/()]+", re.sub(r"\[[a-z ]+\]", "", each)))
            for each in (name, self.stored_name)
        )
        return found == own or (len(name) > 150 and len(found - own) <= 2)  # a long one is cut


def _as_table(rows: Sequence[Row]) -> bytes:
    return to_json({"columns": list(rows[0]), "data": [[*row.values()] for row in rows]}).encode()


def _changed(wanted: Mapping[str, str], present: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in wanted.items() if present.get(key) != value}


def describe(
    run: Row,
    summary: Summary,
    provenance: Row,
    annotations: Sequence[Row],
    names: Names,
) -> Content:
    """Put a run's summary into MLflow's terms. `annotations` come oldest first."""
    # MLflow sorts parameters as text, so numbers are metrics too.
    metrics = {
        k: v
        for k, v in summary.params.items()
        if type(v) is float or (type(v) is int and abs(v) < 1e308)
    }
    settings = metrics.keys() - summary.metrics.keys()
    metrics |= summary.metrics
    # MLflow shows and sorts a series by its last point, so one that diverged must end in NaN.
    curves = [point for point in summary.curves if math.isfinite(point[1])]
    curves += [(name, math.nan, step) for name, step in summary.diverged.items()]
    tags: dict[str, Any] = {
        "tracker.status": _status(run, summary),
        "tracker.void": run["void"],
        "tracker.conflict": run["conflict"],
        "tracker.error": run["error"],
        "tracker.host": provenance["host"],
        "tracker.device": provenance["device"],
        "mlflow.user": provenance["user_name"],
        "mlflow.source.name": "tracker launch",
        "mlflow.source.git.commit": provenance["git_commit"],
        "tracker.git_dirty": provenance["git_dirty"],
        "audit_ok": _audit(run, summary),
    }
    tables = {f"{name}.json": read for name, read in summary.tables.items()}
    if tables and client.accepts_artifacts():
        tags["mlflow.loggedArtifacts"] = [{"path": name, "type": "table"} for name in tables]
    tags |= dict(zip(allowed_keys(summary.tags).values(), summary.tags.values(), strict=True))
    keys = allowed_keys([*metrics, *(name for name, _, _ in curves)])

    # MLflow would turn an infinity into 1.8e308, so it is a tag.
    metrics = {keys[key]: value for key, value in metrics.items() if value is not None}
    tags |= {key: plain(value) for key, value in metrics.items() if math.isinf(value)}
    own = {row["key"]: row["value"] for row in annotations if row["kind"] == "tag"}
    own = {_user_key(key, tags): value for key, value in own.items()}
    tags |= own
    return Content(
        name=_name(run, summary, names),
        params={
            safe: _text(summary.params[key]) for key, safe in allowed_keys(summary.params).items()
        },
        metrics={key: value for key, value in metrics.items() if math.isfinite(value)},
        settings={keys[key] for key in settings},
        tags={key: _text(value) for key, value in tags.items() if value is not None},
        removed_tags={key for key, value in own.items() if value is None},
        curves=[(keys[key], y, step) for key, y, step in curves],
        description=description.of_run(run, summary, annotations),
        stored_name=run["name"],
        tables=tables,
    )


def allowed_keys(names: Iterable[str]) -> dict[str, str]:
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
    text = value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 14]}... (cut here)"


def _audit(run: Row, summary: Summary) -> bool | str | None:
    """Whether the audit passed. One that is outdated or could not be made is neither."""
    if run["audit_ok"] is not None and "outdated" in summary.marks:
        return "outdated"
    outcomes = {summary.tags.get(f"audit.{clause}") for clause in summary.failures}
    undecided = run["audit_ok"] is False and outcomes == {"cannot tell"}
    return "cannot tell" if undecided else run["audit_ok"]


def _status(run: Row, summary: Summary) -> str:
    """The value of `tracker.status`, which is the first of these states that applies."""
    states = {
        "void": run["void"],
        "conflict": run["conflict"],
        run["status"]: run["status"] != Status.FINISHED,
        "outdated": "outdated" in summary.marks,
        "not finite": bool(summary.diverged),
        "audit failed": _audit(run, summary) is False,
        "cannot tell": run["audit_ok"] is False,
        "claim violated": summary.violates,
        "unaudited": run["audit_ok"] is None,
    }
    return next((name for name, applies in states.items() if applies), "ok")


def _name(run: Row, summary: Summary, names: Names) -> str:
    """Name a run in MLflow, whose tables cut names. What tells it apart comes first."""
    own, shared = ShortName(run["name"]) if summary.has_given_name else names.of(run)
    reworded = {"audit failed": "cannot tell"} if _audit(run, summary) == "cannot tell" else {}
    marks = dict.fromkeys(f"[{reworded.get(mark, mark)}]" for mark in summary.marks)
    states = [f"[{state}]" for state in ("void", "conflict") if run[state]]
    return " ".join(filter(None, [*states, own[:200], *marks, shared]))[:250]
