"""Users' reward tables, kept once each under the hash of their values."""

import numpy as np
import sqlalchemy as sa

from tracker.engine.landscapes.params import Samples
from tracker.schema.landscapes import dataset, dataset_chunk
from tracker.store.runs import insert_missing

_ROWS_PER_CHUNK = 1_000_000


def save_samples(connection: sa.Connection, samples: Samples, file_name: str) -> None:
    row = {"dataset_id": samples.digest, "file_name": file_name, "n_rows": samples.r1.size}
    if not insert_missing(connection, dataset, row):
        return
    for role, values in vars(samples).items():
        for first in range(
            0, values.size if isinstance(values, np.ndarray) else 0, _ROWS_PER_CHUNK
        ):
            doubles = values[first : first + _ROWS_PER_CHUNK].astype("<f8").tobytes()
            chunk = {"role": role, "first_row": first, "doubles": doubles}
            connection.execute(dataset_chunk.insert(), {"dataset_id": samples.digest, **chunk})


def load_samples(connection: sa.Connection, dataset_id: str) -> Samples:
    query = sa.select(dataset_chunk.c.role, dataset_chunk.c.doubles).filter_by(
        dataset_id=dataset_id
    )
    chunks: dict[str, list[bytes]] = {}
    for role, doubles in connection.execute(query.order_by("role", "first_row")):
        chunks.setdefault(role, []).append(doubles)
    columns = {role: np.frombuffer(b"".join(parts), "<f8") for role, parts in chunks.items()}
    return Samples(dataset_id, **columns)
