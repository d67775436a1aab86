"""From what a vote's cell says to a number. NaN stands for a cell without a vote."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from tracker.core.text import listing
from tracker.engine.numerics import Floats, Mask
from tracker.errors import InputError
from tracker.kinds.landscape.spec.groups import LARGEST_REWARD
from tracker.kinds.landscape.votes.cells import MISSING, Cells, plain
from tracker.specs.tables.grids import header_key
from tracker.specs.tables.numbers import read_numbers
from tracker.specs.tables.reader import UserTable

_LIKE_A_NUMBER = re.compile(r"[-+\u2212]?[.,]?\d[\d.,'\u2019\s]*(e[-+]?\d+)? ?%?", re.IGNORECASE)
_NO_VOTE = dict.fromkeys(MISSING, math.nan)
_WINNERS = {
    **dict.fromkeys(("a", "first", "left"), 1.0),
    **dict.fromkeys(("b", "second", "right"), 0.0),
    **dict.fromkeys(("tie", "tied", "draw", "equal", "tie (bothbad)"), 0.5),
}

Words = Mapping[str, float | str] | None


@dataclass(frozen=True)
class _Distinct(UserTable):
    """A column's distinct numbers, each at the place where it first stands."""

    where: Callable[[int], str]

    def place(self, index: int, column: str) -> str:
        return self.where(int(self.row_numbers[index]))


def ratings(cells: Cells, words: Words, separator: str, hint: str) -> Floats:
    """Read ratings: numbers, true and false, and the `words` of the spec."""
    known = _NO_VOTE | {"true": 1.0, "false": 0.0} | _by_plain_word(words, {})
    texts = [plain(text) for text in cells.texts]
    values = np.array([known.get(text, math.nan) for text in texts])
    numeric = np.array([text not in known for text in texts])
    unknown = numeric & np.array([not _LIKE_A_NUMBER.fullmatch(text) for text in texts])
    if unknown.any():
        word = cells.at(int(unknown[cells.codes].argmax()))
        _refuse_words(cells, unknown, "is not a number", f'{word!r:.60} = 1 or = "skip"', hint)
    if numeric.any():
        rows = np.unique(cells.codes, return_index=True)[1][numeric]
        column = pa.chunked_array([[cells.texts[n] for n in np.flatnonzero(numeric)]])
        table = _Distinct(Path(), {"": column}, rows, separator, (), (), cells.place)
        values[numeric] = read_numbers(table, [""])[""]
    cells.refuse((np.abs(values) > LARGEST_REWARD)[cells.codes], "the vote is too large")
    return values[cells.codes]


def winners(cells: Cells, items: Cells, columns: tuple[str, str], words: Words) -> Floats:
    """Read who won: 1 for the first item, 0 for the second and 0.5 for a tie.

    A cell has the winner's id, or a word for its side, such as "Thought A" beside the column
    "Thought A ID". Bare numbers must be mapped, since 1 may mean either side. `items` has all the
    first items and then all the second.
    """
    given = _by_plain_word(words, _WINNERS)
    if wrong := [word for word, value in given.items() if value < 0 or value > 1]:
        raise InputError(
            f'landscape.vote_values: for pairs, map {wrong[0]!r} to "a", "b", "tie" or "skip", or '
            "to the first item's score from 0 to 1"
        )
    known = _NO_VOTE | _WINNERS | _side_names(*columns) | given
    texts = [plain(text) for text in cells.texts]
    meanings = [known.get(text, known.get(header_key(text))) for text in texts]
    by_word = np.array([math.nan if each is None else each for each in meanings])[cells.codes]
    unknown = np.array([each is None for each in meanings])

    wanted = set(cells.texts)
    code = {text: n for n, text in enumerate(items.texts) if text in wanted}
    named = np.array([-1 if plain(t) in given else code.get(t, -1) for t in cells.texts])
    first, second = items.codes.reshape(2, -1) == named[cells.codes]
    is_side = np.array(
        [t not in given and m in (0, 1) for t, m in zip(texts, meanings, strict=True)]
    )
    should_name = (unknown | is_side)[cells.codes]
    stray = should_name & ~first & ~second
    if not stray.any():
        return np.where(first | second, first, by_word)
    if unknown.any() and stray.sum() < should_name.sum() / 2:
        cells.refuse(stray, f"{cells.at(int(stray.argmax()))!r:.60} is neither of the row's items")
    if unknown.any():
        word = cells.at(int(unknown[cells.codes].argmax()))
        example = f'{word!r:.60} = "a", "b", "tie" or "skip"'
        _refuse_words(cells, unknown, "does not say which item won", example)
    return by_word


def _by_plain_word(words: Words, meanings: Mapping[str, float]) -> dict[str, float]:
    found = {}
    for word, value in (words or {}).items():
        if isinstance(value, str) and value != "skip" and value not in meanings:
            raise InputError(
                f"landscape.vote_values: {word!r} needs a number. {value!r} is for pairs"
            )
        found[plain(word)] = meanings.get(value, math.nan) if isinstance(value, str) else value
    return found


def _side_names(first: str, second: str) -> dict[str, float]:
    """The columns' own names, with and without an ending such as "id", if they are not numbers."""
    found = {}
    for name, value in (first, 1.0), (second, 0.0):
        found[header_key(name)] = found[re.sub("_(id|text|name)$", "", header_key(name))] = value
    return {name: value for name, value in found.items() if not name.isdecimal()}


def _refuse_words(cells: Cells, unknown: Mask, cause: str, example: str, hint: str = "") -> None:
    rows = unknown[cells.codes]
    words = [f"{cells.texts[n][:60]!r}" for n in np.flatnonzero(unknown)]
    cells.refuse(
        rows,
        f"{cells.at(int(rows.argmax()))!r:.60} {cause}. The key landscape.vote_values says what "
        f"each word means, as in {example}. It lacks {listing(words)}{hint}",
    )
