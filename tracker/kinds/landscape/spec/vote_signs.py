"""Recognising votes in a table that was given as plain scores."""

import os
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from tracker.core.messages import quiet
from tracker.errors import InputError
from tracker.specs.tables.grids import header_key
from tracker.specs.tables.memory import MemoryTable
from tracker.specs.tables.reader import Format, MissingColumn, open_table

_ID = "(_?(id|idx|name|key|num|number))?"
_RATER = re.compile(
    "(rater|annotator|worker|participant|voter|respondent|judge|reviewer|labell?er|evaluator|coder"
    f"|user|subject|person){_ID}"
)
_ITEM = re.compile(
    "(item|instance|example|sample|comment|statement|thought|text|response|reply|answer|output"
    f"|completion|post|stimulus|document|movie|product|model){_ID}|id"
)
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?")
_EMPTY = ("", "na", "nan")
_ROWS, _CELLS = 20_000, 200_000  # the most that are looked at
_EMPTY_IN_A_MATRIX = 0.05  # the least share of its cells


def pointer_to_votes(source: Path | MemoryTable, format: Format) -> str | None:
    """A sentence for a table that looks like votes. An unreadable table gets none."""
    if isinstance(source, Path) and not os.path.isfile(source):  # a pipe can be read only once
        return None
    try:
        with quiet("tracker"):
            sign = _sign(*_first_rows(source, format))
    except InputError:
        return None
    return sign and (
        f'{source} looks like people\'s votes, since {sign}. If so, use type = "votes", which '
        "takes them as they are and tests the groups' gaps on held-out raters. Read as scores, "
        "the raters' noise passes for a difference in taste"
    )


def may_be_votes(header: Sequence[str]) -> bool:
    """Whether a table without empty cells is worth a closer look."""
    return any(map(_RATER.fullmatch, map(header_key, header))) or bool(_pair(header))


def _first_rows(source: Path | MemoryTable, format: Format) -> tuple[list[str], list[list[str]]]:
    """The header, and the first cells of each column."""
    try:  # no table has this column, so the reader says which row is the likeliest header
        with open_table(source, ["\x00", "\x01"], format):
            return [], []
    except MissingColumn as error:
        header = error.header
    with open_table(source, header[:20], format) as found:
        places = range(len(found.names))
        rows = islice(found.read(places), min(_ROWS, _CELLS // len(places) + 20))
        cells = [[row[n].strip() for n in places] for _, row in rows]
    return [name.strip() for name in found.names], [list(x) for x in zip(*cells, strict=True)]


def _sign(header: list[str], columns: list[list[str]]) -> str | None:
    if not columns:
        return None
    named = dict(zip(header, columns, strict=True))
    repeating = [name for name, cells in named.items() if len({*cells}) < len(cells)]
    raters = [name for name in header if _RATER.fullmatch(header_key(name))]
    items = [name for name in repeating if _ITEM.fullmatch(header_key(name))]
    if pair := _pair(header):
        return f"its columns {pair[0]!r} and {pair[1]!r} hold pairs"
    for rater, item in zip((name for name in raters if name in repeating), items, strict=False):
        return f"{rater!r} names raters, and the items in {item!r} repeat"
    numeric = [cells for cells in columns if _is_numeric(cells)]
    empty = [sum(cell.lower() in _EMPTY for cell in cells) / len(cells) for cells in numeric]
    if sum(map(bool, empty)) >= 2 and sum(empty) / len(empty) >= _EMPTY_IN_A_MATRIX:
        return "it is a matrix of numbers with empty cells"
    return None


def _pair(header: Sequence[str]) -> list[str]:
    """The two columns that make a row a comparison. Sides a and b need a winner or a rater."""
    keys = {header_key(name): name for name in header}
    if keys.keys() >= {"chosen", "rejected"}:
        return [keys["chosen"], keys["rejected"]]
    has_judge = "winner" in keys or any(map(_RATER.fullmatch, keys))
    sides = ((key, re.sub(r"(?<![^_])a(?=(_id)?$)", "b", key)) for key in keys)
    return next(([keys[a], keys[b]] for a, b in sides if a != b and b in keys and has_judge), [])


def _is_numeric(cells: list[str]) -> bool:
    filled = [cell for cell in {*cells} if cell.lower() not in _EMPTY]
    return bool(filled) and all(_NUMBER.fullmatch(cell.lower()) for cell in filled)
