"""What runs were computed from, kept under hashes of their content."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from tracker.jobs import Record
from tracker.store import datasets


def needed_by(records: Iterable[Record]) -> set[str]:
    ids = {row["dataset_id"] for record in records for row in record.rows.get("landscape_run", ())}
    return ids - {None}


def save(connection: sa.Connection, content: Any, source: str) -> None:
    datasets.save_samples(connection, content, source)


def load(connection: sa.Connection, ids: Iterable[str]) -> dict[str, Any]:
    return {name: datasets.load_samples(connection, name) for name in ids}
