"""The cells of a table file, row by row, before anything is known of their meaning."""

import csv
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tracker.engine.errors import InputError
from tracker.text import suggest

Row = tuple[int, Sequence[str]]  # its number as an editor or a spreadsheet shows it, and its cells

_SEPARATORS = ",;\t|"
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


@dataclass(frozen=True)
class Grid:
    """One way to read a file: with one separator, or from one sheet."""

    rows: Iterator[Row]
    separator: str = ""
    sheet: str = ""


def grids(path: Path, sheet: str | None) -> Iterator[Grid]:
    suffix = path.suffix.lower()
    if suffix in _WORKBOOKS:
        yield from _sheets(path, sheet)
    elif suffix in (".jsonl", ".ndjson"):
        yield Grid(_json_rows(path))
    elif suffix in (".parquet", ".pq"):
        yield Grid(_parquet_rows(path))
    else:
        for separator in _SEPARATORS:
            yield Grid(_text_rows(path, separator), separator)


def json_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    # Numbers stay as they were written, for the one parser of numbers to judge.
    parse = partial(json.loads, parse_float=str, parse_int=str, parse_constant=str)
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                record = parse(line)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", "nested too deeply")
                raise InputError(f"{path}, row {number}: not valid JSON ({cause})") from None
            if not isinstance(record, dict):
                raise InputError(f"{path}, row {number}: expected one JSON object on each line")
            yield number, record


def _text_rows(path: Path, separator: str) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), 2**30))
    with path.open(encoding="utf-8-sig", newline="") as file:
        ended: list[bool] = []

        def lines() -> Iterator[str]:
            yield from file
            ended.append(True)

        reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True)
        for number, cells in enumerate(reader, 1):
            if ended:  # the reader ran off the end of the file looking for a closing quote
                raise InputError(f"{path}, row {number}: a quotation mark is never closed")
            yield number, cells


def _cell(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    return "" if value is None else str(value)


def _sheets(path: Path, wanted: str | None) -> Iterator[Grid]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(path)
        if wanted is not None and wanted not in book.sheet_names:
            raise InputError(f"{path}: no sheet {wanted!r}. {suggest(wanted, book.sheet_names)}")
        for name in book.sheet_names if wanted is None else [wanted]:
            rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
            yield Grid(((n, [*map(_cell, row)]) for n, row in enumerate(rows, 1)), sheet=name)
    except CalamineError as error:
        raise InputError(f"{path}: not a readable workbook ({error})") from None


def _json_rows(path: Path) -> Iterator[Row]:
    keys = list({key: None for _, record in json_lines(path) for key in record})
    yield 0, keys
    for number, record in json_lines(path):
        yield number, [_cell(record.get(key)) for key in keys]


def _parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def texts(column: Any) -> list[str]:
        # Arrow prints a float32 as the shortest decimal, which is what a CSV of it would hold.
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            return column.cast(pa.string()).fill_null("").to_pylist()
        return [*map(_cell, column.to_pylist())]

    try:
        with pq.ParquetFile(path) as file:
            yield 0, file.schema_arrow.names
            batches = (map(texts, batch.columns) for batch in file.iter_batches(4096))
            yield from enumerate((row for batch in batches for row in zip(*batch, strict=True)), 1)
    except pa.ArrowException as error:
        raise InputError(f"{path}: not a readable Parquet file ({error})") from None
