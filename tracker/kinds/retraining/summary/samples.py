"""Choosing some of a retraining run's texts, with their scores, for the report and for MLflow."""

from collections.abc import Collection, Sequence

import sqlalchemy as sa

from tracker.core.rows import Row
from tracker.kinds.landscape.summary.wording import excerpt
from tracker.kinds.retraining.store.schema import (
    retraining_round,
    retraining_sample,
    sample_reward,
)
from tracker.models.conversations import messages_of

_MOST_ROWS, _MOST_ROUNDS = 2000, 100  # of the table in MLflow
_QUOTED = 3  # of a round, in a run's description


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
    earlier = spread(connection, key, 0, most)
    later = spread(connection, key, last, most) if earlier else []
    for first, other in zip(earlier, later, strict=False):
        if other["prompt"] != first["prompt"]:
            unused = own.sample.not_in([each["sample"] for _, each in pairs])
            query = sa.select(sa.func.min(own.sample)).where(unused)
            same = connection.scalar(query.filter_by(run_key=key, t=last, prompt=first["prompt"]))
            other = other if same is None else _scored(connection, key, last, [same])[0]
        pairs.append((first, other))
    return pairs


def by_round(connection: sa.Connection, key: int, last: int, names: Sequence[str]) -> list[Row]:
    """A table of a run's texts by round, with each group's reward. A large run's is thinned."""
    n_rounds = min(last + 1, _MOST_ROUNDS)
    rounds = [n * last // max(n_rounds - 1, 1) for n in range(n_rounds)]
    return [
        {"round": t, "text": each["text"]}
        | {f"reward: {name}": x for name, x in zip(names, each["rewards"], strict=True)}
        | {"times picked": each["times_picked"] if t < last else None, "cut off": each["cut_off"]}
        | {"prompt": each["prompt"] and prompt_in_words(each["prompt"]), "sample": each["sample"]}
        for t in rounds
        for each in spread(connection, key, t, _MOST_ROWS // n_rounds)
    ]


def passages(
    connection: sa.Connection, key: int, last: int, names: Sequence[str]
) -> dict[str, list[str]]:
    """For a run's description, a few texts of its first and last rounds. Empty without texts."""
    if not (pairs := side_by_side(connection, key, last, _QUOTED)):
        return {}

    def quoted(sample: Row) -> str:
        prompt = sample["prompt"] and f'After "{excerpt(prompt_in_words(sample["prompt"]), 80)}": '
        return f'{prompt or ""}"{excerpt(sample["text"])}" (rewards: {scores(sample, names)})'

    found = {
        f"Some texts of round {own[0]['t']:,}": [*map(quoted, own)]
        for own in zip(*pairs, strict=True)
    }
    more = (
        f"The artifact samples.json is a table of the texts by round, with their rewards. A large "
        f"run's has an evenly spaced selection of up to {_MOST_ROWS:,} texts."
    )
    return found | {"More texts": [more]}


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
