"""The rows that a query returns."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]


@dataclass(frozen=True)
class Rows:
    """A query's columns and rows. `rows` may be a stream, which can be read only once."""

    columns: Sequence[str]
    rows: Iterable[Sequence[Any]]

    @classmethod
    def of(cls, dicts: Sequence[Row], columns: Sequence[str] = ()) -> "Rows":
        """Make rows from dicts. By default the columns are the keys of the first."""
        columns = columns or list(dicts[0] if dicts else ())
        return cls(columns, [[row[name] for name in columns] for row in dicts])

    def dicts(self) -> Iterator[Row]:
        return (dict(zip(self.columns, row, strict=True)) for row in self.rows)

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame([tuple(row) for row in self.rows], columns=list(self.columns))


def dotted(table: Row, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of nested tables, under its dotted key."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
