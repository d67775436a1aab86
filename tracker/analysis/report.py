"""The report, a self-contained HTML page of findings, tables, pictures, notes and provenance."""

from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import jinja2

from tracker.analysis.answer import AnswerTable, ComparisonRequest
from tracker.analysis.audience import on_a_page
from tracker.analysis.filters import Filters
from tracker.analysis.pictures import Picture
from tracker.analysis.report_chapters import Chapter, Section, chapter_of_pictures, chapters
from tracker.analysis.report_intro import Totals, totals
from tracker.analysis.report_part import report_part
from tracker.analysis.report_tables import page_table
from tracker.analysis.report_terms import settings_in, terms_in
from tracker.core.catalog import manifests
from tracker.core.output import replacing
from tracker.core.rows import Row
from tracker.core.text import cell, listing, stored_json
from tracker.errors import InputError
from tracker.store.database import Database
from tracker.store.readonly import one_connection
from tracker.version import __version__


def write_report(db: Database, request: ComparisonRequest, path: Path) -> bool:
    """Write the report to `path`. If there are no runs, write nothing and return False."""
    if path.suffix.lower() not in ("", ".html", ".htm"):
        raise InputError(
            f"{path}: the report is a web page, so its name must end in .html. For a PDF, print "
            "that page from a browser"
        )
    filters = request.filters
    if not (counted := totals(db, filters)).n_runs:
        return False
    with on_a_page(), one_connection(db):
        page = _page(filters, counted, chapters(db, request), _records(db, filters))
    with replacing(path) as partial:
        partial.write_text(page, encoding="utf-8")
    return True


def page_of_pictures(db: Database, experiment: str) -> tuple[str, list[Picture]]:
    """An experiment's report without its tables, and the PNG pictures that are on it."""
    filters = Filters([experiment])
    with on_a_page(), one_connection(db):
        found = chapter_of_pictures(db, experiment)
        drawn = [each.picture for section in found.sections for each in section.pictures]
        return _page(filters, totals(db, filters), [found], []), drawn


def _page(filters: Filters, counted: Totals, found: list[Chapter], records: list[Section]) -> str:
    texts = [counted.left_out, *(text for each in found for text in each.studied)]
    sections = [section for each in found for section in each.sections]
    said = " ".join([*texts, *(text for each in sections for text in each.texts())])
    illustrated = [] if found[1:] else [each for each in sections if each.pictures]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tracker.analysis", "."),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template("report.html").render(
        title=listing(filters.experiments or ["All experiments"], 4)
        if found[1:]
        else found[0].title,
        totals=counted,
        filters=filters.in_words(),
        chapters=found,
        main_picture=illustrated[0].pictures.pop(0) if illustrated else None,
        settings=(settings := settings_in(said)),
        terms=terms_in(" ".join([said, *settings.values()])),
        records=records,
        made=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC by tracker {__version__}",
    )


def _records(db: Database, filters: Filters) -> list[Section]:
    """The sections of notes and provenance that end the report."""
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

    tables = {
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
    sections = (
        Section(
            name.lower(), name, tables=[*filter(None, (page_table(db, t, "records") for t in own))]
        )
        for name, own in tables.items()
    )
    return [each for each in sections if each.tables]
