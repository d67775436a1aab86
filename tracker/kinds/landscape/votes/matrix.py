"""Reading a matrix: a row for each rater, a column for each item. Only filled cells are kept."""

import re
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracker import settings
from tracker.core.text import suggest
from tracker.engine.numerics import Floats, Ints
from tracker.errors import InputError
from tracker.kinds.landscape.votes.cells import MISSING, Cells, as_id, plain
from tracker.kinds.landscape.votes.keys import VoteKeys
from tracker.specs.tables.grids import header_key
from tracker.specs.tables.memory import MemoryTable
from tracker.specs.tables.reader import Format, UserTable, open_table

NOT_AN_ITEM = ". If that column is not an item, name it in landscape.ignore_columns"
_FEWEST_FOR_A_SCALE = 5  # votes in a column


class Matrix(NamedTuple):
    """The raters' own columns, and for each vote its row among those, its item and its cell."""

    raters: UserTable
    row: Ints
    item: Cells
    vote: Cells
    item_columns: list[str]


def read_matrix(
    source: Path | MemoryTable,
    keys: VoteKeys,
    required: Collection[str],
    optional: Callable[[str], bool],
    listed: Collection[str] | None,
) -> Matrix:
    """Read the votes, and the raters' columns that are `required` or `optional`.

    `listed` has the ids of the table of items, if there is one.
    """
    with open_table(source, required, Format(keys.sheet, keys.quotes)) as found:
        names = [as_id(name.strip()) for name in found.names]
        needed = set(map(header_key, required))
        own = [n for n, key in enumerate(map(header_key, names)) if key in needed or optional(key)]
        chosen = _item_columns(
            source, keys, [x for n, x in enumerate(names) if n not in own], listed
        )
        places = [n for n, name in enumerate(names) if name in chosen and n not in own]
        used = [*(header_key(names[n]) for n in own), *(names[n] for n in places)]
        if twice := [name for name, n in Counter(used).items() if n > 1]:
            raise InputError(f"{source}: two columns are named {twice[0]!r}")

        code = _Codes()
        numbers, ends, columns, cells = [], [], array("q"), array("q")
        attributes: list[list[str]] = []
        is_item, every = set(places), list(range(len(names)))
        for number, row in found.read([*own, *places]):
            if isinstance(row, Mapping):
                filled = [n for n in places if row[n]]
            else:
                filled = [n for n in compress(every, row) if n in is_item]
            filled = [n for n in filled if code[row[n]] >= 0]
            columns.extend(filled)
            cells.extend([code[row[n]] for n in filled])
            numbers.append(number)
            ends.append(len(cells))
            attributes.append([row[n] for n in own])
            settings.ATOMS.check(max(len(cells), len(numbers)), f"the votes of {source}")
    if not cells:
        raise InputError(f"{source}: there are no votes under the header")

    by_column = zip(own, zip(*attributes, strict=True), strict=True)
    table = UserTable(
        source,
        {header_key(names[n]): pa.chunked_array([texts], pa.string()) for n, texts in by_column},
        np.array(numbers),
        found.separator,
        (),
        [name for name in names if name],
    )
    row_of, column = np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0)), np.array(columns)

    def place(vote: int) -> str:
        return table.place(int(row_of[vote]), names[column[vote]])

    item = Cells(np.searchsorted(places, column), [], place).respelled([names[n] for n in places])
    vote = Cells(np.array(cells), [], place).respelled(code.texts)
    return Matrix(table, row_of, item, vote, item.texts)


class _Codes(dict[str, int]):
    """Numbers the distinct cells as they come. R writes NA in every empty cell; that gets -1."""

    def __init__(self) -> None:
        self.texts: list[str] = []

    def __missing__(self, cell: str) -> int:
        self[cell] = -1 if plain(cell) in MISSING else len(self.texts)
        if self[cell] >= 0:
            self.texts.append(cell.strip())
        return self[cell]


def _item_columns(
    source: object, keys: VoteKeys, names: Sequence[str], listed: Collection[str] | None
) -> set[str]:
    """The columns that are items.

    They are those that `item_columns` names; or those in the table of items; or, if most names are
    numbered alike, as 0, 1, 2 or q1, q2, q3, those; or else all.
    """

    def matching(key: str, patterns: Sequence[str]) -> set[str]:
        found: set[str] = set()
        for pattern in patterns:
            hits = {pattern} & known or {x for x in known if fnmatchcase(plain(x), plain(pattern))}
            if not hits:
                raise InputError(
                    f"{source}: landscape.{key} has {pattern!r}, and there is no such column among "
                    f"the votes. {suggest(pattern, names, 'They are')}"
                )
            found |= hits
        return found

    known = {name for name in names if name}
    kept = known - matching("ignore_columns", keys.ignore_columns)
    if keys.item_columns:
        return kept & matching("item_columns", keys.item_columns)
    if listed is not None:
        if not (found := kept.intersection(listed)):
            raise InputError(
                f"{source}: no column is named for an id in the table of items. If each row has "
                "one vote, name its column with the key landscape.vote_column"
            )
        return found
    forms = {name: re.sub(r"\d+", "0", name) for name in kept}
    for form, n in Counter(forms.values()).most_common(1):
        if n > max(len(kept) / 2, 1):
            return {name for name in kept if forms[name] == form}
    return kept


def refuse_stray_column(matrix: Matrix, values: Floats) -> None:
    """Refuse a column, such as an age or a count, whose numbers are far off the others' scale."""
    voted = np.flatnonzero(~np.isnan(values))
    order = voted[np.lexsort((values[voted], matrix.item.codes[voted]))]
    _, first, n = np.unique(matrix.item.codes[order], return_index=True, return_counts=True)
    first, n = first[n >= _FEWEST_FOR_A_SCALE], n[n >= _FEWEST_FOR_A_SCALE]
    if first.size < 3:
        return
    middle = order[first + n // 2]
    low, high = np.median(values[order[first]]), np.median(values[order[first + n - 1]])
    margin = max(high - low, 6 * np.median(np.abs(values[middle] - np.median(values[middle]))))
    for vote in middle[(values[middle] > high + margin) | (values[middle] < low - margin)]:
        if margin:
            raise InputError(
                f"{matrix.vote.place(vote)}: this column has numbers such as {values[vote]:g}, and "
                f"most columns run from {low:g} to {high:g}{NOT_AN_ITEM}. If it is one, set "
                'landscape.item_columns = "*"'
            )
