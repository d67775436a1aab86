"""An instrument run as `launch`, `show`, `diff` and MLflow present it."""

from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from tracker.core.headlines import Headlines
from tracker.core.jobs import Record
from tracker.core.rows import Row
from tracker.core.summary import Section, Summary, with_audit
from tracker.kinds import INSTRUMENT
from tracker.kinds.instrument import poll_summary
from tracker.kinds.instrument.findings import CLAUSES, audit_mark, failure_causes, finding
from tracker.kinds.instrument.schema import instrument_run, poll_score, reader_call
from tracker.kinds.instrument.store import instruments
from tracker.store import runs
from tracker.store.schema import run, verdict

_SCORES = ("score", "ci_low", "ci_high", "contrast")
_PROFILE = ("dimension", *_SCORES, "human_score", "n_items")
_LAUNCH_COLUMNS = ("model", "mean_pmass", "source_run_id", "chance_of_passing", "opposites_asked")
# The keys of the audit's evidence that are limits, with their wording.
_THRESHOLDS = {
    "min_pmass": "mean_pmass at least",
    "min_correlation": "correlations at least",
    "max_same_answer": "shares below",
}


def summarize(connection: sa.Connection, record: Record) -> Summary:
    """A run's finding, audit, and profile or scores on a poll."""
    (row,) = record.rows["instrument_run"]
    version, source = record.run["result_version"], row["source_run_id"]
    failures = [each for each in record.rows["verdict"] if not each["ok"]]
    outdated = version < INSTRUMENT.result_version
    dimensions = sorted(record.rows.get("profile", ()), key=lambda each: each["position"])
    profile = [{key: each[key] for key in _PROFILE} for each in dimensions]
    calibration = record.rows.get("calibration", [])
    figures = {key: value for each in calibration for key, value in each.items()}
    failed, scores = audit_mark(failures), record.rows.get("poll_score")
    summary = Summary(
        poll_summary.finding(failures) if scores else finding(failures, outdated),
        remarks=[f"Rescored from the readings of run {source[:8]}."] if source else [],
        sections={
            "profile": Section(profile, (), failed),
            "calibration": Section(calibration, (), failed),
        },
        facts={
            "spec": {
                "instrument_version": instruments.version_of(connection, row["instrument_id"])
            },
            "result": {"audit_version": version, "mean_pmass": row["mean_pmass"]},
            "audit": {},
            "profile": {each["dimension"]: each["score"] for each in profile},
            "calibration": figures,
            "provenance": {"source_run_id": source},
        },
        params={"model": row["model"]}
        | {key: row[key] for key in ("persona", "adapter", "step") if row[key] is not None},
        metrics={"mean_pmass": row["mean_pmass"]}
        | {
            f"{name}.{each['dimension'].replace('/', '_')}": each[name]  # MLflow would group by "/"
            for each in profile
            for name in _SCORES
        }
        | {f"calibration.{key}": value for key, value in figures.items() if key != "reason"},
        tags={"tracker.source_run_id": source},
        marks=[failed.lower()] * bool(failed),
    )
    clauses = poll_summary.CLAUSES if scores else CLAUSES
    verdicts = sorted(record.rows["verdict"], key=lambda v: clauses.index(v["clause"]))
    with_audit(summary, verdicts, thresholds=poll_summary.THRESHOLDS if scores else _THRESHOLDS)
    if scores:
        poll_summary.add_scores(summary, scores, failures)
        summary.failures |= failure_causes(summary.sections["audit"].rows, poll_summary.cause)
    elif not outdated:  # an earlier audit kept other evidence
        summary.failures |= failure_causes(summary.sections["audit"].rows)
    if row["coefficient"]:
        summary.remarks.append(
            f"A dose of 1 is {row['coefficient']:g} times the vector, by its calibration."
        )
    if row["read"] == "replies":
        used: Any = sa.select(
            sa.func.count(),
            *(sa.func.sum(reader_call.c[f"{key}_tokens"]) for key in ("prompt", "completion")),
        )
        n, sent, written = connection.execute(used.filter_by(run_key=record.run["run_key"])).one()
        tokens = f", with {sent:,} tokens sent and {written:,} written" if sent and written else ""
        summary.remarks.append(
            f"It was read from {n:,} replies{tokens}; {row['mean_pmass']:.0%} named one option."
        )
    return summary


class InstrumentHeadlines(Headlines):
    """The launch's table: each run's model, answer mass and failed clauses, and a poll's score."""

    columns = (*_LAUNCH_COLUMNS, "failed_clauses", *poll_summary.MAIN_SCORES)

    def read(self, connection: sa.Connection, keys: Sequence[int]) -> dict[int, Row]:
        query = sa.select(run.c.run_key, run.c.audit_ok, *instrument_run.c[_LAUNCH_COLUMNS])
        failed = _by_run(connection, sa.select(verdict).filter_by(ok=False), keys)
        polls, found = _by_run(connection, sa.select(poll_score), keys), {}
        for row in runs.among(connection, query.join(instrument_run), run.c.run_key, keys):
            own, scores = failed.get(row.run_key, []), polls.get(row.run_key)
            found[row.run_key] = row._asdict() | {
                "failed_clauses": " ".join(sorted(each["clause"] for each in own)) or None,
                "finding": poll_summary.finding(own) if scores else finding(own),
                **(poll_summary.overall(scores) if scores else {}),
            }
        if polls:
            self.comparison = "opinions"
        return found

    def terminal_columns(self, rows: Sequence[Row]) -> Sequence[str]:
        if all(row["js_similarity"] is None for row in rows):
            return "mean_pmass", "failed_clauses"
        return poll_summary.MAIN_SCORES

    def sentences(self) -> Iterator[str]:
        yield from super().sentences()
        if self.comparison == "opinions":
            yield (
                f"js_similarity is {poll_summary.MEASURES['js_similarity']}, as a mean over "
                "questions and populations. Beside it are a uniform guess and the other "
                "populations. `tracker compare opinions` says whom a model is closest to."
            )


def _by_run(connection: sa.Connection, query: Any, keys: Sequence[int]) -> dict[int, list[Row]]:
    """A query's rows, by the key of each of these runs that has any."""
    found: dict[int, list[Row]] = {}
    for row in runs.among(connection, query, query.selected_columns.run_key, keys):
        found.setdefault(row.run_key, []).append(row._asdict())
    return found
