"""A column of a user's table as codes for its distinct texts, so that each is handled once."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from tracker.engine.numerics import Ints, Mask
from tracker.errors import InputError
from tracker.specs.tables.reader import UserTable, header_key

# What R, pandas and spreadsheets write for an empty cell, as `plain` gives it.
MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "<na>", "--"})


class Cells(NamedTuple):
    """Each row's code, the distinct texts in their sorted order, and where a row's cell stands."""

    codes: Ints
    texts: list[str]
    place: Callable[[int], str]

    def at(self, row: int) -> str:
        return self.texts[self.codes[row]]

    def among(self, wanted: Collection[str]) -> Mask:
        """The rows with one of these texts, whatever its case."""
        found = set(map(plain, wanted))
        return np.array([plain(text) in found for text in self.texts], bool)[self.codes]

    def blank(self) -> Mask:
        return (self.codes == 0) & (self.texts[0] == "")

    def refuse(self, wrong: Mask, cause: str) -> None:
        """Name the first row that `wrong` marks, if there is one."""
        if wrong.any():
            raise InputError(f"{self.place(int(wrong.argmax()))}: {cause}")

    def take(self, rows: Ints) -> "Cells":
        """The cells of these rows. The row -1 stands for an empty cell."""
        added = self.texts[0] != ""
        codes = np.where(rows < 0, 0, self.codes[rows] + added)
        return Cells(codes, [""] * added + self.texts, lambda n: self.place(int(rows[n])))

    def respelled(self, texts: Sequence[str]) -> "Cells":
        """The cells with other texts for their codes. Those that now agree get one code."""
        distinct = sorted(set(texts))
        code = {text: n for n, text in enumerate(distinct)}
        return Cells(np.array([code[text] for text in texts])[self.codes], distinct, self.place)


def plain(text: str) -> str:
    """A word as it is compared: without its case and spacing."""
    return " ".join(as_id(text.strip()).casefold().replace("\u2019", "'").split())


def as_id(text: str) -> str:
    """pandas writes 7 as 7.0 in a column that has an empty cell."""
    return text[:-2] if text.endswith(".0") and re.fullmatch(r"-?\d+\.0", text) else text


def encoded(column: Any, place: Callable[[int], str]) -> Cells:
    """The cells of an Arrow column of texts, trimmed."""
    distinct = column.unique()
    codes = pc.index_in(column, distinct).to_numpy()
    texts = [as_id(text.strip()) for text in distinct.to_pylist()]
    return Cells(codes, [], place).respelled(texts)


def cells_of(table: UserTable, name: str) -> Cells:
    return encoded(table.columns[header_key(name)], lambda row: table.place(row, name))


def stacked(one: Cells, two: Cells) -> Cells:
    """The rows of one column, and then those of another."""
    n = one.codes.size
    codes = np.concatenate([one.codes, two.codes + len(one.texts)])
    both = Cells(codes, [], lambda row: one.place(row) if row < n else two.place(row - n))
    return both.respelled(one.texts + two.texts)
