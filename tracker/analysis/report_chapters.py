"""A report's chapters: one for each experiment, with its findings, pictures and tables."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from tracker.analysis import pictures
from tracker.analysis.answer import (
    Answer,
    AnswerTable,
    ComparisonRequest,
    UnmatchedOptionError,
    answer_to,
    query_rows,
)
from tracker.analysis.audience import Note
from tracker.analysis.filters import Filters
from tracker.analysis.report_intro import (
    Totals,
    failed_audits,
    headlines,
    leading,
    overviews,
    totals,
)
from tracker.analysis.report_part import Exhibit, report_part
from tracker.analysis.report_tables import PageTable, page_table
from tracker.core.catalog import comparison, comparisons, manifests
from tracker.core.messages import warn
from tracker.core.text import count, listing
from tracker.errors import InputError, TrackerError
from tracker.store.database import Database
from tracker.store.readonly import literal

MOST_CHAPTERS = 12
_PICTURES_IN_ALL = 16  # of a report with several chapters, since drawing takes most of its time
_ABOUT_AUDITS = (
    "An audit checks what a result depends on, clause by clause. A run that fails is kept and "
    "marked."
)


class PagePicture(NamedTuple):
    """A picture in a `format`, with any copy that is laid out for a phone."""

    picture: pictures.Picture
    format: str
    narrow: bytes | None

    def address(self, content: bytes) -> str:
        subtype = "svg+xml" if self.format == "svg" else self.format
        return f"data:image/{subtype};base64,{base64.b64encode(content).decode()}"


@dataclass
class Section:
    """A comparison or an exhibit, as the page shows it."""

    id: str
    title: str
    about: str = ""
    findings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    tables: list[PageTable] = field(default_factory=list)
    pictures: list[PagePicture] = field(default_factory=list)

    def texts(self) -> Iterator[str]:
        """Its words, in which the report looks for terms to define."""
        yield from (self.title, self.about, *self.findings, *self.notes)
        yield from (each.picture.description for each in self.pictures)
        yield from (text for table in self.tables for text in table.texts())


class Chapter(NamedTuple):
    """What some runs studied and found."""

    title: str
    topic: str
    totals: Totals | None
    studied: list[str]
    headlines: list[str]
    sections: list[Section]


class _Form(NamedTuple):
    """How much a chapter shows, and its pictures' format. Only SVG gets copies for a phone."""

    most_pictures: int | None = None
    format: str = "svg"
    has_tables: bool = True


class _Scope(NamedTuple):
    """A chapter's runs. With `only`, it has those comparisons and `about` says why."""

    title: str
    filters: Filters
    about: str = ""
    only: Sequence[str] = ()


def chapters(db: Database, request: ComparisonRequest) -> list[Chapter]:
    """Build a chapter for each experiment among the chosen runs, the newest first."""
    scopes = _scopes(db, request)
    most = max(_PICTURES_IN_ALL // len(scopes), 1) if scopes[1:] else None
    options = _Options(request, strict=not scopes[1:])
    found = [_chapter(db, scope, options, _Form(most)) for scope in scopes]
    options.report_unused()
    return found


def chapter_of_pictures(db: Database, experiment: str) -> Chapter:
    """An experiment's chapter with PNG pictures, and without its comparisons' tables."""
    scope, options = _Scope(experiment, Filters([experiment])), _Options(ComparisonRequest(), True)
    return _chapter(db, scope, options, _Form(format="png", has_tables=False))


def _scopes(db: Database, request: ComparisonRequest) -> list[_Scope]:
    filters = request.filters
    query = f"""SELECT experiment FROM experiment_runs e JOIN runs USING (run_id)
        {filters.clause(run_id="e.run_id")} GROUP BY 1 ORDER BY max(created_at) DESC, 1"""
    names = [row["experiment"] for row in query_rows(db, query)]
    if filters.experiments is not None:
        names = [name for name in dict.fromkeys(filters.experiments) if name in names]
    own = names[: MOST_CHAPTERS - bool(names[MOST_CHAPTERS:])]
    scopes = [_Scope(name, replace(filters, experiments=[name])) for name in own]
    rest = filters
    if own:
        listed = ", ".join(map(literal, own))
        held = f"SELECT run_id FROM experiment_runs WHERE experiment IN ({listed})"
        chosen = f" AND ({filters.where}\n)" if filters.where else ""
        rest = replace(filters, where=f"run_id NOT IN ({held}){chosen}")
    if others := names[len(own) :]:
        about = f"These are taken together: {listing(others, 500)}."
        scopes.append(_Scope(count(len(others), "more experiment"), rest, about))
    elif filters.experiments is None and totals(db, rest).n_runs:
        scopes.append(_Scope("Runs in no experiment", rest))
    if scopes[1:] and (
        across := [name for each in manifests() for name in report_part(each).across(db, request)]
    ):
        about = "Several experiments studied the same thing, so here their runs are compared."
        scopes.append(_Scope("Across the experiments", filters, about, across))
    return scopes


class _Options:
    """Gives each comparison the user's options, except those that name nothing among its runs.

    With a single chapter, which is `strict`, that is an error unless the option may be meant for
    another comparison.
    """

    def __init__(self, request: ComparisonRequest, strict: bool) -> None:
        self._given, self._strict = dict(request.options), strict
        self._unused: dict[tuple[str, str], list[tuple[str, InputError]]] = {}

    def answer(self, db: Database, question: str, scope: _Scope) -> tuple[Answer, list[str]]:
        """A comparison of a chapter's runs, with its findings."""
        given = dict(self._given)
        while True:
            try:
                found = answer_to(db, question, ComparisonRequest(scope.filters, given))
                return found, list(found.findings())
            except InputError as error:
                own = [o.name for o in comparison(question).options if o.is_set(given.get(o.name))]
                if isinstance(error, UnmatchedOptionError):
                    own = [error.option]
                elif self._strict or not (own := [o for o in own if f"--{o}" in str(error)]):
                    raise
                del given[own[0]]
                self._unused.setdefault((question, own[0]), []).append((scope.title, error))

    def report_unused(self) -> None:
        for (question, option), places in self._unused.items():
            of = "" if self._strict else f" of {listing([title for title, _ in places], 4)}"
            warn(f"The comparison {question}{of} goes without {option}: {places[0][1]}.")


def _chapter(db: Database, scope: _Scope, options: _Options, form: _Form) -> Chapter:
    answers, sections = {}, {}
    for question in scope.only or comparisons():
        answer, sentences = options.answer(db, question, scope)
        if sentences and (section := _comparison(db, answer, sentences, form)):
            answers[question], sections[question] = answer, section
    kinds = [] if scope.only else overviews(db, scope.filters)
    first = leading(kinds, list(sections)) or list(sections)
    ordered = [sections[name] for name in dict.fromkeys([*first, *sections])]
    _illustrate([(each, answers[each.id]) for each in ordered], scope.title, form)
    exhibits = [exhibit for _, overview in kinds for exhibit in overview.exhibits]
    shown = [_exhibit(db, each, n) for n, each in enumerate(exhibits, 1)]
    failures = [] if scope.only else failed_audits(db, scope.filters)
    audits = Section("audits", "Why audits failed", _ABOUT_AUDITS, failures)
    running = [] if scope.only else [_in_progress(db, scope.filters)]
    return Chapter(
        scope.title,
        "; ".join(overview.topic or manifest.name for manifest, overview in kinds),
        None if scope.only else totals(db, scope.filters),
        [*filter(None, [scope.about]), *(overview.studied for _, overview in kinds)],
        headlines([sections[name].findings for name in first]),
        [each for each in (*running, *shown, audits) if each.findings or each.tables] + ordered,
    )


def _comparison(
    db: Database, answer: Answer, sentences: Sequence[str], form: _Form
) -> Section | None:
    """A comparison's section, or None if it could only say that it does not apply."""
    own = comparison(answer.question)
    tables = (page_table(db, table, f"{own.name}.{name}") for name, table in answer.tables.items())
    section = Section(
        own.name,
        own.title,
        f"{own.help}.",
        [each for each in sentences if not isinstance(each, Note)],
        [each for each in sentences if isinstance(each, Note)],
        [*filter(None, tables)] if form.has_tables else [],
    )
    return section if section.findings or section.tables or any(tables) else None


def _exhibit(db: Database, exhibit: Exhibit, n: int) -> Section:
    tables = [*filter(None, (page_table(db, table) for table in exhibit.tables))]
    return Section(f"exhibit-{n}", exhibit.title, exhibit.about, tables=tables)


def _in_progress(db: Database, filters: Filters) -> Section:
    query = f"""SELECT run_id, name, status, progress, created_at AS started
        FROM live_runs {filters.clause()} ORDER BY created_at, run_id"""
    tables = [*filter(None, [page_table(db, AnswerTable("", query, dict), "records")])]
    about = "These runs had not finished when the page was made, and are in none of its findings."
    return Section("unfinished", "Runs that have not finished", about, tables=tables)


def _illustrate(sections: Sequence[tuple[Section, Answer]], title: str, form: _Form) -> None:
    """Give each section all of its pictures, or else share out the most from the first on."""
    most = form.most_pictures
    for n, (section, answer) in enumerate(sections):
        if most == 0:
            return
        draw = partial(
            pictures.render, answer, form.format, most=most and max(most // (len(sections) - n), 1)
        )
        failures: list[TrackerError] = []
        wide = list(draw(failed=failures.append))
        narrow = (
            {own.name: own.content for own in draw(narrow=True)}
            if wide and form.format == "svg"
            else {}
        )
        section.pictures = [PagePicture(own, form.format, narrow.get(own.name)) for own in wide]
        for error in failures:
            warn(f"A picture of {title} is left out: {error}.")
        section.notes += ["A picture is left out, since it could not be drawn."] * bool(failures)
        most = most and most - len(wide)
