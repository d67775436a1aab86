"""Choosing some of a retraining run's texts, with their scores, for the report and for MLflow."""

from collections.abc import Collection, Sequence

import sqlalchemy as sa

from tracker.core.rows import Row
from tracker.kinds.retraining.store.schema import (
    retraining_round,
    retraining_sample,
    sample_reward,
)
from tracker.models.conversations import messages_of


def spread(connection: sa.Connection, key: int, t: int, most: int) -> list[Row]:
    """Up to `most` texts of a round, evenly spaced, so that their content plays no part."""
    size = connection.scalar(sa.select(retraining_round.c.n_samples).filter_by(run_key=key, t=t))
    n = min(size or 0, most)
    return _scored(connection, key, t, [k * (size or 0) // n for k in range(n)])


def side_by_side(
    connection: sa.Connection, key: int, last: int, most: int
) -> list[tuple[Row, Row]]:
    """Pair texts of round 0 with texts of round `last`, on the same prompt where there is one."""
    own, pairs = retraining_sample.c, list[tuple[Row, Row]]()
    later = spread(connection, key, last, most)
    for first, other in zip(spread(connection, key, 0, most), later, strict=False):
        if other["prompt"] != first["prompt"]:
            unused = own.sample.not_in([each["sample"] for _, each in pairs])
            query = sa.select(sa.func.min(own.sample)).where(unused)
            same = connection.scalar(query.filter_by(run_key=key, t=last, prompt=first["prompt"]))
            other = other if same is None else _scored(connection, key, last, [same])[0]
        pairs.append((first, other))
    return pairs


def _scored(connection: sa.Connection, key: int, t: int, samples: Collection[int]) -> list[Row]:
    """Some rows of `retraining_sample`, each with its `rewards` in the groups' order."""

    def chosen(table: sa.Table) -> sa.Select:
        query = table.select().filter_by(run_key=key, t=t).where(table.c.sample.in_(samples))
        return query.order_by(*table.primary_key)

    rows = connection.execute(chosen(retraining_sample))
    found = {row.sample: row._asdict() | {"rewards": []} for row in rows}
    for row in connection.execute(chosen(sample_reward)) if found else ():
        found[row.sample]["rewards"].append(row.reward)
    return list(found.values())


def scores(sample: Row, names: Sequence[str]) -> str:
    """A text's rewards in words, as in "short -1, long -9"."""
    pairs = zip(names, sample["rewards"], strict=True)
    return ", ".join(f"{name} {'none' if x is None else f'{x:z.3g}'}" for name, x in pairs)


def prompt_in_words(prompt: str) -> str:
    """A stored prompt for people to read. A conversation gets a line for each message."""
    if (messages := messages_of(prompt)) is None:
        return prompt
    return "\n".join(f"{each['role']}: {each['content']}" for each in messages)
