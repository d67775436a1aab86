"""Reads back what a stored run's model answered, with its names and any steering vector."""

import hashlib
from collections.abc import Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any

import sqlalchemy as sa

from tracker.core.address import Address
from tracker.core.jobs import Record
from tracker.core.rows import Row
from tracker.engine.instruments.readings import Reading
from tracker.errors import InputError
from tracker.kinds.instrument.schema import instrument_run
from tracker.store import runs
from tracker.store.migrate import open_database
from tracker.store.schema import run

_VECTOR_FILE = "steering.safetensors"
_HINT_COLUMNS = ("model", "persona", "path", "step", "series", "coefficient", "vector_name")


def stored_readings(record: Record) -> list[Reading]:
    key = itemgetter("item_id", "frame", "sample")
    outputs = {k: list(rows) for k, rows in groupby(record.rows["reader_output"], key)}
    return [
        Reading(
            call["item_id"],
            call["frame"],
            call["sample"],
            call["context"],
            call["thought"],
            [row["answer"] for row in outputs[key(call)]],
            [row["logprob"] for row in outputs[key(call)]],
            *(call[key] for key in Reading._fields[7:]),
        )
        for call in record.rows["reader_call"]
    ]


def stored_hints(record: Record) -> Row:
    """A stored run's names and steering vector, for a job that reads or scores it again."""
    (row,) = record.rows["instrument_run"]
    files = {file["name"]: file["content"] for file in record.rows.get("run_file", ())}
    vector = {"vector": files[_VECTOR_FILE]} if _VECTOR_FILE in files else {}
    return {key: row[key] for key in _HINT_COLUMNS} | vector


def vector_file_rows(hints: Mapping[str, Any]) -> list[Row]:
    """The row of `run_file` that holds a job's steering vector, if it has one."""
    if not (content := hints.get("vector")):
        return []
    checksum = hashlib.sha256(content).hexdigest()
    return [{"name": _VECTOR_FILE, "size": len(content), "sha256": checksum, "content": content}]


def recorded_lines(address: Address, reader_type: str, data: str) -> tuple[str, list[Row]]:
    """Find recorded readings by their id. Returns their model's name, and a record of each."""
    query = sa.select(run.c.run_key, run.c.spec, instrument_run.c.model).join(instrument_run)
    query = query.where(instrument_run.c.reader_type == reader_type).order_by(run.c.created_at)
    with open_database(address, may_be_absent=True) as db, db.reading() as connection:
        for key, spec, model in connection.execute(query).all():
            if spec["reader"]["data"] == data:
                readings = stored_readings(runs.read_runs(connection, [key])[key])
                kept = ("frame", "sample", "lp", "context", "thought")
                return model, [
                    {"id": r.item_id} | {k: getattr(r, k) for k in kept} for r in readings
                ]
    raise InputError(
        f"reader.data = {data!r:.80}: this history has no recorded readings with that id. A file "
        "is given as reader.path"
    )
