"""What runs were computed from, kept under hashes of their content: tables and instruments."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from tracker.engine.instruments.instrument import Instrument
from tracker.jobs import Record
from tracker.schema.landscapes import dataset
from tracker.store import datasets, instruments

_REFERENCES = {"landscape_run": "dataset_id", "instrument_run": "instrument_id"}


def needed_by(records: Iterable[Record]) -> set[str]:
    rows = (
        (r.rows.get(table, ()), column) for r in records for table, column in _REFERENCES.items()
    )
    return {row[column] for found, column in rows for row in found} - {None}


def save(connection: sa.Connection, content: Any, file_name: str) -> None:
    if isinstance(content, Instrument):
        instruments.save(connection, content)
    else:
        datasets.save_samples(connection, content, file_name)


def load(connection: sa.Connection, ids: Iterable[str]) -> dict[str, Any]:
    def one(name: str) -> Any:
        is_table = connection.scalar(sa.select(dataset.c.n_rows).filter_by(dataset_id=name))
        return (datasets.load_samples if is_table else instruments.load)(connection, name)

    return {name: one(name) for name in ids}
