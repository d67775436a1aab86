"""A table's cells with the types that its format gives them, for handing on to a user's code."""

import json
from pathlib import Path
from typing import Any

from tracker.specs.files import table_file
from tracker.specs.tables import arrow_files, json_files
from tracker.specs.tables.grids import header_key
from tracker.specs.tables.memory import MemoryTable
from tracker.specs.tables.reader import UserTable


def typed_rows(table: UserTable) -> list[dict[str, Any]]:
    """The rows of a table that was read with all its columns, under their names as written.

    Where the format has no types, as in CSV, a column that holds only numbers is of numbers.
    """
    path = table.path
    found = dict(path.records()) if isinstance(path, MemoryTable) else _of_a_file(path)
    # One JSON object may hold a whole table, in one of the layouts of pandas.
    if len(found) >= len(table) and all(number in found for number in table.row_numbers.tolist()):
        return [found[number] for number in table.row_numbers.tolist()]
    columns = [_numbers_or_texts(table.texts(header_key(name))) for name in table.header]
    return [dict(zip(table.header, row, strict=True)) for row in zip(*columns, strict=True)]


def _of_a_file(path: Path) -> dict[int, dict[str, Any]]:
    """The records of a columnar or JSON file, by their row."""
    with table_file(path) as file:
        if file.suffix in arrow_files.SUFFIXES:
            with arrow_files.open_batches(file) as (_, batches):
                return dict(enumerate((row for batch in batches for row in batch.to_pylist()), 1))
        if file.suffix not in json_files.SUFFIXES:
            return {}
        text = file.content.read_text(encoding="utf-8-sig")
    try:
        if text.lstrip().startswith("["):
            return dict(enumerate(json.loads(text), 1))
        lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
        found = {n: json.loads(line) for n, line in lines}
    except ValueError:
        return {}
    return found


def _numbers_or_texts(cells: list[str]) -> list[Any]:
    for kind in int, float:
        try:
            return [kind(cell) if cell else None for cell in cells]
        except ValueError:
            pass
    return [cell or None for cell in cells]
