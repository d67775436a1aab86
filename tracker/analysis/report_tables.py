"""Laying out a table for a page that is read on a laptop, on a phone and on paper."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tracker.analysis.answer import AnswerTable
from tracker.analysis.report_part import Quotation
from tracker.analysis.report_terms import column
from tracker.core.rows import Rows
from tracker.core.text import cell, printable
from tracker.store.database import Database

MOST_ROWS = 200
_OPEN_BLOCKS, _OPEN_ROWS = 3, 12  # what a screen shows before the reader asks for more
_PAPER, _PHONE = 112, 48  # the characters that fit across each
_PADDING, _LONG, _WRAPPED = 2, 24, 18  # a text beyond _LONG is given _WRAPPED characters
_NUMERIC = re.compile(r"(?=.*\d)([-+\d.,%~/()\[\] e]|to|of|inf){1,30}")
_ALARMS = ("AUDIT FAILED", "FALSE PROMISE", "violated")


class Cell(NamedTuple):
    """A cell's text and CSS classes, with any small print."""

    text: str
    look: str
    caption: str = ""


class Grid(NamedTuple):
    """Some columns of a block, which fit across a sheet of paper.

    A screen shows `n_open` rows at first. On a phone, each row of a `wide` grid becomes a card.
    """

    title: str
    headings: list[Cell]
    rows: list[tuple[Cell, ...]]
    n_open: int
    wide: bool


class PageTable(NamedTuple):
    """A table's grids, and the meanings of its columns. It has `n_shown` of `n_rows` rows."""

    grids: list[Grid]
    meanings: dict[str, str]
    n_shown: int
    n_rows: int
    thinning: str

    @property
    def is_folded(self) -> bool:
        return any(grid.n_open < len(grid.rows) for grid in self.grids)

    def texts(self) -> Iterator[str]:
        """Its words, in which the report looks for terms to define."""
        yield from self.meanings.values()
        for grid in self.grids:
            yield from (grid.title, *(heading.text for heading in grid.headings))
            yield from {each.text for row in grid.rows for each in row if each.look != "number"}


def page_table(db: Database, table: AnswerTable, scope: str | None = None) -> PageTable | None:
    """Lay out a table, or return None if it has no rows.

    `scope` names it in columns.toml, as COMPARISON.TABLE. Without one, its headings stay as they
    are.
    """
    blocks, cut = table.blocks(db, MOST_ROWS)
    if not blocks:
        return None
    grids, headings_by_meaning = list[Grid](), dict[str, dict[str, None]]()
    for n, (title, rows) in enumerate(blocks):
        headings = list(rows.columns)
        for place, name in enumerate(rows.columns if scope else ()):
            headings[place], meaning = column(str(scope), name)
            if meaning := table.meanings.get(name, meaning):
                headings_by_meaning.setdefault(meaning, {})[headings[place].strip()] = None
        grids += _grids(title, headings, rows, n < _OPEN_BLOCKS)
    meanings = {", ".join(names): meaning for meaning, names in headings_by_meaning.items()}
    shown = sum(len(list(rows.rows)) for _, rows in blocks)
    return PageTable(grids, meanings, shown, table.n_rows(db) if cut else shown, table.thinning)


def _grids(title: str, headings: Sequence[str], rows: Rows, is_open: bool) -> Iterator[Grid]:
    """Split a block that is wider than the paper.

    A further part repeats the first column, and has the rows for which it has a value.
    """
    columns = [
        [_cell(value, name) for value in values]
        for name, values in zip(rows.columns, zip(*rows.rows, strict=True), strict=True)
    ]
    widths = [_width(*each) for each in zip(headings, columns, strict=True)]
    parts = [[0]]
    for place in range(1, len(columns)):
        if parts[-1][1:] and sum(widths[n] for n in (*parts[-1], place)) > _PAPER:
            parts.append([0])
        parts[-1].append(place)
    for n, places in enumerate(parts):
        every = zip(*(columns[place] for place in places), strict=True)
        own_rows = [row for row in every if not n or any("empty" not in c.look for c in row[1:])]
        numeric = (all("number" in each.look for each in columns[place]) for place in places)
        yield Grid(
            f"{title} (further columns)" if n else title,
            [Cell(headings[p], "number" * own) for p, own in zip(places, numeric, strict=True)],
            own_rows,
            is_open * (len(own_rows) if len(own_rows) <= _OPEN_ROWS + 3 else _OPEN_ROWS),
            sum(widths[place] for place in places) > _PHONE,
        )


def _cell(value: Any, name: str) -> Cell:
    if isinstance(value, Quotation):
        return Cell(printable(value.text), "long quoted", printable(value.caption))
    text = cell(value, name)
    if text in ("", "-"):
        return Cell(text, "number empty")
    if _NUMERIC.fullmatch(text) and not name.endswith("run_id"):
        return Cell(text, "number")
    return Cell(text, ("long" if len(text) > _LONG else "short") + " alarm" * (text in _ALARMS))


def _width(heading: str, cells: Sequence[Cell]) -> int:
    """The fewest characters that a column needs. Text wraps, and numbers do not."""

    def least(each: Cell) -> int:
        if "long" in each.look:
            return _WRAPPED
        return len(each.text) if "number" in each.look else _longest_word(each.text)

    return _PADDING + max(min(_longest_word(heading), _LONG) + 1, *map(least, set(cells)))


def _longest_word(text: str) -> int:
    return max(map(len, text.split()), default=0)
