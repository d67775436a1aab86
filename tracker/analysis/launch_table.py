"""The table of a launch: a row for each run, with what it found."""

from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from tracker.analysis.one_run import failure, outdated, summarize
from tracker.core.headlines import Headlines
from tracker.core.rows import Row
from tracker.store import annotations, bulk, runs
from tracker.store.database import Database
from tracker.store.schema import run

_HEAD = ("run_id", "name", "kind", "status", "error", "audit_ok")


def columns(headlines: Headlines) -> list[str]:
    """The names of the columns that `launched_rows` gives."""
    return [*_HEAD, *headlines.columns, "finding"]


def launched_rows(db: Database, headlines: Headlines, keys: Sequence[int]) -> Iterator[Row]:
    """Yield a row for each run in the order of `keys`, and count it in the headlines.

    The runs are read in batches, so there may be any number of them.
    """
    query, own = sa.select(run.c.run_key, *run.c[_HEAD]), [*headlines.columns, "finding"]
    for batch in bulk.batches(keys, 5000):
        with db.reading() as connection:
            heads = {row[0]: row[1:] for row in runs.among(connection, query, run.c.run_key, batch)}
            results = _results(connection, headlines, batch)
        for key in batch:
            head = dict(zip(_HEAD, heads[key], strict=True))
            result = results.get(key) or {"finding": failure(head["error"])}
            yield headlines.add(head | {name: result.get(name) for name in own})


def _results(connection: sa.Connection, headlines: Headlines, keys: list[int]) -> dict[int, Row]:
    if (found := headlines.read(connection, keys)) is None:
        records = runs.read_runs(connection, keys, ["summary"])
        summaries = {key: summarize(connection, record) for key, record in records.items()}
        return {key: each.metrics | {"finding": each.finding} for key, each in summaries.items()}
    for key in annotations.outdated(connection, keys).keys() & found.keys():
        found[key]["finding"] = outdated(found[key]["finding"])
    return found
