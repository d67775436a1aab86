"""Choosing some of a retraining run's texts, with their scores, for the report and for MLflow."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from tracker.core.jobs import Record
from tracker.core.rows import Row
from tracker.core.summary import Summary
from tracker.kinds.landscape.summary.wording import excerpt
from tracker.kinds.retraining.store.schema import (
    retraining_round,
    retraining_sample,
    sample_reward,
)
from tracker.models.conversations import messages_of

_MOST_ROWS, _MOST_ROUNDS = 2000, 100  # of the table in MLflow
_QUOTED = 3  # of a round, in a run's description


class Samples:
    """The texts of one finished run. The rounds of a user's own training go by their steps."""

    def __init__(self, record: Record) -> None:
        self._key, self.last = record.run["run_key"], record.rows["retraining_run"][0]["rounds"]
        self._names = [group["group_name"] for group in record.rows["group_result"]]
        self._steps = {row["t"]: row["step"] for row in record.rows.get("training_step", ())}
        self._unit = "step" if self._steps else "round"

    def when(self, t: int) -> str:
        return f"{self._unit} {self._steps.get(t, t):,}"

    def scores(self, sample: Row) -> str:
        """A text's rewards in words, as in "short -1, long -9"."""
        pairs = zip(self._names, sample["rewards"], strict=True)
        return ", ".join(f"{name} {'none' if x is None else f'{x:z.3g}'}" for name, x in pairs)

    def side_by_side(self, connection: sa.Connection, most: int) -> list[tuple[Row, Row]]:
        """Pair texts of the first round with texts of the last, on the same prompt if it has it."""
        own, pairs = retraining_sample.c, list[tuple[Row, Row]]()
        earlier = self._spread(connection, 0, most)
        later = self._spread(connection, self.last, most) if earlier else []
        for first, other in zip(earlier, later, strict=False):
            used = [each["sample"] for _, each in pairs]
            if other["prompt"] != first["prompt"] or other["sample"] in used:
                query = sa.select(sa.func.min(own.sample)).where(own.sample.not_in(used))
                query = query.filter_by(run_key=self._key, t=self.last, prompt=first["prompt"])
                if (same := connection.scalar(query)) is not None:
                    (other,) = self._scored(connection, self.last, [same])
            pairs.append((first, other))
        return pairs

    def by_round(self, connection: sa.Connection) -> list[Row]:
        """A table of the texts by round, with each group's reward. A large run's is thinned."""
        n_rounds = min(self.last + 1, _MOST_ROUNDS)
        return [
            {self._unit: self._steps.get(t, t), "text": each["text"]}
            | {f"reward: {name}": x for name, x in zip(self._names, each["rewards"], strict=True)}
            | {"prompt": each["prompt"] and prompt_in_words(each["prompt"])}
            | {"times picked": each["times_picked"] if t < self.last else None}
            | {"cut off": each["cut_off"], "sample": each["sample"]}
            for t in (n * self.last // max(n_rounds - 1, 1) for n in range(n_rounds))
            for each in self._spread(connection, t, _MOST_ROWS // n_rounds)
        ]

    def add_to(self, summary: Summary, connection: sa.Connection) -> Summary:
        """Give a summary a few texts of the first and last rounds, and the table of them all."""
        if not (pairs := self.side_by_side(connection, _QUOTED)):
            return summary
        passages = {
            f"Some texts of {self.when(own[0]['t'])}": [*map(self._quoted, own)]
            for own in zip(*pairs, strict=True)
        }
        passages["More texts"] = [
            f"The artifact samples.json is a table of the texts by {self._unit}, with their "
            f"rewards. A large run's has an evenly spaced selection of up to {_MOST_ROWS:,} texts."
        ]
        summary.passages = passages | summary.passages
        summary.tables["samples"] = self.by_round
        return summary

    def _quoted(self, sample: Row) -> str:
        prompt = sample["prompt"] and f'After "{excerpt(prompt_in_words(sample["prompt"]), 80)}": '
        return f'{prompt or ""}"{excerpt(sample["text"])}" (rewards: {self.scores(sample)})'

    def _spread(self, connection: sa.Connection, t: int, most: int) -> list[Row]:
        """Up to `most` texts of a round, evenly spaced, so that their content plays no part."""
        query = sa.select(retraining_round.c.n_samples).filter_by(run_key=self._key, t=t)
        n = min(size := connection.scalar(query) or 0, most)
        return self._scored(connection, t, [k * size // n for k in range(n)])

    def _scored(self, connection: sa.Connection, t: int, samples: Collection[int]) -> list[Row]:
        """Some rows of `retraining_sample`, each with its `rewards` in the groups' order."""

        def chosen(table: sa.Table) -> sa.Select[Any]:
            query = table.select().filter_by(run_key=self._key, t=t)
            return query.where(table.c.sample.in_(samples))

        rows = connection.execute(chosen(retraining_sample).order_by(retraining_sample.c.sample))
        found = {row.sample: row._asdict() | {"rewards": [None] * len(self._names)} for row in rows}
        for row in connection.execute(chosen(sample_reward)) if found else ():
            found[row.sample]["rewards"][row.position - 1] = row.reward
        return list(found.values())


def prompt_in_words(prompt: str) -> str:
    """A stored prompt for people to read. A conversation gets a line for each message."""
    if (messages := messages_of(prompt)) is None:
        return prompt
    return "\n".join(f"{each['role']}: {each['content']}" for each in messages)
