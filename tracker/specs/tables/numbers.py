"""Numbers as people write them, read without guessing.

A table has one decimal mark. It is read with a point and with a comma; if both readings are
possible and differ, as for 1,234, only a semicolon between the cells decides.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracker.engine.numerics import Floats, Mask
from tracker.errors import InputError
from tracker.specs.tables.reader import UserTable

_SPACES = " '\u00a0\u202f\u2019"
_MISSING = r"(?i)^(|nan|na|n/a|#n/a|null|none|-)$"


def _pattern(mark: str, grouping: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}([{grouping}{_SPACES}]\d{{3}})+"
    finite = rf"((\d+|{grouped})([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?( ?%)?"
    return rf"(?i)^[+-]?({finite}|inf|infinity)$"


def read_numbers(
    table: UserTable, columns: Sequence[str], may_be_empty: Collection[str] = ()
) -> dict[str, Floats]:
    """Read columns of a table as numbers.

    Empty cells are an error, or NaN in the columns that may have them.
    """
    try:  # the common case: every cell is a plain number
        values = {name: _cast(table.columns[name]) for name in columns}
        plain = not any(np.isnan(column).any() for column in values.values())
    except pa.ArrowInvalid:
        plain = False
    if not plain:
        cells = {name: _cleaned(table, name, name in may_be_empty) for name in columns}
        comma = _uses_decimal_comma(table, cells)
        values = {name: _parse(column, comma) for name, column in cells.items()}
    for name, column in values.items():
        _refuse_out_of_range(table, name, column)
    return values


def refuse(table: UserTable, column: str, wrong: Mask, cause: str) -> None:
    """Name the first cell that `wrong` marks, if there is one."""
    if wrong.any():
        index = int(wrong.argmax())
        cell = table.columns[column][index].as_py().strip()
        raise InputError(f"{table.place(index, column)}: {cell!r:.60} {cause}")


def _cast(cells: Any) -> Floats:
    return cells.cast(pa.float64()).to_numpy() + 0.0


def _matches(cells: Any, pattern: str, if_empty: bool = False) -> Mask:
    return pc.match_substring_regex(cells, pattern).fill_null(if_empty).to_numpy()


def _cleaned(table: UserTable, name: str, may_be_empty: bool) -> Any:
    cells = pc.replace_substring(pc.utf8_trim_whitespace(table.columns[name]), "\u2212", "-")
    missing = _matches(cells, _MISSING)
    if not may_be_empty:
        refuse(table, name, missing, "is a missing value, and a number is needed")
    return pc.if_else(pa.array(missing), None, cells)


def _uses_decimal_comma(table: UserTable, cells: dict[str, Any]) -> bool:
    only_point = only_comma = either = None
    for name, column in cells.items():
        point = _matches(column, _pattern(".", ","), if_empty=True)
        comma = _matches(column, _pattern(",", "."), if_empty=True)
        refuse(table, name, ~point & ~comma, "is not a number")
        if (found := point & ~comma).any():
            only_point = only_point or table.place(int(found.argmax()), name)
        if (found := comma & ~point).any():
            only_comma = only_comma or (name, found)
        if (found := point & comma & _matches(column, ",")).any():
            either = either or (name, found)
    if only_comma and only_point:
        refuse(table, *only_comma, f"has a decimal comma, but {only_point} has a decimal point")
    if either and not only_comma and (table.separator == ";") == bool(only_point):
        refuse(table, *either, "may have a decimal comma or a thousands separator. Use a point")
    return bool(only_comma or (either and not only_point))


def _parse(cells: Any, comma: bool) -> Floats:
    digits = pc.replace_substring_regex(cells, f"[{'.' if comma else ','}{_SPACES}%]", "")
    values = _cast(pc.replace_substring(digits, ",", "."))
    return np.where(_matches(cells, "%"), values / 100, values)


def _refuse_out_of_range(table: UserTable, name: str, values: Floats) -> None:
    """1e-400 would silently become 0, and 1e400 infinite."""
    suspect = (values == 0) | np.isinf(values)
    if suspect.any():
        written_nonzero = _matches(table.columns[name], "^[^eE]*[1-9]")
        refuse(table, name, suspect & written_nonzero, "is beyond the range of a double")
