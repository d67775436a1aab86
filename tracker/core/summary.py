"""What a run found, in a form that `launch`, `show`, `diff` and MLflow can all read.

A kind of run fills these in, and whatever displays them needs to know nothing else about it.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tracker.core.rows import Row
from tracker.core.text import cell, stored_json, to_json
from tracker.engine.verdict import CANNOT_TELL

Point = tuple[str, float, int]  # a curve's name, its value, and the step


class Section(NamedTuple):
    """A table of `tracker show`. On a terminal it has only `columns`, if those are given."""

    rows: list[Row]
    columns: Sequence[str] = ()
    remark: str = ""  # follows the title, in brackets


@dataclass
class Summary:
    """What one run found, as words, tables and the values that go to MLflow."""

    finding: str  # it begins in lower case, and has no full stop at its end
    remarks: list[str] = field(default_factory=list)  # sentences with the numbers behind it
    # By failed clause: why, with its numbers.
    failures: dict[str, str] = field(default_factory=dict)
    claims: list[str] = field(default_factory=list)  # each claim's status, with the reason
    violates: bool = False  # whether it violates a claim
    sections: dict[str, Section] = field(default_factory=dict)
    facts: dict[str, Row] = field(default_factory=dict)  # what `diff` compares, by part
    params: Row = field(default_factory=dict)  # the rest are for MLflow
    metrics: Row = field(default_factory=dict)
    tags: Row = field(default_factory=dict)
    marks: list[str] = field(default_factory=list)  # warnings to put before the run's name
    has_given_name: bool = False  # whether a user typed the run's name
    # By title: further lines of its description, such as some of its texts.
    passages: dict[str, list[str]] = field(default_factory=dict)
    # By name: what reads the rows of a table that is too long for `show`. It gives at least one.
    tables: dict[str, Callable[[Any], list[Row]]] = field(default_factory=dict)
    curves: list[Point] = field(default_factory=list)
    # The last step of each series that ends in NaN or an infinity.
    diverged: dict[str, int] = field(default_factory=dict)


def with_audit(
    summary: Summary,
    verdicts: Sequence[Row],
    form: str | None = None,
    causes: Mapping[str, str] = {},
    thresholds: Mapping[str, str] = {},
) -> Summary:
    """Add the verdicts to a summary. Those of `form`, by default all, decide the audit.

    `causes` says in words what it means for each clause to fail. `thresholds` names the keys of the
    evidence that are limits and not measurements, each with its wording: {"low": "q above"}.
    """
    parsed = [row | {"evidence": stored_json(row["evidence"])} for row in verdicts]
    parsed = [
        row | {"outcome": _outcome(row)} | _measured_and_required(row, thresholds) for row in parsed
    ]
    columns = [
        "form",
        "clause",
        "outcome",
        "measured",
        *["required"] * any(row["required"] for row in parsed),
    ]
    summary.sections = {"audit": Section(parsed, columns)} | summary.sections
    for row in (row for row in parsed if form in (None, row["form"]) and not row["ok"]):
        parts = [
            f"cannot tell, since {why}" if (why := undecided(row)) else causes.get(row["clause"]),
            *(row[key] and f"{key}: {row[key]}" for key in ("measured", "required")),
        ]
        summary.failures[row["clause"]] = "; ".join(filter(None, parts)) or "this check failed"
    summary.facts["audit"] = {f"{row['form']}.{row['clause']}": row["ok"] for row in verdicts}
    deciding = (row for row in verdicts if form in (None, row["form"]))
    summary.tags |= {
        f"audit.{row['clause']}": "cannot tell" if undecided(row) else row["ok"] for row in deciding
    }
    return summary


def undecided(verdict: Row) -> str | None:
    """Why the check behind a row of `verdict` could not be made, or None if it was made."""
    evidence = verdict["evidence"]
    evidence = stored_json(evidence) if isinstance(evidence, str) else evidence
    return evidence.get(CANNOT_TELL) if isinstance(evidence, dict) and not verdict["ok"] else None


def _outcome(verdict: Row) -> str:
    return "passed" if verdict["ok"] else "cannot tell" if undecided(verdict) else "failed"


def _measured_and_required(verdict: Row, limits: Mapping[str, str]) -> Row:
    """A verdict's evidence in words, with its thresholds apart from what was measured."""
    values = verdict["evidence"] if isinstance(verdict["evidence"], dict) else {}
    values = {key: x for key, x in values.items() if key != CANNOT_TELL}
    required = [
        f"{limits[key]} {cell(x)}" for key, x in values.items() if key in limits and x is not None
    ]
    measured = [f"{key} = {cell(x)}" for key, x in values.items() if key not in limits]
    return {"measured": ", ".join(measured) or None, "required": ", ".join(required) or None}


def value_rows(values: Row) -> list[Row]:
    """Turn named values into rows of `run_param` or `run_result`.

    A number goes into `value` and anything else into `text`. A boolean goes into both, and so does
    an integer with more digits than a double holds.
    """
    rows = []
    for key, given in values.items():
        value = (
            float(given)
            if isinstance(given, float) or (isinstance(given, int) and abs(given) < 1e308)
            else None
        )
        exact = given is None or isinstance(given, float) or (type(given) is int and value == given)
        text = None if exact else given if isinstance(given, str) else to_json(given)
        rows.append({"key": key, "value": value, "text": text})
    return rows


def stored_value(row: Row) -> Any:
    """The value of a row that `value_rows` made. A whole number comes back as an int."""
    value, text = row["value"], row["text"]
    if value is None:
        return text
    if text is not None:
        return stored_json(text) if re.fullmatch(r"true|false|-?\d+", text) else text
    return int(value) if abs(value) < 1e15 and value == int(value) else value


def thinned(points: Sequence[Any], most: int = 1000) -> list[Any]:
    """Downsample a series of (step, value) pairs to about `most`, for drawing it.

    It keeps both ends, and the lowest and the highest point of each stretch, so no peak is lost.
    """
    if len(points) <= most:
        return list(points)
    kept, stride = {0, len(points) - 1}, -(-2 * len(points) // most)
    for first in range(0, len(points), stride):
        stretch = range(first, len(points))[:stride]
        known = [i for i in stretch if points[i][1] is not None] or [first]
        kept |= {extreme(known, key=lambda i: points[i][1]) for extreme in (min, max)}
    return [points[i] for i in sorted(kept)]
