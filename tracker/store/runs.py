"""Writing whole runs, and reading them back. The caller holds the transaction."""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import sqlalchemy as sa

from tracker.core.catalog import kind_of
from tracker.core.inputs import InputStore
from tracker.core.jobs import Found, Job, Record
from tracker.core.labels import check_file_name
from tracker.core.rows import Row
from tracker.core.tables import Part
from tracker.errors import InputError, TrackerError
from tracker.store import bulk
from tracker.store.schema import (
    ASIDE,
    FINISHED,
    IN_PROGRESS,
    REUSABLE,
    SHARED_PARTS,
    mirrored_run,
    run,
    run_alias,
    run_file,
    run_link,
    run_metric,
    run_param,
)

WHOLE: tuple[Part, ...] = ("summary", "curves", "detail")
STATE = run.c["run_key", "run_id", "identity", "created_at", "void", "conflict", "alias"]


def reusable_keys(connection: sa.Connection, identities: Iterable[str]) -> dict[str, int]:
    """The finished, unvoided run of each identity that has one."""
    query = sa.select(run.c.identity, run.c.run_key).where(REUSABLE)
    return dict(among(connection, query, run.c.identity, identities))


def of_identities(connection: sa.Connection, identities: Collection[str]) -> list[Any]:
    """Every finished run of these identities, whatever its state, with the columns of `STATE`."""
    queries = (sa.select(*STATE).where(which, FINISHED) for which in (REUSABLE, ASIDE))
    return [
        row for query in queries for row in among(connection, query, run.c.identity, identities)
    ]


def stored_jobs(connection: sa.Connection, jobs: Sequence[Job]) -> Found:
    """Find the jobs that have a reusable run already, each with that run's key."""
    keys = reusable_keys(connection, (job.identity for job in jobs))
    return [(job, keys[job.identity]) for job in jobs if job.identity in keys]


def among(
    connection: sa.Connection, query: sa.Select[Any], column: Any, values: Iterable[Any]
) -> list[Any]:
    """The rows of a query whose `column` is one of any number of values."""
    query = query.where(column.in_(sa.bindparam("among", expanding=True)))
    parts = (connection.execute(query, {"among": batch}).all() for batch in bulk.batches(values))
    return [row for part in parts for row in part]


def grouped(
    connection: sa.Connection, query: sa.Select[Any], keys: Iterable[int]
) -> dict[int, list[Any]]:
    """Run a query of (run key, value) for these runs, and list the values by key.

    A run with no values is left out.
    """
    found: dict[int, list[Any]] = {}
    for key, value in among(connection, query, query.selected_columns[0], keys):
        found.setdefault(key, []).append(value)
    return found


def insert_runs(connection: sa.Connection, records: Sequence[Record]) -> list[int]:
    """Insert whole runs, and return their keys. The caller must hold the write lock.

    A run whose id is that of a run in progress takes its place, and keeps its key.
    """
    if not records:
        return []
    first = (connection.scalar(sa.select(sa.func.max(run.c.run_key))) or 0) + 1
    in_progress = connection.execute(sa.select(*run.c["run_id", "run_key"]).where(IN_PROGRESS))
    begun = {row.run_id: row.run_key for row in in_progress}
    keyed = [(begun.get(r.run["run_id"], key), r) for key, r in enumerate(records, first)]
    if new := [{**record.run, "run_key": key} for key, record in keyed if key >= first]:
        connection.execute(run.insert(), new)
    for key, record in (each for each in keyed if each[0] < first):
        _overwrite(connection, key, record)
    tables = _tables_of(record.run["kind"] for record in records)
    given = {(name, False) for record in records for name in record.rows}
    given |= {(name, True) for record in records for name in record.arrays}
    for name, as_array in given - {(table.name, table.info["as_array"]) for table in tables}:
        form = "an array" if as_array else "rows"
        raise TrackerError(f"a run has {form} for {name!r}, and its kind has no such table")
    for table in (table for table in tables if (table.name, table.info["as_array"]) in given):
        if table.info["as_array"]:
            arrays = [(key, r.arrays[table.name]) for key, r in keyed if table.name in r.arrays]
            bulk.insert_arrays(connection, table, arrays)
        else:
            names = table.columns.keys()[1:]
            values: Any = itemgetter(*names) if names[1:] else lambda row, n=names[0]: [row[n]]
            rows = [(key, *values(row)) for key, r in keyed for row in r.rows.get(table.name, ())]
            bulk.insert(connection, table, rows)
    return [key for key, _ in keyed]


def _overwrite(connection: sa.Connection, key: int, record: Record) -> None:
    """Replace the row of a run in progress. Its points stay unless the record has the results."""
    row = {k: v for k, v in record.run.items() if k not in ("run_key", "void", "started_at")}
    connection.execute(run.update().filter_by(run_key=key).values(row))
    for table in run_param, run_link:
        connection.execute(table.delete().filter_by(run_key=key))
    if record.finished or run_metric.name in record.rows:
        connection.execute(run_metric.delete().filter_by(run_key=key))


def _tables_of(kinds: Iterable[str]) -> list[sa.Table]:
    own = (table for name in dict.fromkeys(kinds) for table in kind_of(name).tables)
    return list(dict.fromkeys([*SHARED_PARTS, *own]))  # two kinds may share a table


def save_inputs(
    connection: sa.Connection, records: Iterable[Record], fetch: Callable[[InputStore, str], Any]
) -> None:
    """Store the inputs that these runs name. `fetch` is asked only for those that are missing."""
    seen: set[str] = set()
    for record in records:
        store = kind_of(record.run["kind"]).inputs
        for input_id in store.ids(record):
            if input_id not in seen and not store.has(connection, input_id):
                store.save(connection, fetch(store, input_id))
            seen.add(input_id)


def insert_missing(connection: sa.Connection, table: sa.Table, row: Row) -> bool:
    """Insert a row whose id is a hash of its content. Returns False if it is there already."""
    (column,) = table.primary_key
    if connection.scalar(sa.select(column).where(column == row[column.name])):
        return False
    connection.execute(table.insert(), row)
    return True


def columns_as_stored(table: sa.Table) -> list[Any]:
    """A table's columns for a SELECT that gives JSON as text, as records hold it."""
    return [
        sa.cast(column, sa.Text).label(column.name) if isinstance(column.type, sa.JSON) else column
        for column in table.columns
    ]


def read_runs(
    connection: sa.Connection, keys: Sequence[int], parts: Collection[Part] = WHOLE
) -> dict[int, Record]:
    """The runs by key, each with its rows in the tables of these parts."""
    found = among(connection, sa.select(*columns_as_stored(run)), run.c.run_key, keys)
    records = {row.run_key: Record(row._asdict(), {}, {}) for row in found}
    for table in _tables_of(row.kind for row in found):
        if table.info["part"] not in parts:
            continue
        names = table.columns.keys()[1:]
        query = sa.select(*columns_as_stored(table)).order_by(*table.primary_key)
        for key, rows in groupby(among(connection, query, table.c.run_key, keys), itemgetter(0)):
            if table.info["as_array"]:
                records[key].arrays[table.name] = np.array([row[1:] for row in rows], dtype=float)
            else:
                records[key].rows[table.name] = [
                    dict(zip(names, row[1:], strict=True)) for row in rows
                ]
    return {key: records[key] for key in keys}


def find_record(connection: sa.Connection, prefix: str, parts: Collection[Part] = WHOLE) -> Record:
    """The run that `prefix` names, with its rows in the tables of these parts."""
    key, _ = find_run(connection, prefix)
    return read_runs(connection, [key], parts)[key]


def find_run(connection: sa.Connection, prefix: str) -> tuple[int, str]:
    """Find a run's key and id by the start of its id, of an alias's id or of its id in MLflow."""
    start = str(prefix).strip().lower()
    found: set[Any] = set()
    if start and not start.strip("0123456789abcdef"):
        runs = sa.select(run.c.run_key, run.c.run_id).limit(4)
        shown = runs.where(~run.c.alias)
        for query, ids in (shown, run.c.run_id), (runs.join(run_alias), run_alias.c.alias_id):
            found.update(connection.execute(query.where(ids >= start, ids < f"{start}g")))
        if not found:
            mirrored = mirrored_run.c.mlflow_run_id.startswith(start)
            found.update(connection.execute(shown.join(mirrored_run).where(mirrored).distinct()))
    if not found:
        raise InputError(f"no run has an id that starts with {prefix!r}. `tracker runs` lists them")
    if len(found) > 1:
        some = ", ".join(sorted(row.run_id[: len(start) + 6] for row in found))
        raise InputError(f"{prefix!r} starts several run ids ({some}). Give more of it")
    key, run_id = found.pop()
    return key, run_id


def identities_of(connection: sa.Connection, keys: Iterable[int]) -> set[str]:
    return {own for (own,) in among(connection, sa.select(run.c.identity), run.c.run_key, keys)}


def files_of(connection: sa.Connection, key: int) -> dict[str, bytes]:
    """The content of each file that is attached to a run, by its name."""
    query = sa.select(*run_file.c["name", "content"]).filter_by(run_key=key)
    return {check_file_name(name): content for name, content in connection.execute(query)}
