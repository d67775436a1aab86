"""One HTML page that needs nothing else: findings, then tables, pictures, notes and provenance."""

import base64
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import jinja2

from tracker import __version__, compare, pictures
from tracker.compare.answer import Ask, Table, ask_rows
from tracker.output import cell, is_number, replacing
from tracker.queries.filters import Filters
from tracker.rows import Row
from tracker.store.database import Database
from tracker.text import count, stored_json

_ROWS = 200
_TITLES = {
    "q-windows": "Windows of q",
    "rho": "Violations of rho < 1",
    "claims": "The paper's claims",
    "refinement": "Grid refinement",
    "profiles": "Profiles",
}


def write_report(db: Database, ask: Ask, path: Path) -> bool:
    """False, and no file, if there are no runs to report on."""
    states = "CASE WHEN void THEN 'void' WHEN conflict THEN 'in conflict' ELSE status END"
    query = f"SELECT {states} AS state, count(*) AS n FROM runs {ask.filters.clause()} GROUP BY 1"
    if not (totals := ask_rows(db, f"{query} ORDER BY 2 DESC, 1")):
        return False
    sections = []
    for question in compare.QUESTIONS:
        answer = compare.module(question).answer(db, ask)
        if findings := list(answer.findings()):
            drawn = pictures.render(db, question, ask, "svg")
            sections.append(
                {
                    "id": question,
                    "title": _TITLES[question],
                    "findings": findings,
                    "tables": [table.blocks(db, _ROWS) for table in answer.tables.values()],
                    "pictures": [(name, base64.b64encode(svg).decode()) for name, svg in drawn],
                }
            )
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tracker"),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    page = environment.get_template("report.html").render(
        title=", ".join(ask.filters.experiments) or "All runs",
        filters=ask.filters.in_words(),
        totals=f"{count(sum(row['n'] for row in totals), 'run')}: "
        + ", ".join(f"{row['n']:,} {row['state']}" for row in totals),
        sections=sections,
        records={
            name: [t.blocks(db, _ROWS) for t in tables]
            for name, tables in _records(ask.filters).items()
        },
        made=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC by tracker {__version__}",
        most=_ROWS,
        cell=cell,
        is_number=is_number,
    )
    with replacing(path) as partial:
        partial.write_text(page, encoding="utf-8")
    return True


def _records(filters: Filters) -> dict[str, list[Table]]:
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
    sources = f"""SELECT instrument, version, source, terms, notes FROM instruments
        WHERE instrument_id IN (SELECT instrument_id FROM instrument_runs {where()}) ORDER BY
        1, 2"""
    models = f"SELECT run_id, name, revision, base_url FROM instrument_runs {where()} ORDER BY name"

    def timed(column: str) -> Callable[[Row], Row]:  # SQLite gives an aggregate of times as text
        return lambda row: row | {column: cell(row[column])[:19]}

    def origin(row: Row) -> Row:
        return timed("last_run")(row) | {"versions": stored_json(row["versions"])}

    return {
        "Notes": [
            Table("Notes, voids and verifications", notes, timed("first_made")),
            Table("Tags", tags, dict),
            Table("Failed runs", failures, dict),
        ],
        "Provenance": [
            Table("Computed by", origins, origin),
            Table("Instruments", sources, dict),
            Table("Models", models, dict),
        ],
    }
