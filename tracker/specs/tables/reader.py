"""The one reader of users' tables, whatever their format: it finds the header, then the columns."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracker import settings
from tracker.core.messages import warn
from tracker.core.text import storable, suggest
from tracker.engine.numerics import Ints
from tracker.errors import InputError
from tracker.specs.files import File, table_file
from tracker.specs.tables import arrow_files, delimited, json_files, workbooks
from tracker.specs.tables.grids import Columns, Grid, Line, header_key
from tracker.specs.tables.memory import MemoryTable

_ROWS_ABOVE_HEADER = 100
_BATCH = 500  # rows; few enough to be freed before the garbage collector looks at them


class Format(NamedTuple):
    """A user's options for a file: a workbook's sheet, and whether cells may be quoted."""

    sheet: str | None = None
    quotes: bool | None = None


class MissingColumn(InputError):
    """The table lacks a required column. The caller may know a key with which to name another."""

    def __init__(self, message: str, column: str = "", header: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.column, self.header = column, header  # the header is the likeliest row


@dataclass(frozen=True)
class UserTable:
    """The wanted columns as text, under their `header_key`, without the empty rows."""

    path: Path | MemoryTable
    columns: dict[str, pa.ChunkedArray]
    row_numbers: Ints
    separator: str
    last_row: Sequence[str]  # in text or a workbook every cell of it, wanted or not
    header: Sequence[str]  # every column's name, as written

    def __len__(self) -> int:
        return self.row_numbers.size

    def others(self, used: Collection[str]) -> list[str]:
        """The names of the columns whose keys are not among those used."""
        return [name for name in self.header if header_key(name) not in used]

    def texts(self, column: str, exact: bool = False) -> list[str]:
        """A column's cells, trimmed unless they are to be `exact`. An absent one is empty."""
        if column not in self.columns:
            return [""] * len(self)
        cells = enumerate(self.columns[column].to_pylist())
        return [
            storable(cell if exact else cell.strip(), self.place(i, column)) for i, cell in cells
        ]

    def place(self, index: int, column: str) -> str:
        return f"{self.path}, row {self.row_numbers[index]}, column {column}"


@contextmanager
def open_table(
    path: Path | MemoryTable, required: Collection[str], format: Format
) -> Iterator[Columns]:
    """Find the header that names every `required` column, for a caller that streams the rows."""
    needed = {header_key(name): name for name in required}
    with nullcontext(path) if isinstance(path, MemoryTable) else table_file(path) as file:
        yield _choose(file, _candidates(file, format, len(needed) == 1), needed)


def read_table(
    path: Path | MemoryTable,
    required: Collection[str],
    optional: Callable[[str], bool],
    format: Format,
) -> UserTable:
    """Read the `required` columns of a table, and those that `optional` accepts.

    The header is the first row that names every required column.
    """
    needed = set(map(header_key, required))
    with open_table(path, required, format) as found:
        places: dict[str, int] = {}
        for place, key in enumerate(map(header_key, found.names)):
            if key in places:
                raise InputError(f"{path}: two columns are named {key!r}")
            if key in needed or (key and optional(key)):
                places[key] = place
        settings.COLUMNS.check(len(places), str(path))

        chunks: dict[str, list[pa.Array]] = {key: [] for key in places}
        numbers, total = [], 0
        rows = found.read(list(places.values()))
        while batch := list(islice(rows, _BATCH)):
            total, last = total + len(batch), batch[-1][1]
            settings.ATOMS.check(total, f"the rows of {path}")
            numbers.append(np.array([number for number, _ in batch]))
            for key, place in places.items():
                try:
                    chunks[key].append(pa.array([cells[place] for _, cells in batch], pa.string()))
                except UnicodeEncodeError:
                    raise InputError(f"{path}, column {key}: a broken character") from None
                longest = pc.max(pc.binary_length(chunks[key][-1])).as_py()
                settings.LINE_BYTES.check(longest, f"{path}, column {key}")
    if not total:
        raise InputError(f"{path}: there are no rows under the header")
    return UserTable(
        path,
        {key: pa.chunked_array(parts) for key, parts in chunks.items()},
        np.concatenate(numbers),
        found.separator,
        [] if isinstance(last, Mapping) else last,
        [name.strip() for name in found.names if name.strip()],
    )


def _candidates(
    file: File | MemoryTable, format: Format, may_be_one_column: bool
) -> Iterator[Grid | Columns]:
    """Yield each candidate interpretation of the file."""
    candidates: Iterator[Grid | Columns]
    if isinstance(file, MemoryTable):
        candidates, used = file.columns(), ""
    elif file.suffix in (".pkl", ".pickle"):
        raise InputError(f"{file}: a pickle can run code, so it is not read. Save it as Parquet")
    elif file.suffix in workbooks.SUFFIXES:
        candidates, used = workbooks.grids(file, format.sheet), "sheet"
    elif file.suffix in json_files.SUFFIXES:
        candidates, used = json_files.columns(file), ""
    elif file.suffix in arrow_files.SUFFIXES:
        candidates, used = arrow_files.columns(file), ""
    else:
        candidates, used = delimited.grids(file, format.quotes, may_be_one_column), "quotes"
    for key, value in format._asdict().items():
        if value is not None and key != used:
            warn(f"{file}: the key {key} has no effect on a table of this format.")
    return candidates


def _choose(file: object, candidates: Iterator[Grid | Columns], needed: dict[str, str]) -> Columns:
    """Choose the candidate that has the needed columns. Only one sheet may have them."""

    def hits(names: Sequence[str]) -> int:
        return len(needed.keys() & set(map(header_key, names)))

    sheets: list[Columns] = []
    nearest: tuple[tuple[int, int], list[str]] = (0, 0), []
    for candidate in candidates:
        for found in (
            _under_each_row(file, candidate) if isinstance(candidate, Grid) else [candidate]
        ):
            if hits(found.names) == len(needed):
                if not (found.sheet or found.part):
                    return _only_one(file, sheets or [found])
                sheets.append(found)
                break
            # In a grid the header is likely the fullest row, unless spaces cut up a sentence.
            named = [name.strip() for name in found.names if name.strip()]
            fullness = len(named) if isinstance(candidate, Grid) else bool(named)
            if found.separator != " " and (hits(named), fullness) > nearest[0]:
                nearest = (hits(named), fullness), named
    if sheets:
        return _only_one(file, sheets)
    if not nearest[1]:
        raise InputError(f"{file}: the file is empty")
    present = set(map(header_key, nearest[1]))
    missing = next(name for key, name in needed.items() if key not in present)
    others = [cell[:40] for cell in nearest[1][:1000] if header_key(cell) not in needed]
    hint = suggest(missing, others, "The others are") if others else "Add it to the header"
    raise MissingColumn(f"{file}: there is no column {missing!r}. {hint}", missing, nearest[1])


def _only_one(file: object, fitting: Sequence[Columns]) -> Columns:
    if len(fitting) == 1:
        return fitting[0]
    names = ", ".join(repr(found.sheet or found.part) for found in fitting)
    if fitting[0].sheet:
        raise InputError(f"{file}: the sheets {names} all fit. Name one with the key `sheet`")
    raise InputError(f"{file}: the tables {names} all fit. Save the one you mean as its own file")


def _under_each_row(file: object, grid: Grid) -> Iterator[Columns]:
    """The table that lies under each of the grid's first rows, if that row is the header."""
    above: list[Line] = []
    for line in islice(grid.rows, _ROWS_ABOVE_HEADER):
        read = partial(_data_rows, file, grid, line[1], tuple(above))
        yield Columns(line[1], read, grid.separator, grid.sheet)
        above.append(line)


def _data_rows(
    file: object, grid: Grid, header: Sequence[str], above: Sequence[Line], _places: Sequence[int]
) -> Iterator[Line]:
    """The rows under the header, whole, since a grid has cut them up already."""

    def filled(cells: Sequence[str]) -> int:
        return sum(bool(cell.strip()) for cell in cells)

    if wide := [number for number, cells in above if filled(cells) >= filled(header)]:
        warn(f"{file}: row {wide[0]} is above the header, so it is not read.")
    width = max(place for place, name in enumerate(header, 1) if name.strip())
    warned = False
    for number, cells in grid.rows:
        if number in grid.row_errors:
            raise InputError(f"{file}, row {number}: {grid.row_errors[number]}")
        if len(cells) == width and cells[-1].strip():
            if cells != header:  # files that were joined end to end repeat it
                yield number, cells
        elif any(map(str.strip, cells)) and cells != header:
            if grid.separator and filled(cells[len(header) :]):
                raise InputError(
                    f"{file}, row {number}: {len(cells)} cells under a header of {len(header)}. "
                    f"Put quotes around any value that contains {grid.separator!r}. If the rows "
                    "begin with their names, give that column a name too"
                )
            if not warned and filled(cells[width:]):
                warn(f"{file}, row {number}: cells to the right of the header are not used.")
                warned = True
            yield number, [*cells, *[""] * (width - len(cells))]
