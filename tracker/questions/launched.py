"""A row for each run of a launch, with what it found."""

from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from tracker.core.kind import Kind
from tracker.core.rows import Row
from tracker.questions.one_run import failure, outdated
from tracker.store import annotations, bulk, runs
from tracker.store.database import Database
from tracker.store.schema import run

_HEAD = ("run_id", "name", "kind", "status", "error", "audit_ok")


def columns(kind: Kind) -> list[str]:
    """The names of the columns that `launched_rows` gives for this kind."""
    return [*_HEAD, *kind.launch_columns, "finding"]


def launched_rows(db: Database, kind: Kind, keys: Sequence[int]) -> Iterator[Row]:
    """Yield a row for each run, in the order of `keys`.

    The runs are read in batches, so there may be any number of them.
    """
    query, own = sa.select(run.c.run_key, *run.c[_HEAD]), [*kind.launch_columns, "finding"]
    for batch in bulk.batches(keys, 5000):
        with db.reading() as connection:
            heads = {row[0]: row[1:] for row in runs.among(connection, query, run.c.run_key, batch)}
            outcomes = kind.outcomes(connection, batch)
            if outcomes is None:
                outcomes = _from_summaries(connection, kind, batch)
            for key in annotations.outdated(connection, batch).keys() & outcomes.keys():
                outcomes[key]["finding"] = outdated(outcomes[key]["finding"])
        for key in batch:
            head = dict(zip(_HEAD, heads[key], strict=True))
            outcome = outcomes.get(key) or {"finding": failure(head["error"])}
            yield head | {name: outcome.get(name) for name in own}


def _from_summaries(connection: sa.Connection, kind: Kind, keys: Sequence[int]) -> dict[int, Row]:
    records = runs.read_runs(connection, keys, ["summary"]).items()
    summaries = (
        (key, kind.summarize(connection, r)) for key, r in records if r.run["error"] is None
    )
    return {key: each.metrics | {"finding": each.finding} for key, each in summaries}
