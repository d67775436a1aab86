"""Users' tables of scores and sets of votes, kept once each under the hash of their content."""

from collections.abc import Callable, Iterable

import numpy as np
import sqlalchemy as sa

from tracker.core.address import Address
from tracker.core.inputs import InputStore
from tracker.core.jobs import Record
from tracker.core.text import count, stored_json, to_json
from tracker.engine.groups.params import ScoredTable
from tracker.errors import InputError
from tracker.kinds.landscape.store.group_schema import dataset, dataset_chunk, dataset_text
from tracker.kinds.landscape.store.vote_table import VoteTable
from tracker.kinds.landscape.store.votes import is_votes, load_votes, save_votes, votes_held
from tracker.store.migrate import open_database

_NUMBERS_PER_CHUNK, _TEXTS_PER_CHUNK = 1_000_000, 2000


class TableStore(InputStore):
    """The store of the tables and votes that landscape and retraining runs are computed from."""

    def __init__(self, tables_of: Callable[[Record], Iterable[str]]) -> None:
        self._tables_of = tables_of

    def ids(self, record: Record) -> Iterable[str]:
        return self._tables_of(record)

    def has(self, connection: sa.Connection, input_id: str) -> bool:
        return has_samples(connection, input_id)

    def save(self, connection: sa.Connection, content: ScoredTable | VoteTable) -> None:
        if isinstance(content, VoteTable):
            save_votes(connection, content)
        else:
            save_samples(connection, content)

    def load(self, connection: sa.Connection, input_id: str) -> ScoredTable | VoteTable:
        return _load(connection, input_id)

    def of_people(self, connection: sa.Connection) -> Iterable[str]:
        yield from votes_held(connection)
        if n := connection.scalar(sa.select(sa.func.count(dataset_chunk.c.dataset_id.distinct()))):
            yield (
                f"The database holds {count(n, 'table')} of scores or texts, with every row of the "
                "columns that the runs used."
            )


def _load(connection: sa.Connection, input_id: str) -> ScoredTable | VoteTable:
    return (load_votes if is_votes(connection, input_id) else load_samples)(connection, input_id)


def table_ids(record: Record) -> list[str]:
    """The id of the table that a landscape run was computed from, if there is one."""
    return [row["dataset_id"] for row in record.rows.get("landscape_run", ()) if row["dataset_id"]]


def has_samples(connection: sa.Connection, dataset_id: str) -> bool:
    return bool(connection.scalar(sa.select(dataset.c.n_rows).filter_by(dataset_id=dataset_id)))


def save_samples(connection: sa.Connection, table: ScoredTable) -> None:
    """Store a table's columns in chunks."""
    own = {"dataset_id": table.digest}
    labels = {"file_name": table.origin["file_name"], "origin": to_json(dict(table.origin))}
    connection.execute(dataset.insert(), own | labels | {"n_rows": table.n_rows})
    for role, values in table.numbers.items():
        for first in range(0, values.size, _NUMBERS_PER_CHUNK):
            doubles = values[first : first + _NUMBERS_PER_CHUNK].astype("<f8").tobytes()
            chunk = {"role": role, "first_row": first, "doubles": doubles}
            connection.execute(dataset_chunk.insert(), own | chunk)
    for role, cells in table.texts.items():
        for first in range(0, len(cells), _TEXTS_PER_CHUNK):
            texts = to_json(cells[first : first + _TEXTS_PER_CHUNK])
            chunk = {"role": role, "first_row": first, "texts": texts}
            connection.execute(dataset_text.insert(), own | chunk)


def load_samples(connection: sa.Connection, dataset_id: str) -> ScoredTable:
    def rows(table: sa.Table) -> sa.Result:  # type: ignore[type-arg]
        query = table.select().filter_by(dataset_id=dataset_id)
        return connection.execute(query.order_by(*table.primary_key))

    chunks: dict[str, list[bytes]] = {}
    for chunk in rows(dataset_chunk):
        chunks.setdefault(chunk.role, []).append(chunk.doubles)
    texts: dict[str, list[str]] = {}
    for chunk in rows(dataset_text):
        texts.setdefault(chunk.role, []).extend(stored_json(chunk.texts))
    numbers = {role: np.frombuffer(b"".join(parts), "<f8") for role, parts in chunks.items()}
    head = rows(dataset).one()
    origin = {"file_name": head.file_name} | stored_json(head.origin or "{}")
    return ScoredTable(dataset_id, numbers, texts, origin)


def find_samples(address: Address, prefix: str, key: str) -> ScoredTable:
    """The stored table whose id starts with `prefix`, which is the value of a spec's `key`."""
    if isinstance(table := find_input(address, prefix, key), VoteTable):
        raise InputError(f'{key} names a set of votes, which needs type = "votes"')
    return table


def find_input(address: Address, prefix: str, key: str) -> ScoredTable | VoteTable:
    """The same, for a table or a set of votes."""
    start = prefix.strip().lower()
    with open_database(address, may_be_absent=True) as db, db.reading() as connection:
        known = connection.scalars(sa.select(dataset.c.dataset_id))
        found = [own for own in known if start and own.startswith(start)]
        if found[1:]:
            raise InputError(f"{key} = {prefix!r} starts several ids. Give more of it")
        if not found:
            raise InputError(
                f"{key} = {prefix!r:.80}: this history has no table with that id. The views "
                "landscape_tables and vote_sets list them, and a file is given as "
                + key.replace("data", "path")
            )
        return _load(connection, found[0])
