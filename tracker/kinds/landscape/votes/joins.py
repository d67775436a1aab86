"""Tables of raters and of items, and joining them to the votes by id."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tracker.core.text import suggest
from tracker.engine.numerics import Ints
from tracker.errors import InputError
from tracker.kinds.landscape.votes.cells import Cells, cells_of
from tracker.kinds.landscape.votes.keys import VoteKeys
from tracker.specs.files import locate
from tracker.specs.tables.grids import header_key
from tracker.specs.tables.memory import MemoryTable
from tracker.specs.tables.reader import Format, MissingColumn, UserTable, read_table


class Joined(NamedTuple):
    """A table, and for each vote or each side of a pair its row in that table, or -1."""

    table: UserTable
    rows: Ints

    def has(self, name: str) -> bool:
        return header_key(name) in self.table.columns

    def cells(self, name: str) -> Cells:
        return cells_of(self.table, name).take(self.rows)


class Listing(NamedTuple):
    """A table of raters or of items, and its ids."""

    table: UserTable
    ids: Cells

    def has(self, name: str) -> bool:
        return header_key(name) in self.table.columns

    def agreed(self, cells: Cells, noun: str, what: str) -> Cells:
        """A column's cells, once the rows that repeat an id are found to agree."""
        rows = one_each(self.ids, cells, noun, what)[self.ids.codes]
        return cells.take(np.where(rows < 0, np.arange(rows.size), rows))

    def joined_to(self, ids: Cells) -> Joined:
        return Joined(self.table, _rows_of(ids, self.ids))


def source_of(given: str | MemoryTable, folder: Path) -> Path | MemoryTable:
    return given if isinstance(given, MemoryTable) else locate(folder, given)


def among(names: Collection[str]) -> Callable[[str], bool]:
    return {header_key(name) for name in names if name}.__contains__


@contextmanager
def naming_the_key(columns: Mapping[str, str]) -> Iterator[None]:
    try:
        yield
    except MissingColumn as error:
        key = next(key for key, name in columns.items() if name == error.column)
        raise InputError(f"{error} (the key landscape.{key} names the column)") from None


def side_table(
    keys: VoteKeys, key: str, usual_id: str | None, wanted: Collection[str], folder: Path
) -> Listing | None:
    """The table of raters or of items with its ids, if the spec has one."""
    if (given := getattr(keys, key)) is None:
        return None
    if not (name := getattr(keys, f"{key}_id_column") or usual_id):
        raise InputError(
            "the key 'landscape.items_id_column' is missing: it names the ids in the table of items"
        )
    format = Format(getattr(keys, f"{key}_sheet"), keys.quotes)
    with naming_the_key({f"{key}_id_column": name}):
        table = read_table(source_of(given, folder), [name], among(wanted), format)
    return Listing(table, cells_of(table, name))


def within(prompt: Cells, ids: Cells) -> Cells:
    """Each id together with its prompt."""
    n = len(ids.texts)
    pairs, codes = np.unique(prompt.codes * n + ids.codes, return_inverse=True)
    texts = [f"{ids.texts[x % n]} ({prompt.texts[x // n]})" for x in pairs.tolist()]
    return Cells(codes, [], ids.place).respelled(texts)


def _rows_of(ids: Cells, listed: Cells) -> Ints:
    """For each of `ids`, the row of a joined table that has it, or -1."""
    row = {listed.texts[code]: n for n, code in enumerate(listed.codes.tolist())}
    rows = np.array([row.get(text, -1) if text else -1 for text in ids.texts])[ids.codes]
    if rows.max() < 0:
        raise InputError(
            f"{listed.place(0)}: the ids here, such as {listed.at(0)!r:.60}, match none of the "
            f"votes', such as {ids.at(0)!r:.60} ({ids.place(0)})"
        )
    return rows


def holder_of(tables: list[Joined], name: str, key: str) -> Joined:
    """The first of the tables that has a column which the spec names."""
    for each in tables:
        if each.has(name):
            return each
    if not tables:
        raise InputError(f"landscape.{key} needs a table of items. Name it with landscape.items")
    files = " or ".join(dict.fromkeys(str(each.table.path) for each in tables))
    others = [x[:60] for each in tables for x in each.table.header]
    raise InputError(
        f"{files}: there is no column {name!r}. {suggest(name, others, 'The others are')} "
        f"(the key landscape.{key} names the column)"
    )


def one_each(ids: Cells, cells: Cells, noun: str, what: str, owner: Ints | None = None) -> Ints:
    """For each id, or each `owner`, a row whose cell is filled, or -1. Its rows must agree."""
    owner = ids.codes if owner is None else owner
    filled = np.flatnonzero(~cells.blank() & ~ids.blank())
    owners, first = np.unique(owner[filled], return_index=True)
    rows = np.full(max(len(ids.texts), owner.max() + 1), -1)
    rows[owners] = filled[first]
    if (others := filled[cells.codes[filled] != cells.codes[rows[owner[filled]]]]).size:
        row = int(others[0])
        earlier = int(rows[owner[row]])
        raise InputError(
            f"{cells.place(row)}: the {noun} {ids.at(row)!r:.60} has two {what}: "
            f"{cells.at(row)!r:.60} here, and {cells.at(earlier)!r:.60} in {cells.place(earlier)}"
        )
    return rows
