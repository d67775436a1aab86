"""Many rows at once, through the drivers: SQLAlchemy's own path is several times slower."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np
import sqlalchemy as sa

from tracker.engine.numerics import Floats
from tracker.schema.landscapes import trace

T = TypeVar("T")

_VALUES_PER_STATEMENT = 4400
_COPY_HEADER = b"PGCOPY\n\xff\r\n\x00" + struct.pack(">ii", 0, 0)
_COPY_TRAILER = struct.pack(">h", -1)


def batches(items: Iterable[T], size: int = 500) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def insert(connection: sa.Connection, table: sa.Table, rows: Sequence[Sequence[Any]]) -> None:
    """Rows of numbers, text and booleans, in the table's column order. NaN becomes NULL."""
    if connection.dialect.name == "sqlite":
        _insert_values(connection, table, list(chain.from_iterable(rows)))
    elif rows:
        with _cursor(connection).copy(f"COPY {_target(table)} FROM STDIN") as copy:
            for row in rows:
                copy.write_row([value if value == value else None for value in row])


def insert_traces(connection: sa.Connection, traces: Sequence[tuple[int, Floats]]) -> None:
    if not traces:
        return
    keys = np.repeat([key for key, _ in traces], [len(rows) for _, rows in traces])
    table = np.empty((len(keys), len(trace.columns)))
    table[:, 0] = keys
    np.concatenate([rows for _, rows in traces], out=table[:, 1:])
    if connection.dialect.name == "sqlite":
        _insert_values(connection, trace, table.ravel().data)
    elif np.isnan(table).any():
        insert(connection, trace, [(int(k), int(t), *rest) for k, t, *rest in table.tolist()])
    else:
        with _cursor(connection).copy(f"COPY {_target(trace)} FROM STDIN BINARY") as copy:
            copy.write(_COPY_HEADER + _binary_rows(table) + _COPY_TRAILER)


def _insert_values(connection: sa.Connection, table: sa.Table, values: Sequence[Any]) -> None:
    """SQLite is quickest with hundreds of rows to a statement. Few lengths keep its cache warm."""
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


def _binary_rows(table: Floats) -> bytes:
    """COPY's binary format: a count of fields, then each field's length and big-endian bytes."""
    width = table.shape[1]
    integer, double = [("size", ">i4"), ("value", ">i4")], [("size", ">i4"), ("value", ">f8")]
    rows = np.empty(len(table), [("n", ">i2"), ("keys", integer, 2), ("rest", double, width - 2)])
    rows["n"] = width
    rows["keys"]["size"], rows["keys"]["value"] = 4, table[:, :2]
    rows["rest"]["size"], rows["rest"]["value"] = 8, table[:, 2:]
    return rows.tobytes()


def _target(table: sa.Table) -> str:
    columns = ", ".join(f'"{column.name}"' for column in table.columns)
    return f"{table.name} ({columns})"


def _cursor(connection: sa.Connection) -> Any:
    return connection.connection.cursor()
