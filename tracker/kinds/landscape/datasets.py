"""Users' reward tables, kept once each under the hash of their values."""

import numpy as np
import sqlalchemy as sa

from tracker.core.backlog import Plan
from tracker.core.rows import Row
from tracker.engine.landscapes.params import Samples
from tracker.errors import InputError
from tracker.kinds.landscape.findings import ORIGIN
from tracker.kinds.landscape.schema import dataset, dataset_chunk, landscape_run
from tracker.questions import namesakes
from tracker.store import urls
from tracker.store.migrate import open_database

_ROWS_PER_CHUNK = 1_000_000
_WHERE = ORIGIN[:4]  # the file, its sheet, and the columns of both rewards


def has_samples(connection: sa.Connection, dataset_id: str) -> bool:
    return bool(connection.scalar(sa.select(dataset.c.n_rows).filter_by(dataset_id=dataset_id)))


def save_samples(connection: sa.Connection, samples: Samples, file_name: str) -> None:
    """Store a table's columns as chunks of doubles, under the hash of their values."""
    row = {"dataset_id": samples.digest, "file_name": file_name, "n_rows": samples.r1.size}
    connection.execute(dataset.insert(), row)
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


def find_samples(address: urls.Address, prefix: str) -> tuple[Samples, Row]:
    """The stored table whose id starts with `prefix`, and where it was first read from."""
    start = prefix.strip().lower()
    with open_database(address, may_be_absent=True) as db, db.reading() as connection:
        known = connection.scalars(sa.select(dataset.c.dataset_id))
        found = [own for own in known if start and own.startswith(start)]
        if found[1:]:
            raise InputError(f"landscape.data = {prefix!r} starts several ids. Give more of it")
        if not found:
            raise InputError(
                f"landscape.data = {prefix!r:.80}: this history has no table with that id. The "
                "view "
                "landscape_tables lists them, and a file is given as landscape.path"
            )
        first = sa.select(*landscape_run.c[ORIGIN]).filter_by(dataset_id=found[0])
        origin = connection.execute(first.order_by(landscape_run.c.run_key).limit(1)).one()
        return load_samples(connection, found[0]), origin._asdict()


def changed_tables(connection: sa.Connection, plan: Plan) -> list[str]:
    """Warn of the experiment's runs that were read from the same file with other values."""
    query = namesakes.members(plan.experiment, landscape_run).add_columns(*landscape_run.c[_WHERE])
    query = query.where(landscape_run.c.dataset_id.not_in(list(plan.inputs)))
    if not plan.inputs or not (others := connection.execute(query).all()):
        return []
    origins = filter(None, (job.hints["origin"] for job in plan.jobs))
    read = {tuple(origin[key] for key in _WHERE) for origin in origins}
    read |= {(file, None, None, None) for file, *_ in read}  # as older releases stored it
    changed = (run_id for run_id, *where in others if tuple(where) in read)
    return namesakes.warnings(changed, "another table")
