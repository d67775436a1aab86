"""A column of a user's table as codes for its distinct texts, so that each is handled once."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracker.engine.numerics import Ints, Mask
from tracker.errors import InputError
from tracker.specs.tables.grids import header_key
from tracker.specs.tables.reader import UserTable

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
        given = pa.array(texts, pa.large_string())
        codes = pc.rank(given, tiebreaker="dense").to_numpy().astype(np.int64) - 1
        rows = np.empty(codes.max() + 1, np.int64)
        rows[codes] = np.arange(codes.size)
        return Cells(codes[self.codes], [texts[n] for n in rows.tolist()], self.place)


def plain(text: str) -> str:
    """A word as it is compared: without its case and spacing."""
    return " ".join(
        as_id(normalize("NFKC", text).strip()).casefold().replace("\u2019", "'").split()
    )


def as_id(text: str) -> str:
    """An id as it is matched. pandas writes 7 as 7.0 in a column that has an empty cell."""
    if text.endswith(".0") and re.fullmatch(r"-?\d+\.0", text):
        return text[:-2]
    return normalize("NFC", text)


def encoded(column: Any, place: Callable[[int], str]) -> Cells:
    """The cells of an Arrow column of texts, trimmed."""
    chunks = pc.dictionary_encode(column).chunks  # they share one dictionary
    codes = np.concatenate([chunk.indices.to_numpy() for chunk in chunks])
    texts = [as_id(text.strip()) for text in chunks[-1].dictionary.to_pylist()]
    return Cells(codes, [], place).respelled(texts)


def cells_of(table: UserTable, name: str) -> Cells:
    return encoded(table.columns[header_key(name)], lambda row: table.place(row, name))


def stacked(one: Cells, two: Cells) -> Cells:
    """The rows of one column, and then those of another."""
    n = one.codes.size
    codes = np.concatenate([one.codes, two.codes + len(one.texts)])
    both = Cells(codes, [], lambda row: one.place(row) if row < n else two.place(row - n))
    return both.respelled(one.texts + two.texts)
