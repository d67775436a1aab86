"""A comparison's request, and its answer of findings and tables."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from threading import Lock
from typing import Any

from tracker.analysis.audience import Note, advice
from tracker.analysis.filters import Filters
from tracker.core import catalog
from tracker.core.arguments import option_values
from tracker.core.manifest import Comparison, Option
from tracker.core.output import Output
from tracker.core.registry import load
from tracker.core.rows import Row, Rows
from tracker.core.text import count, suggest
from tracker.errors import InputError
from tracker.store.database import Database
from tracker.store.readonly import fetch, literal

_HEAD_ROWS = 201
_LEAST_ROWS = 5  # of a block, in a table that shares its limit


@dataclass(frozen=True)
class ComparisonRequest:
    """Which runs to compare, and the values of the options that comparisons declare."""

    filters: Filters = field(default_factory=Filters)
    options: Mapping[str, Any] = field(default_factory=dict)


class UnmatchedOptionError(InputError):
    """An option's value names nothing in one comparison. In a report it may be for another."""

    def __init__(self, option: str, message: str) -> None:
        super().__init__(message)
        self.option = option


def unsupported_options(question: str, given: Mapping[str, Any]) -> list[Option]:
    """The options that were given a value, and that this comparison does not take."""
    own = catalog.comparison(question).options
    return [
        each
        for name, each in catalog.comparison_options().items()
        if each.is_set(given.get(name)) and each not in own
    ]


def answer_to(db: Database, question: str, request: ComparisonRequest) -> "Answer":
    """Run the comparison named `question`. It gets a value for each of its own options only."""
    comparison = catalog.comparison(question)
    options = {option.name: option for option in comparison.options}
    given = {name: value for name, value in request.options.items() if name in options}
    own = ComparisonRequest(request.filters, option_values(options, given))
    answer: Answer = load(comparison.answer)(db, own)
    findings = partial(_with_outdated_notice, answer.findings, db, comparison, own.filters)
    # Set in place, since a copy would lose what the answer has cached.
    vars(answer).update(question=question, db=db, experiments=own.filters.experiments)
    vars(answer).update(findings=findings)
    return answer


def _with_outdated_notice(
    findings: Callable[[], Iterator[str]], db: Database, comparison: Comparison, filters: Filters
) -> Iterator[str]:
    """Put a warning before the findings, if an upgrade has marked some of their runs."""
    found = list(findings())
    if all(isinstance(each, Note) for each in found):
        yield from found
        return
    kind = next(each.name for each in catalog.manifests() if comparison in each.comparisons)
    marked = "run_id IN (SELECT run_id FROM run_tags WHERE key = 'outdated')"
    where = filters.clause(marked, f"kind = {literal(kind)}", "excluded IS NULL")
    ((n,),) = fetch(db, f"SELECT count(*) FROM runs {where}").rows
    if n:
        yield (
            f"An upgrade has marked {count(n, 'run')} here as outdated, so do not rely on their "
            "numbers."
        ) + advice("`tracker runs --tag outdated` lists them, and `tracker show` says why.")
    yield from found


@dataclass(frozen=True)
class AnswerTable:
    """One table of an answer: its query, and how to show its rows.

    `display` condenses a row for people. `heading` gives the title of a row's block, which keeps
    apart rows that must not be compared. `extend` adds the columns that SQL cannot compute.
    `limited` makes the query for the first rows, where a LIMIT at the end would be slow. With
    `whole`, `head` returns every row, for findings that need them all. A table that is `computed`
    in Python has, as its `sql`, the query of what it is computed from. With `shares_limit`, a
    limit on the rows that people see is divided among the blocks, so that none hides another.
    `meanings` explains, for the report, the columns that columns.toml does not have, and
    `thinning` says so there if `limited` leaves out more than the last rows.
    """

    title: str
    sql: str
    display: Callable[[Row], Row]
    heading: Callable[[Row], str] = lambda row: ""
    extend: Callable[[Rows], Rows] = lambda rows: rows
    limited: Callable[[int], str] | None = None
    whole: bool = False
    computed: Callable[[], Rows] | None = None
    shares_limit: bool = False
    thinning: str = ""
    meanings: Mapping[str, str] = field(default_factory=dict)
    _head: list[Rows] = field(default_factory=list)
    _reading: Lock = field(default_factory=Lock)

    def head(self, db: Database) -> list[Row]:
        """The first rows, which are read once for both the findings and the table."""
        return list(self._read_once(db).dicts())

    def fetch(self, db: Database, most: int | None = None) -> Rows:
        """Return all of the rows, or the first `most`."""
        if self.whole or (most and most <= _HEAD_ROWS):
            head = self._read_once(db)
            return Rows(head.columns, list(head.rows)[: most or None])
        return self._fetch(db, most)

    def n_rows(self, db: Database) -> int:
        """The number of all of its rows."""
        if self.whole or self.computed:
            return len(list(self.fetch(db).rows))
        return query_rows(db, f"SELECT count(*) AS n FROM (\n{self.sql}\n) AS every_row")[0]["n"]

    def _read_once(self, db: Database) -> Rows:
        with self._reading:
            self._head[:] = self._head or [self._fetch(db, None if self.whole else _HEAD_ROWS)]
        return self._head[0]

    def _fetch(self, db: Database, most: int | None) -> Rows:
        if self.computed:
            return self.computed()
        if not most:
            return self.extend(fetch(db, self.sql))
        query = self.limited(most) if self.limited else f"{self.sql} LIMIT {most}"
        rows = self.extend(fetch(db, query))
        return Rows(rows.columns, list(rows.rows)[:most])

    def blocks(self, db: Database, most: int | None) -> tuple[list[tuple[str, Rows]], bool]:
        """Return titled blocks of at most `most` rows in all, and whether any rows were cut."""
        rows = list(self.fetch(db, None if self.shares_limit else most and most + 1).dicts())
        if (cut := bool(most and len(rows) > most)) and most and self.shares_limit:
            whole = [list(block) for _, block in groupby(rows, self.heading)]
            rows = [row for block in whole for row in block[: max(most // len(whole), _LEAST_ROWS)]]
        blocks = [
            (
                f"{self.title}{heading and ': '}{heading}",
                _without_empty_columns([*map(self.display, block)]),
            )
            for heading, block in groupby(rows[:most], self.heading)
        ]
        return blocks, cut

    def write(self, db: Database, out: Output) -> None:
        """Write the table: condensed and in blocks for people, and whole as CSV or JSON."""
        if not out.is_table:
            out.rows(self.fetch(db, out.most and out.most + 1))
            return
        blocks, cut = self.blocks(db, out.most)
        for title, rows in blocks:
            out.rows(rows, title)
        if cut:
            out.cut()


@dataclass(frozen=True)
class Answer:
    """A comparison's result: its findings in sentences, and its tables by name.

    `about` names the runs that it concerns, such as "landscape runs". If there are none, `findings`
    yields nothing. The first table is the main one.
    """

    about: str
    findings: Callable[[], Iterator[str]]
    tables: dict[str, AnswerTable]
    unavailable: dict[str, str] = field(default_factory=dict)  # tables, by what they would need
    example: str | None = None  # a bundled spec that makes such runs; None for the default one
    advice: str | None = None  # how to make such runs, where no spec does
    question: str = ""  # `answer_to` fills in the rest
    db: Database = None  # type: ignore[assignment]
    experiments: Sequence[str] | None = None  # those that the filters chose

    def table(self, name: str | None) -> AnswerTable:
        """Return the table of this name, or the main one for None."""
        if name in self.unavailable:
            raise InputError(f"the table {name!r} needs {self.unavailable[name]}")
        if name and name not in self.tables:
            raise InputError(
                f"there is no table {name!r} in this answer. {suggest(name, self.tables)}"
            )
        return self.tables[name or next(iter(self.tables))]


def _without_empty_columns(rows: list[Row]) -> Rows:
    return Rows.of(rows, [key for key in rows[0] if any(row[key] is not None for row in rows)])


def query_rows(db: Database, sql: str) -> list[Row]:
    """Run a query, and return its rows as dicts."""
    return list(fetch(db, sql).dicts())


def named(row: Row) -> str:
    """A run's short id and name, for use in a sentence."""
    return f"{row['run_id'][:8]}, {row['name']}"
