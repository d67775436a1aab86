"""What one run looks like in MLflow."""

import json
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tracker.core.rows import Row
from tracker.core.status import Status
from tracker.core.summary import Point, Summary
from tracker.core.text import digest, plain
from tracker.mirror import description

_LONGEST_VALUE = 5000
NAME, OUR_NAME = "mlflow.runName", "tracker.name"  # they differ once someone renames the run


@dataclass(frozen=True)
class Content:
    """The name, parameters, metrics, tags and curves that a run is to have in MLflow."""

    name: str
    params: dict[str, str]
    metrics: dict[str, float]
    tags: dict[str, str]
    removed_tags: set[str]
    curves: list[Point]
    description: list[str]  # our lines of it
    stored_name: str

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


def _changed(wanted: Mapping[str, str], present: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in wanted.items() if present.get(key) != value}


def describe(
    run: Row,
    summary: Summary,
    provenance: Row,
    annotations: Sequence[Row],
    shared: Collection[str] = (),
) -> Content:
    """Put a run's summary into MLflow's terms. `annotations` come oldest first.

    `shared` has the words that the names of all runs in the experiment have.
    """
    # MLflow sorts parameters as text, so numbers are metrics too.
    metrics = {
        k: v
        for k, v in summary.params.items()
        if type(v) is float or (type(v) is int and abs(v) < 1e308)
    }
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
    tags |= dict(zip(allowed_keys(summary.tags).values(), summary.tags.values(), strict=True))
    names = allowed_keys([*metrics, *(name for name, _, _ in curves)])

    # MLflow would turn an infinity into 1.8e308, so it is a tag.
    metrics = {names[key]: value for key, value in metrics.items() if value is not None}
    tags |= {key: plain(value) for key, value in metrics.items() if math.isinf(value)}
    own = {row["key"]: row["value"] for row in annotations if row["kind"] == "tag"}
    own = {_user_key(key, tags): value for key, value in own.items()}
    tags |= own
    return Content(
        name=_name(run, summary, shared),
        params={
            safe: _text(summary.params[key]) for key, safe in allowed_keys(summary.params).items()
        },
        metrics={key: value for key, value in metrics.items() if math.isfinite(value)},
        tags={key: _text(value) for key, value in tags.items() if value is not None},
        removed_tags={key for key, value in own.items() if value is None},
        curves=[(names[key], y, step) for key, y, step in curves],
        description=description.of_run(run, summary, annotations),
        stored_name=run["name"],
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


def _name(run: Row, summary: Summary, shared: Collection[str]) -> str:
    """Name a run in MLflow, whose tables cut names. The words that tell it apart come first."""
    words = run["name"].split(" ")
    own = [word for word in words if word not in shared]
    rest = [word for word in words if word in shared]
    # The start of a path would fill the column, so its last part comes first.
    own = [re.sub(r"^([^=]*)/([^/=]+)$", r"\2 (\1)", word) for word in own]
    reworded = {"audit failed": "cannot tell"} if _audit(run, summary) == "cannot tell" else {}
    marks = dict.fromkeys(f"[{reworded.get(mark, mark)}]" for mark in summary.marks)
    states = [f"[{state}]" for state in ("void", "conflict") if run[state]]
    return " ".join(filter(None, [*states, " ".join(own)[:150], *marks, *rest]))[:240]
