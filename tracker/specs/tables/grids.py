"""What the readers of each file format give: cells as text, before their meaning is known."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

# A row's number as an editor or a spreadsheet shows it, and its cells by their column's place.
Line = tuple[int, Sequence[str]]
SparseLine = tuple[int, Sequence[str] | Mapping[int, str]]


@dataclass(frozen=True)
class Grid:
    """Rows among which the header has yet to be found: one sheet, or text under one separator.

    `row_errors` fills as the rows are read. It says, by row number, why a row cannot be trusted.
    """

    rows: Iterator[Line]
    separator: str = ""
    sheet: str = ""
    row_errors: Mapping[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Columns:
    """Columns whose names are known. `read` takes the places of those wanted, and gives rows."""

    names: Sequence[str]
    read: Callable[[Sequence[int]], Iterator[SparseLine]]
    separator: str = ""
    sheet: str = ""
    part: str = ""  # its key, in a JSON file that may hold several tables


def header_key(name: str) -> str:
    """Normalise the case and spacing of a column's name."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def rows_at_a_time(columns: int) -> int:
    """How many rows to turn into text at once. A wide table gets few, to bound the memory."""
    return min(max(2_000_000 // max(columns, 1), 1), 4096)


def as_text(value: Any) -> str:
    """A typed cell as a CSV file would hold it. A list or a dict becomes JSON."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    if isinstance(value, list | tuple | dict) or getattr(value, "ndim", 0) > 0:
        return json.dumps(value, ensure_ascii=False, default=_nested)
    return "" if value is None else str(value)


def _nested(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
