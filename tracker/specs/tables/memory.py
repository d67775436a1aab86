"""Tables that a program hands over in place of a file: DataFrames, and dicts of arrays."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tracker import settings
from tracker.errors import InputError
from tracker.specs.tables.grids import Columns, SparseLine, as_text, rows_at_a_time


def is_table(value: Any) -> bool:
    """Whether a value is a table of pandas, Polars, Arrow or `datasets`."""
    return any(hasattr(type(value), name) for name in ("columns", "column_names"))


class MemoryTable:
    """A table in memory. Messages call it by its key in the spec, and count its rows from 1.

    It is read as the same table would be from a Parquet file, so both give the same run.
    """

    def __init__(self, content: Any, key: str) -> None:
        self._key = key
        self._frame = _as_frame(content, key)

    def __repr__(self) -> str:
        return self._key

    def columns(self) -> Iterator[Columns]:
        """The table for `read_table`. A column of dicts gives a column for each dotted path."""
        found = list(_flat((str(name), column) for name, column in self._frame.items()))

        def read(places: Sequence[int]) -> Iterator[SparseLine]:
            step = rows_at_a_time(len(places))
            for first in range(0, len(self._frame), step):
                cells = [_texts(found[n][1].iloc[first : first + step]) for n in places]
                for number, row in enumerate(zip(*cells, strict=True), first + 1):
                    yield number, dict(zip(places, row, strict=True))

        yield Columns([name for name, _ in found], read)

    def records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each row with its number. Missing cells are left out, and arrays become lists."""
        import pandas as pd

        for number, row in enumerate(self._frame.to_dict("records"), 1):
            cells = {str(k): v.tolist() if hasattr(v, "tolist") else v for k, v in row.items()}
            yield number, {k: v for k, v in cells.items() if isinstance(v, list) or not pd.isna(v)}


def _as_frame(content: Any, key: str) -> Any:
    import pandas as pd

    if isinstance(content, Mapping):
        content = pd.DataFrame(_checked_columns(content, key))
    elif not isinstance(content, pd.DataFrame):
        content = content.to_pandas()
    settings.ATOMS.check(len(content), f"the rows of {key}")
    if content.columns.nlevels > 1:
        content = content.set_axis([".".join(filter(None, map(str, c))) for c in content], axis=1)
    named = [name for name in content.index.names if name is not None and name not in content]
    return content.reset_index(named or None, drop=not named)


def _checked_columns(content: Mapping[Any, Any], key: str) -> dict[Any, Any]:
    import pandas as pd

    found: dict[Any, Any] = {}
    for name, values in content.items():
        if hasattr(values, "detach"):  # a tensor, on any device
            values = values.tolist()
        if not pd.api.types.is_list_like(values, allow_sets=False) or isinstance(values, Mapping):
            raise InputError(f"{key}: the column {name!r} must be an array, not {values!r:.60}")
        found[name] = values if getattr(values, "ndim", 0) == 1 else list(values)
    if len(lengths := {len(values): name for name, values in found.items()}) > 1:
        each = ", ".join(f"{name!r} has {n:,}" for n, name in lengths.items())
        raise InputError(f"{key}: the columns must have the same number of values, but {each}")
    return found


def _flat(columns: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    import pandas as pd

    for name, column in columns:
        if len(column) and isinstance(column.iloc[0], dict):
            inner = pd.DataFrame([cell if isinstance(cell, dict) else {} for cell in column])
            yield from _flat((f"{name}.{key}", values) for key, values in inner.items())
        else:
            yield name, column


def _texts(column: Any) -> list[str]:
    import pyarrow as pa

    from tracker.specs.tables.arrow_files import texts

    if column.dtype.kind in "fiu" and column.dtype.name != "float16":
        return texts(pa.array(column))
    missing = column.isna().tolist()
    return ["" if gap else as_text(x) for gap, x in zip(missing, column.tolist(), strict=True)]
