"""The summary of a run that keeps its results in the tables which every kind shares."""

import math
import sys
from itertools import groupby
from operator import itemgetter

import sqlalchemy as sa

from tracker.core.jobs import Record
from tracker.core.rows import Row
from tracker.core.summary import Section, Summary, stored_value, thinned, with_audit
from tracker.core.text import listing
from tracker.store.schema import run_file, run_metric


def default_summary(connection: sa.Connection, record: Record) -> Summary:
    """Describe a run by its checks, its single results, its series and its files."""
    key, rows = record.run["run_key"], record.rows.get("run_result", [])
    results = {row["key"]: stored_value(row) for row in rows}
    series = {row["series"]: row for row in _series(connection, key)}
    attached = sa.select(*run_file.c["name", "size", "sha256"]).filter_by(run_key=key)
    files = [row._asdict() for row in connection.execute(attached.order_by(run_file.c.name))]
    tables = {
        "results": Section([{"key": k, "value": v} for k, v in results.items()]),
        "series": Section(list(series.values())),
        "files": Section(files, ["name", "size"]),
    }
    summary = Summary(_finding(record), sections=tables)
    summary.facts = {
        "result": {
            f"{k} (logged)" if k in ("status", "error", "audit_ok") else k: v
            for k, v in results.items()
        },
        "series": {
            name: {k: v for k, v in row.items() if k != "series"} for name, row in series.items()
        },
        "file": {row["name"]: row["sha256"] for row in files},
    }
    # MLflow has one set of names for single values and series. A series keeps its own.
    summary.metrics = dict.fromkeys(series)
    for name, row in zip(results, rows, strict=True):
        summary.metrics[f"result.{name}" if name in series else name] = row["value"]
        if row["text"] is not None:
            summary.tags[f"result.{name}"] = row["text"]
    for name, group in groupby(record.rows.get("run_metric", []), itemgetter("key")):
        points = [(row["step"], row["value"]) for row in group if row["value"] is not None]
        summary.curves += [(name, value, step) for step, value in thinned(points)]
    for name, row in series.items():
        if row["last"] is None or math.isinf(row["last"]):
            summary.diverged[name] = row["last_step"]
        if row["points"] > 1000:
            summary.tags[f"tracker.thinned.{name}"] = f"about 1,000 of {row['points']:,} points"
    summary.marks = ["audit failed"] * (record.run["audit_ok"] is False)
    if not_finite := [name for name, row in series.items() if row["not_finite"]]:
        summary.finding += f". Some points of {listing(not_finite, 5)} are NaN or infinite"
        summary.marks.append("not finite")
    if empty := [name for name, value in results.items() if value is None]:
        summary.remarks.append(f"These results are NaN or None: {listing(empty, 10)}.")
    return with_audit(summary, record.rows.get("verdict", []))


def _finding(record: Record) -> str:
    if record.run["audit_ok"] is None:
        return "it has no checks, so it is unaudited"
    if record.run["audit_ok"]:
        return "the audit passes"
    failed = [row["clause"] for row in record.rows.get("verdict", []) if not row["ok"]]
    return f"the audit fails{' on ' * bool(failed)}{listing(failed)}"


def _series(connection: sa.Connection, key: int) -> list[Row]:
    """Each series' length, last point and range. A series may be too long to read whole."""
    point, f = run_metric.c, sa.func
    totals = (
        sa.select(
            point.key,
            f.count().label("points"),
            (f.count() - f.count().filter(f.abs(point.value) <= sys.float_info.max)).label(
                "not_finite"
            ),
            f.max(point.step).label("last_step"),
            f.min(point.value).label("least"),
            f.max(point.value).label("greatest"),
        )
        .where(point.run_key == key)
        .group_by(point.key)
        .subquery()
    )
    last = (point.run_key == key) & (point.key == totals.c.key) & (point.step == totals.c.last_step)
    query = sa.select(
        point.key.label("series"),
        *totals.c["points", "last_step"],
        point.value.label("last"),
        *totals.c["least", "greatest", "not_finite"],
    ).join_from(totals, run_metric, last)
    return sorted((row._asdict() for row in connection.execute(query)), key=itemgetter("series"))
