"""Inserting many rows at once.

This goes straight to the drivers, since SQLAlchemy's own path is several times slower.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np
import sqlalchemy as sa

from tracker.engine.numerics import Floats

T = TypeVar("T")

_VALUES_PER_STATEMENT = 4400


def batches(items: Iterable[T], size: int = 500) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def insert(connection: sa.Connection, table: sa.Table, rows: Sequence[Sequence[Any]]) -> None:
    """Insert rows of numbers, text and booleans, in the table's column order. NaN becomes NULL."""
    if connection.dialect.name == "sqlite":
        _insert_values(connection, table, list(chain.from_iterable(rows)))
    elif rows:
        with _cursor(connection).copy(f"COPY {_target(table)} FROM STDIN") as copy:
            for row in rows:
                copy.write_row([value if value == value else None for value in row])


def insert_arrays(
    connection: sa.Connection, table: sa.Table, arrays: Sequence[tuple[int, Floats]]
) -> None:
    """Insert each run's array into a table of numbers, after the run's key."""
    rows = np.empty((sum(len(array) for _, array in arrays), len(table.columns)))
    rows[:, 0] = np.repeat([key for key, _ in arrays], [len(array) for _, array in arrays])
    np.concatenate([array for _, array in arrays], out=rows[:, 1:])
    if connection.dialect.name == "sqlite":
        _insert_values(connection, table, rows.ravel().data)
        return
    whole = [isinstance(column.type, sa.Integer) for column in table.columns]
    values = (
        each.astype(int) if is_whole else each for each, is_whole in zip(rows.T, whole, strict=True)
    )
    typed = zip(*(each.tolist() for each in values), strict=True)
    if np.isnan(rows).any():
        insert(connection, table, list(typed))
        return
    with _cursor(connection).copy(f"COPY {_target(table)} FROM STDIN BINARY") as copy:
        copy.set_types(
            [column.type.compile(connection.dialect).lower() for column in table.columns]
        )
        for row in typed:
            copy.write_row(row)


def _insert_values(connection: sa.Connection, table: sa.Table, values: Sequence[Any]) -> None:
    """Insert a flat sequence of values into SQLite, row after row.

    SQLite is quickest with hundreds of rows to a statement. Only three lengths of statement are
    used, so that they stay in its cache.
    """
    width, done = len(table.columns), 0
    row = f"({','.join('?' * width)})"
    for rows in (_VALUES_PER_STATEMENT // width, 16, 1):
        size = rows * width
        end = len(values) - (len(values) - done) % size
        if end > done:
            statement = f"INSERT INTO {_target(table)} VALUES {','.join([row] * rows)}"
            groups = (values[first : first + size] for first in range(done, end, size))
            _cursor(connection).executemany(statement, groups)
        done = end


def _target(table: sa.Table) -> str:
    columns = ", ".join(f'"{column.name}"' for column in table.columns)
    return f"{table.name} ({columns})"


def _cursor(connection: sa.Connection) -> Any:
    return connection.connection.cursor()
