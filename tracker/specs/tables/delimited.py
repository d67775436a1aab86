"""Text tables: CSV, TSV and their relatives.

Many TSV files are written with no quoting, so a quotation mark in them is ordinary text. Read as
CSV, one such mark swallows the rows after it or vanishes from its cell. So a row whose marks no CSV
writer would have made is refused, and the key `quotes` says which reading is meant.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from tracker import settings
from tracker.core.messages import warn
from tracker.errors import InputError
from tracker.specs.files import File
from tracker.specs.tables.grids import Grid, Line

SEPARATORS = ",;\t| "
_NONE = "\x1f"  # a separator that no text has, for a file of one column
_NAMES_ITS_ROWS = re.compile(
    r"(?i)(.*[_ .-])?(id|idx|index|row|no|n|#|x|step|round|item|prompt|text)"
)

_AS_WRITTEN = "If quotation marks in this file are ordinary text, set the key quotes = false"
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_NUMBER_OR_NONE = re.compile(rf"{_NUMBER.pattern}|\s*(?i:na|nan|n/a|null|none)\s*")

# A record's cells; its lines as they are in the file, if they hold a quotation mark; and whether
# its last quotation was closed.
_Record = tuple[list[str], Sequence[str], bool]


def grids(file: File, quotes: bool | None, may_be_one_column: bool) -> Iterator[Grid]:
    """Read a text file as a grid of cells, once for each separator that it might have.

    `quotes` says whether quotation marks enclose cells. With None, each row is checked.
    """
    if may_be_one_column:
        yield Grid(_whole_lines(file, quotes))
    for separator in SEPARATORS:
        row_errors: dict[int, str] = {}
        yield Grid(_rows(file, separator, quotes, row_errors), separator, row_errors=row_errors)


def _whole_lines(file: File, quotes: bool | None) -> Iterator[Line]:
    """The rows of a file with one column, in which commas and spaces are ordinary text."""
    head = next((cells[0] for cells, _, _ in _records(file, _NONE, False) if cells), "")
    if re.search(r"[,;\t|]", head) or any(_has_row_names(file, s, quotes) for s in ",;\t "):
        return
    if quotes is None:
        fits = _well_quoted(_NONE).fullmatch
        quotes = all(fits("".join(lines)) for _, lines, _ in _records(file, _NONE, None) if lines)
    for number, (cells, _, _) in enumerate(_records(file, _NONE, quotes), 1):
        yield number, cells


def _well_quoted(sep: str) -> re.Pattern[str]:
    """Matches a record whose quotation marks a CSV writer could have made."""
    cell = rf'(?: *+"(?:[^"]++|"")*+"[^\S{re.escape(sep)}]*+|(?! *")[^{re.escape(sep)}]*+)'
    return re.compile(rf"{cell}(?:{re.escape(sep)}{cell})*+")


def _rows(file: File, sep: str, quotes: bool | None, row_errors: dict[int, str]) -> Iterator[Line]:
    well_quoted = _well_quoted(sep)
    named_rows = _has_row_names(file, sep, quotes)
    for number, (cells, lines, closed) in enumerate(_records(file, sep, quotes), 1):
        if not closed:
            row_errors[number] = f"a quotation mark is never closed. {_AS_WRITTEN}"
        elif lines and quotes is None:
            if not well_quoted.fullmatch("".join(lines)):
                row_errors[number] = (
                    f"a cell begins with a quotation mark and does not end with its partner. "
                    f'{_AS_WRITTEN}. Otherwise write each mark within a quoted cell twice, as ""'
                )
            elif _are_whole_rows(lines, cells, sep):
                row_errors[number] = (
                    f"a quoted cell runs over {len(lines)} lines, each of which could be a row. "
                    f"{_AS_WRITTEN}. If they are one row, set quotes = true"
                )
        if number == 1 and named_rows:
            cells = ["", *cells]
        elif number == 1 and _is_commented_header(file, sep, cells):
            cells = cells[1:] if cells[0] == "#" else [cells[0][1:].strip(), *cells[1:]]
        yield number, cells


def _is_commented_header(file: File, sep: str, first: Sequence[str]) -> bool:
    """NumPy's savetxt writes "# " before the header. A column that is named # has cells too."""
    if not first or not (first[0] == "#" or first[0].startswith("# ")):
        return False
    rows = [cells for cells, _, _ in islice(_records(file, sep, None), 1, 2)]
    width = len(first) - (first[0] == "#")
    return any(len(row) == width and all(map(_NUMBER.fullmatch, row)) for row in rows)


def _records(file: File, sep: str, quotes: bool | None) -> Iterator[_Record]:
    most = settings.LINE_BYTES.value
    csv.field_size_limit(max(csv.field_size_limit(), 2 * most))
    quoting: Any = csv.QUOTE_NONE if quotes is False else csv.QUOTE_MINIMAL
    quoted: list[str] = []
    closed = True
    with file.content.open(encoding="utf-8-sig", newline="") as text:

        def lines() -> Iterator[str]:
            nonlocal closed
            length = 0
            for line in file.lines(text):
                if quoted or '"' in line:
                    length = len(line) + (length if quoted else 0)
                    if length > most:  # the record ends here, as one that was never closed
                        break
                    quoted.append(line)
                yield line
            closed = False  # a record that comes after this ran off the end, inside a quotation

        for cells in csv.reader(
            lines(), delimiter=sep, skipinitialspace=sep != _NONE, quoting=quoting
        ):
            yield cells, quoted, closed
            if quoted:
                quoted = []


def _are_whole_rows(lines: Sequence[str], cells: Sequence[str], sep: str) -> bool:
    """Whether the first and last line have the record's width, and numbers where it has them."""
    if len(lines) < 2 or len(cells) < 2:
        return False
    numeric = [
        place for place, cell in enumerate(cells) if _NUMBER.fullmatch(cell) and "\n" not in cell
    ]
    # Prose has commas and spaces enough to fit the width by chance. Its commas have a space after.
    cut = ",(?! )" if sep == "," and not numeric else re.escape(sep)
    return bool(numeric or sep != " ") and all(
        len(parts) == len(cells) and all(_NUMBER_OR_NONE.fullmatch(parts[n]) for n in numeric)
        for parts in (re.split(cut, lines[0]), re.split(cut, lines[-1]))
    )


def _has_row_names(file: File, sep: str, quotes: bool | None) -> bool:
    """R starts each row with its name, and gives that column no place in the header."""
    records = (record for record in _records(file, sep, quotes) if record[0])
    header, lines, _ = next(records, ([], [], True))
    in_quotes, counting = bool(lines) and lines[0][0] == '"', True
    names: set[str] = set()
    filled, numbered, last = False, True, 0
    for n, (cells, lines, _) in enumerate(records, 1):
        in_quotes = in_quotes and bool(lines) and lines[0][0] == '"'
        counting = counting and cells[0] == str(n)
        numbered = numbered and cells[0].isdecimal() and last < (last := int(cells[0][:18]))
        filled = filled or bool(cells[-1].strip())
        like_r = in_quotes or (counting and sep != ",") or (numbered and not filled)
        if len(cells) != len(header) + 1 or cells[0] in names or not like_r:
            return False
        names.add(cells[0])
    if names and in_quotes and counting:
        return True
    if len(names) > 1 and not filled and not _NAMES_ITS_ROWS.fullmatch(header[0].strip()):
        raise InputError(
            f"{file}: every row has one cell more than the header, and its last cell is empty. "
            "If the rows begin with their names, as R writes them, add a name for that column to "
            f"the header. Otherwise remove the {sep!r} at the end of each row"
        )
    if filled:
        warn(
            f"{file}: every row has one cell more than the header. Its first cell is taken as "
            "the row's name, as R writes it. If that is wrong, name the last column, or put quotes "
            f"around any value that contains {sep!r}."
        )
    return filled
