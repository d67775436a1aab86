"""The report, a self-contained HTML page of findings, tables, pictures, notes and provenance."""

import base64
import re
import tomllib
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import jinja2

from tracker.analysis import pictures
from tracker.analysis.answer import (
    Answer,
    AnswerTable,
    ComparisonRequest,
    UnmatchedOptionError,
    answer_to,
    query_rows,
)
from tracker.analysis.filters import Filters
from tracker.analysis.report_intro import failed_audits, introduction
from tracker.analysis.report_part import report_part
from tracker.core.catalog import comparisons, manifests
from tracker.core.messages import warn
from tracker.core.output import replacing
from tracker.core.rows import Row
from tracker.core.text import cell, count, stored_json
from tracker.errors import InputError
from tracker.store.database import Database
from tracker.version import __version__

_ROWS = 200
# A numeric cell is never wrapped.
_NUMERIC = re.compile(r"(?=.*\d)([-+\d.,%~/()\[\] e]|to|of|inf){1,26}")


def write_report(db: Database, request: ComparisonRequest, path: Path) -> bool:
    """Write the report to `path`. If there are no runs, write nothing and return False."""
    if path.suffix.lower() not in ("", ".html", ".htm"):
        raise InputError(
            f"{path}: the report is a web page, so its name must end in .html. For a PDF, print "
            "that page from a browser"
        )
    states = "CASE excluded WHEN 'conflict' THEN 'in conflict' ELSE coalesce(excluded, status) END"
    query = (
        f"SELECT {states} AS state, count(*) AS n FROM runs {request.filters.clause()} GROUP BY 1"
    )
    if not (totals := query_rows(db, f"{query} ORDER BY 2 DESC, 1")):
        return False
    sections: dict[str, Row] = {}
    for question, comparison in comparisons().items():
        found, findings = _answered(db, question, request)
        if findings:
            sections[question] = {
                "id": question,
                "title": comparison.title,
                "about": comparison.help,
                "findings": findings,
                "tables": [table.blocks(db, _ROWS) for table in found.tables.values()],
                "pictures": _pictures(found),
            }
    intro = introduction(
        db, request.filters, {name: each["findings"] for name, each in sections.items()}
    )
    ordered = [sections[name] for name in dict.fromkeys([*intro.leading, *sections])]
    main = next((each["pictures"].pop(0) for each in ordered if each["pictures"]), None)
    said = " ".join(
        [*intro.studied, *(finding for each in ordered for finding in each["findings"]), "audit"]
    )
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tracker.analysis", "."),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    page = environment.get_template("report.html").render(
        title=", ".join(request.filters.experiments or ()) or "All runs",
        filters=request.filters.in_words(),
        totals=f"{count(sum(row['n'] for row in totals), 'run')}: "
        + ", ".join(f"{row['n']:,} {row['state']}" for row in totals),
        introduction=intro,
        main_picture=main,
        failures=failed_audits(db, request.filters),
        sections=ordered,
        terms={
            term: words for term, words in glossary().items() if re.search(rf"(?i)\b{term}", said)
        },
        records={
            name: [t.blocks(db, _ROWS) for t in tables]
            for name, tables in _records(request.filters).items()
        },
        made=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC by tracker {__version__}",
        most=_ROWS,
        cell=cell,
        looks_numeric=_NUMERIC.fullmatch,
    )
    with replacing(path) as partial:
        partial.write_text(page, encoding="utf-8")
    return True


def _answered(db: Database, question: str, request: ComparisonRequest) -> tuple[Answer, list[str]]:
    """A comparison with its findings, and without any option that is not meant for it."""
    try:
        found = answer_to(db, question, request)
        return found, list(found.findings())
    except UnmatchedOptionError as error:
        warn(f"The comparison {question} goes without {error.option}: {error}.")
        others = {name: value for name, value in request.options.items() if name != error.option}
        return _answered(db, question, ComparisonRequest(request.filters, others))


def glossary() -> dict[str, str]:
    """What each of the field's terms means here."""
    return tomllib.loads(Path(__file__).with_name("glossary.toml").read_text(encoding="utf-8"))


def _pictures(answer: Answer) -> list[Row]:
    """Render each picture twice: as wide as a page, and laid out for a phone."""
    wide, narrow = (
        {p.name: p.content for p in pictures.render(answer, "svg", narrow=n)} for n in (False, True)
    )
    return [
        {
            "name": name,
            "wide": base64.b64encode(svg).decode(),
            "narrow": base64.b64encode(narrow.get(name, svg)).decode(),
        }
        for name, svg in wide.items()
    ]


def _records(filters: Filters) -> dict[str, list[AnswerTable]]:
    """The tables of notes and provenance that end the report, by section."""
    where = filters.clause
    notes = f"""SELECT kind, key, value, author, min(created_at) AS first_made, count(*) AS runs,
        min(run_id) AS run_id FROM annotations {where("kind <> 'tag'")}
        GROUP BY kind, key, value, author ORDER BY kind = 'verification', 5, 7"""
    tags = (
        f"SELECT key, value, count(*) AS runs FROM run_tags {where()} GROUP BY 1, 2 ORDER BY 1, 2"
    )
    failures = (
        f"SELECT run_id, name, error FROM runs {where('error IS NOT NULL')} ORDER BY created_at"
    )
    origins = f"""SELECT user_name, host, substr(git_commit, 1, 12) AS git_commit, git_dirty,
        CAST(versions AS TEXT) AS versions,
        count(*) AS runs, max(created_at) AS last_run FROM runs {where()}
        GROUP BY 1, 2, 3, 4, 5 ORDER BY 7"""
    own = [pair for each in manifests() for pair in report_part(each).tables.items()]

    def timed(column: str) -> Callable[[Row], Row]:  # SQLite gives an aggregate of times as text
        return lambda row: row | {column: cell(row[column])[:19]}

    def origin(row: Row) -> Row:
        return timed("last_run")(row) | {"versions": stored_json(row["versions"])}

    return {
        "Notes": [
            AnswerTable("Notes, voids and verifications", notes, timed("first_made")),
            AnswerTable("Tags", tags, dict),
            AnswerTable("Failed runs", failures, dict),
        ],
        "Provenance": [
            AnswerTable("Computed by", origins, origin),
            *(AnswerTable(title, query.format(where=where()), dict) for title, query in own),
        ],
    }
