"""Reading one run with its summary, annotations and provenance."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import sqlalchemy as sa

from tracker.core.catalog import kind_of, manifest_of, manifests
from tracker.core.jobs import Record
from tracker.core.rows import Row
from tracker.core.status import Status
from tracker.core.summary import Section, Summary
from tracker.core.text import duration, sentence
from tracker.store import annotations, runs
from tracker.store.database import Database
from tracker.store.default_summary import default_summary
from tracker.store.readonly import fetch, literal

if TYPE_CHECKING:
    from tracker.core.resolved import ResolvedSpec

_WHILE_IT_RUNS = ("series", "points", "last_step", "last")


@dataclass(frozen=True)
class RunView:
    """One run as `show` and `diff` present it.

    `run` has the columns of `runs` and `run_details`, and the experiments, tags and aliases.
    """

    run: Row
    summary: Summary
    written_spec: Row  # one that launches as this run

    def sentences(self) -> list[str]:
        """The first lines of `tracker show`: any warning, the finding, and its numbers."""
        finding = self.summary.finding
        states = {
            "conflict": "This run disagrees with an older duplicate, which counts instead.",
            "void": "This run is void: it is outside every comparison.",
            "replaced": "A newer run has taken the place of this one in every comparison.",
        }
        marks = [words for state, words in states.items() if self.run["excluded"] == state]
        failures = [f"{clause}: {why}." for clause, why in self.summary.failures.items()]
        return [*marks, sentence(finding), *failures, *self.summary.remarks]

    def as_row(self) -> Row:
        """The run with all of its sections. Those of other kinds are there too, and empty."""
        names = ["audit", *(name for each in manifests() for name in each.sections)]
        own = {name: section.rows for name, section in self.summary.sections.items()}
        return self.run | {"spec": self.written_spec} | {name: [] for name in names} | own


def summarize(connection: sa.Connection, record: Record) -> Summary:
    """Summarize a run through its kind. A failed run has its error, and whatever it had logged."""
    kind, error = kind_of(record.run["kind"]), record.run["error"]
    if record.finished:
        summary = kind.summarize(connection, record) or default_summary(connection, record)
    else:
        finding = _in_progress(record) if record.in_progress else failure(error)
        summary = replace(default_summary(connection, record), finding=finding)
    for reason in annotations.outdated(connection, [record.run["run_key"]]).values():
        summary.finding = outdated(summary.finding)
        summary.remarks.insert(0, f"This result is outdated. {reason}")
        summary.marks.insert(0, "outdated")
    spec = resolved_spec(record)
    summary.params = spec.params() | summary.params
    summary.has_given_name = not spec.explains(record.run["name"])
    return summary


def _in_progress(record: Record) -> str:
    """The finding of a run that is not stored yet."""
    if record.run["status"] == Status.RUNNING:
        return "running. It enters no comparison until it has finished"
    if manifest_of(record.run["kind"]).from_journal:
        return "died: its program was killed. `tracker recover` stores what it logged"
    return (
        "died: its launch was interrupted or killed. Launch the same spec again to finish it. A "
        "language model goes on from its saved rounds or readings, and other runs start over"
    )


def how_far(live: Row) -> str:
    """A row of the view `live_runs` in words."""
    words = f"It had run on {live['host']} for {duration(live['seconds'] or 0)}"
    words += f", and done {live['progress']}," if live["progress"] else ""
    silence = duration(max(live["silent_seconds"] or 0, 0))
    return f"{words} at its last sign of life, {silence} ago."


def resolved_spec(record: Record) -> "ResolvedSpec":
    """A stored run's spec, as an object of its kind's class."""
    return kind_of(record.run["kind"]).spec_type.model_validate(record.spec)


def outdated(finding: str) -> str:
    """The finding of a run that an upgrade has marked."""
    return f"outdated, and not to be relied on: {finding}"


def failure(error: str | None) -> str:
    """The finding of a run that did not finish."""
    return f"failed: {error}" if error else "not finished"


def one_run(db: Database, prefix: str) -> RunView:
    """The run whose id starts with `prefix`."""
    with db.reading() as connection:
        record = runs.find_record(connection, prefix, ["summary"])
        summary = summarize(connection, record)

    def select(columns: str, view: str, order: str = "1") -> list[Row]:
        own = f"run_id = {literal(record.run['run_id'])}"
        return list(fetch(db, f"SELECT {columns} FROM {view} WHERE {own} ORDER BY {order}").dicts())

    run = select("*", "runs")[0] | select("*", "run_details")[0]
    run["experiments"] = sorted(
        row["experiment"] for row in select("experiment", "experiment_runs")
    )
    run["aliases"] = sorted(row["alias_id"] for row in select("alias_id", "run_aliases"))
    run["tags"] = {row["key"]: row["value"] for row in select("key, value", "run_tags")}
    run["finding"] = summary.finding
    if record.in_progress:
        summary.remarks[:0] = map(how_far, select("*", "live_runs"))
        summary.sections["series"] = Section(summary.sections["series"].rows, _WHILE_IT_RUNS)
    notes = select("created_at, author, kind, key, value", "annotations", "created_at, kind, key")
    summary.sections["annotations"] = Section(notes)
    return RunView(run, summary, resolved_spec(record).written(record))
