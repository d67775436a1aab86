"""The one reader of users' tables: CSV, TSV, xlsx, Parquet and JSON Lines."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from tracker import settings
from tracker.engine.errors import InputError
from tracker.engine.numerics import Ints
from tracker.inputs.files import opening
from tracker.inputs.grids import Grid, Row, grids
from tracker.text import storable, suggest

_ROWS_ABOVE_HEADER = 100
_BATCH = 500  # rows; few enough to be freed before the garbage collector looks at them


def header_key(name: str) -> str:
    """What is left of a column's name without its case and spacing."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


@dataclass(frozen=True)
class Table:
    """The wanted columns as text, under their `header_key`, without the empty rows."""

    path: Path
    columns: dict[str, pa.ChunkedArray]
    row_numbers: Ints
    separator: str
    last_row: Sequence[str]  # every cell of it, wanted or not

    def __len__(self) -> int:
        return self.row_numbers.size

    def texts(self, column: str) -> list[str]:
        """Trimmed cells; all empty if the column is absent."""
        if column not in self.columns:
            return [""] * len(self)
        cells = enumerate(self.columns[column].to_pylist())
        return [storable(cell.strip(), self.place(i, column)) for i, cell in cells]

    def place(self, index: int, column: str) -> str:
        return f"{self.path}, row {self.row_numbers[index]}, column {column}"


def read_table(
    path: Path,
    required: Collection[str],
    optional: Callable[[str], bool],
    sheet: str | None = None,
) -> Table:
    """The header is the first row that names every required column."""
    with opening(path, settings.TABLE_BYTES):
        grid, header = _find_header(path, {header_key(name): name for name in required}, sheet)
        needed = set(map(header_key, required))
        places: dict[str, int] = {}
        for place, key in enumerate(map(header_key, header)):
            if key in places:
                raise InputError(f"{path}: two columns are named {key!r}")
            if key in needed or optional(key):
                places[key] = place

        chunks: dict[str, list[pa.Array]] = {key: [] for key in places}
        numbers, total = [], 0
        rows = _data_rows(path, grid, header)
        while batch := list(islice(rows, _BATCH)):
            total, last = total + len(batch), batch[-1][1]
            settings.ATOMS.check(total, f"the rows of {path}")
            numbers.append(np.array([number for number, _ in batch]))
            for key, place in places.items():
                try:
                    chunks[key].append(pa.array([cells[place] for _, cells in batch], pa.string()))
                except UnicodeEncodeError:
                    raise InputError(f"{path}, column {key}: a broken character") from None
    if not total:
        raise InputError(f"{path}: there are no rows under the header")
    columns = {key: pa.chunked_array(parts) for key, parts in chunks.items()}
    return Table(path, columns, np.concatenate(numbers), grid.separator, last)


def _find_header(
    path: Path, required: dict[str, str], sheet: str | None
) -> tuple[Grid, Sequence[str]]:
    found = []
    nearest: tuple[int, int, Sequence[str]] = (0, 0, [])
    trouble = None
    for grid in grids(path, sheet):
        try:
            for _, cells in islice(grid.rows, _ROWS_ABOVE_HEADER):
                hits = len(required.keys() & set(map(header_key, cells)))
                if hits == len(required):
                    found.append((grid, cells))
                    break
                named = [cell.strip() for cell in cells if cell.strip()]
                nearest = max(nearest, (hits, len(named), named), key=lambda row: row[:2])
        except InputError as error:  # perhaps only because this is the wrong separator
            trouble = trouble or error
    if len(found) > 1 and found[0][0].sheet:
        sheets = ", ".join(repr(grid.sheet) for grid, _ in found)
        raise InputError(f"{path}: the sheets {sheets} all fit. Name one with the key `sheet`")
    if found:
        return found[0]
    if trouble:
        raise trouble
    if not nearest[2]:
        raise InputError(f"{path}: the file is empty")
    present = set(map(header_key, nearest[2]))
    missing = next(name for key, name in required.items() if key not in present)
    others = [cell[:40] for cell in nearest[2] if header_key(cell) not in required]
    hint = suggest(missing, others) if others else "Add it to the header"
    raise InputError(f"{path}: there is no column {missing!r}. {hint}")


def _data_rows(path: Path, grid: Grid, header: Sequence[str]) -> Iterator[Row]:
    width = max(place for place, name in enumerate(header, 1) if name.strip())
    for number, cells in grid.rows:
        if len(cells) == width and cells[-1].strip():
            if cells != header:  # files that were joined end to end repeat it
                yield number, cells
        elif any(cell.strip() for cell in cells) and cells != header:
            if grid.separator and any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(
                    f"{path}, row {number}: {len(cells)} cells under a header of {len(header)}. "
                    f"Put quotes around any value that contains {grid.separator!r}"
                )
            yield number, [*cells, *[""] * (width - len(cells))]
