"""Columnar tables: Parquet, ORC, and the Arrow files of pandas and `datasets`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tracker import settings
from tracker.errors import InputError
from tracker.specs.files import File
from tracker.specs.tables.grids import Columns, SparseLine, as_text, rows_at_a_time

SUFFIXES = (".parquet", ".pq", ".arrow", ".feather", ".orc")


def columns(file: File) -> Iterator[Columns]:
    """Open a columnar file as a table.

    A nested field is a column under its dotted path, such as `scores.help`.
    """

    def read(places: Sequence[int]) -> Iterator[SparseLine]:
        number = 0
        with open_batches(file) as (_, batches):
            for batch in batches:
                table = _flat(pa.Table.from_batches([batch]))
                empty = reduce(pc.and_, (column.is_null() for column in table.columns)).to_pylist()
                cells = [texts(table.column(place)) for place in places]
                for blank, *row in zip(empty, *cells, strict=True):
                    number += 1
                    if not blank:
                        yield number, dict(zip(places, row, strict=True))
                settings.ATOMS.check(number, f"the rows of {file}")

    with open_batches(file) as (schema, _):
        names = _flat(schema.empty_table()).column_names
    yield Columns(names, read)


@contextmanager
def open_batches(file: File) -> Iterator[tuple[Any, Iterator[Any]]]:
    try:
        with pa.memory_map(str(file.content)) as source:
            if file.suffix == ".orc":
                from pyarrow.orc import ORCFile

                table = ORCFile(source).read()
                yield table.schema, table.to_batches(rows_at_a_time(table.num_columns))
            elif file.suffix in (".parquet", ".pq"):
                from pyarrow.parquet import ParquetFile

                parquet = ParquetFile(source)
                yield (
                    parquet.schema_arrow,
                    parquet.iter_batches(rows_at_a_time(len(parquet.schema))),
                )
            elif source.read_at(6, 0) == b"ARROW1":
                whole = pa.ipc.open_file(source)
                yield whole.schema, map(whole.get_batch, range(whole.num_record_batches))
            else:
                stream = pa.ipc.open_stream(source)
                yield stream.schema, stream
    except pa.ArrowException as error:
        raise InputError(f"{file}: not a readable {file.suffix} file ({error})") from None


def _flat(table: Any) -> Any:
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def texts(column: Any) -> list[str]:
    """An Arrow column's cells as text."""
    # Arrow prints a float32 as the shortest decimal, which is what a CSV of it would hold.
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return column.cast(pa.string()).fill_null("").to_pylist()
    return [*map(as_text, column.to_pylist())]
