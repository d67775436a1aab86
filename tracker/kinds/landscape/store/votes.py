"""People's votes as rows, kept once each under the hash of their content."""

from collections.abc import Iterator
from itertools import chain, repeat
from typing import Any

import numpy as np
import sqlalchemy as sa

from tracker.core.rows import Row
from tracker.core.text import count, stored_json, to_json
from tracker.engine.numerics import Floats
from tracker.engine.votes.params import Votes
from tracker.kinds.landscape.store.group_schema import dataset
from tracker.kinds.landscape.store.vote_schema import (
    vote,
    vote_group,
    vote_item,
    vote_rater,
    vote_set,
)
from tracker.kinds.landscape.store.vote_table import LeftOut, VoteTable
from tracker.store import bulk

_ROWS_AT_A_TIME = 50_000


def is_votes(connection: sa.Connection, dataset_id: str) -> bool:
    """Whether a stored input is a set of votes, and not a table of scores."""
    return bool(connection.scalar(sa.select(vote_set.c.set_key).filter_by(dataset_id=dataset_id)))


def save_votes(connection: sa.Connection, table: VoteTable) -> None:
    """Store a set of votes in batches. The caller must hold the write lock."""
    votes, own = table.recorded, {"dataset_id": table.digest}
    labels = table.origin | {"left_out": table.left_out, "n_repeated": table.n_repeated}
    head = {"file_name": labels["file_name"], "n_rows": votes.value.size, "origin": to_json(labels)}
    connection.execute(dataset.insert(), own | head)
    key = (connection.scalar(sa.select(sa.func.max(vote_set.c.set_key))) or 0) + 1
    form = {"is_pairs": votes.other is not None, "higher_is_better": table.higher_is_better}
    connection.execute(vote_set.insert(), own | form | {"set_key": key})

    bulk.insert(connection, vote_group, [(key, *x) for x in enumerate(table.group_names, 1)])
    prompts = (table.prompts[n] for n in votes.prompt.tolist()) if table.prompts else repeat(None)
    items = zip(table.item_ids, prompts, table.item_texts or repeat(None), strict=False)
    for batch in bulk.batches(enumerate(items), _ROWS_AT_A_TIME // 10):
        bulk.insert(connection, vote_item, [(key, n, *texts) for n, texts in batch])
    _insert(connection, vote_rater, key, np.arange(votes.group.size), votes.group + 1)
    other = votes.item if votes.other is None else votes.other
    _insert(connection, vote, key, votes.rater, votes.item, other, votes.value)


def _insert(connection: sa.Connection, table: sa.Table, key: int, *columns: Any) -> None:
    for first in range(0, len(columns[0]), _ROWS_AT_A_TIME):
        rows = np.column_stack([each[first : first + _ROWS_AT_A_TIME] for each in columns])
        bulk.insert_arrays(connection, table, [(key, rows)])


def load_votes(connection: sa.Connection, dataset_id: str) -> VoteTable:
    """Read a set of votes back. Their primary key has the order in which they were studied."""
    head = connection.execute(vote_set.select().filter_by(dataset_id=dataset_id)).one()

    def rows(table: sa.Table) -> sa.Result[Any]:
        query = sa.select(*list(table.columns)[1:]).filter_by(set_key=head.set_key)
        return connection.execute(query.order_by(*table.primary_key))

    def numbers(table: sa.Table) -> Floats:
        parts = map(chain.from_iterable, rows(table).partitions(_ROWS_AT_A_TIME))
        flat = np.concatenate([np.fromiter(part, float) for part in parts])
        return flat.reshape(-1, len(table.columns) - 1).T

    *places, value = numbers(vote)
    rater, item, other = (column.astype(np.int64) for column in places)
    _, ids, prompts, texts = zip(*rows(vote_item), strict=True)
    number = {prompt: n for n, prompt in enumerate(dict.fromkeys(prompts))}
    prompt = np.array([number[each] for each in prompts], np.int64)
    group = numbers(vote_rater)[1].astype(np.int64) - 1
    origin = origin_of(connection, dataset_id)
    return VoteTable(
        Votes(rater, item, value.copy(), group, prompt, other if head.is_pairs else None),
        head.higher_is_better,
        [row.group_name for row in rows(vote_group)],
        list(ids),
        [] if texts[0] is None else list(texts),
        [] if prompts[0] is None else list(number),
        [LeftOut(*each) for each in origin.pop("left_out")],
        origin.pop("n_repeated"),
        origin,
    )


def origin_of(connection: sa.Connection, dataset_id: str) -> Row:
    """The labels of a stored set of votes, which say how it was first read."""
    query = sa.select(dataset.c.origin).filter_by(dataset_id=dataset_id)
    return stored_json(connection.execute(query).scalar_one())


def votes_held(connection: sa.Connection) -> Iterator[str]:
    """Say what the database holds of raters, for those who share it."""
    query = sa.select(vote_set.c.set_key, dataset.c.n_rows).join(dataset).order_by("set_key")
    for key, n_votes in (sets := connection.execute(query).all()):
        groups = sa.select(sa.func.count()).select_from(vote_rater).filter_by(set_key=key)
        sizes = connection.scalars(groups.group_by(vote_rater.c.position)).all()
        yield (
            f"The database holds {count(n_votes, 'vote')} by {count(sum(sizes), 'rater')}, one by "
            f"one, with each rater's group (the smallest has {min(sizes):,}) and the items' texts."
        )
    if sets:
        yield (
            "Raters are numbered: their ids and the files' other columns are not there. A rater "
            "can still be recognised by their votes, so check that you may share these."
        )
