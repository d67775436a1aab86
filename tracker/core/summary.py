"""What a run found, in a form that `launch`, `show`, `diff` and MLflow can all read.

A kind of run fills these in, and whatever displays them needs to know nothing else about it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tracker.core.jobs import Record
from tracker.core.rows import Row
from tracker.core.text import count, stored_json

Point = tuple[str, float, int]  # a curve's name, its value, and the step

_MOST_FINDINGS = 12


class Section(NamedTuple):
    """A table of `tracker show`. On a terminal it has only `columns`, if those are given."""

    rows: list[Row]
    columns: Sequence[str] = ()
    remark: str = ""  # follows the title, in brackets


@dataclass
class Summary:
    """What one run found, as words, tables and the values that go to MLflow."""

    finding: str  # one clause in lower case; runs that found the same have the same words
    remarks: list[str] = field(default_factory=list)  # sentences with the numbers behind it
    sections: dict[str, Section] = field(default_factory=dict)
    facts: dict[str, Row] = field(default_factory=dict)  # what `diff` compares, by part
    params: Row = field(default_factory=dict)  # the rest are for MLflow
    metrics: Row = field(default_factory=dict)
    tags: Row = field(default_factory=dict)
    marks: list[str] = field(default_factory=list)  # warnings to put before the run's name
    curves: list[Point] = field(default_factory=list)


def with_audit(summary: Summary, verdicts: Sequence[Row], form: str | None = None) -> Summary:
    """Add the verdicts to a summary. Those of `form`, by default all, decide the audit."""
    parsed = [row | {"evidence": stored_json(row["evidence"])} for row in verdicts]
    summary.sections = {"audit": Section(parsed)} | summary.sections
    summary.facts["audit"] = {f"{row['form']}.{row['clause']}": row["ok"] for row in verdicts}
    deciding = (row for row in verdicts if form in (None, row["form"]))
    summary.tags |= {f"audit.{row['clause']}": row["ok"] for row in deciding}
    return summary


def plain_summary(record: Record) -> Summary:
    """The summary of a run that keeps its results in the tables which every kind shares."""
    rows = record.rows.get("run_result", [])
    results = {row["key"]: row["value"] if row["text"] is None else row["text"] for row in rows}
    points = record.rows.get("run_metric", [])
    summary = Summary(
        f"the audit {'passes' if record.run['audit_ok'] else 'fails'}",
        sections={"results": Section([{"key": k, "value": v} for k, v in results.items()])},
        facts={"result": results},
        metrics={row["key"]: row["value"] for row in rows},
        tags={row["key"]: row["text"] for row in rows if row["text"] is not None},
        curves=[(p["key"], p["value"], p["step"]) for p in points if p["value"] is not None],
    )
    return with_audit(summary, record.rows.get("verdict", []))


class Tally:
    """Counts the findings of a launch's runs as they stream past. A kind may count more."""

    def __init__(self) -> None:
        self.example: dict[str, Row] = {}  # the first run with each finding
        self._findings: Counter[str] = Counter()
        self.unsound = False  # whether `--strict` is to fail the launch

    def add(self, row: Row) -> Row:
        """Count one run's row, and return it unchanged."""
        self._findings[row["finding"]] += 1
        self.example.setdefault(row["finding"], row)
        self.unsound |= row["audit_ok"] is False
        return row

    def sentences(self) -> Iterator[str]:
        """Yield a sentence for each of the commonest findings, with a run as its example."""
        for words, n in self._findings.most_common(_MOST_FINDINGS):
            first = self.example[words]
            which = f"{'' if n == 1 else 'such as '}{first['run_id'][:8]}, {first['name']}"
            yield f"{count(n, 'run')}: {words} ({which})."
        if (n := len(self._findings)) > _MOST_FINDINGS:
            yield f"Cut after {_MOST_FINDINGS} of {n:,} findings; `tracker runs` lists all."
