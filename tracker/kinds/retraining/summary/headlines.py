"""What a launch says of its retraining runs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from tracker.core.headlines import Headlines
from tracker.core.rows import Row
from tracker.kinds.landscape.store.group_schema import group_result
from tracker.kinds.retraining.learners.base import learner_type
from tracker.kinds.retraining.store.schema import retraining_round, retraining_run
from tracker.kinds.retraining.summary.findings import gist, headline
from tracker.store import runs
from tracker.store.schema import verdict


class RetrainingHeadlines(Headlines):
    """Also says whether the launch has enough seeds to estimate a chance."""

    columns = (
        *("model_type", "seed", "rounds", "outcome", "uptake", "uptake_noise", "horizon"),
        *("replicate_id", "masses_final", "lost_groups", "unsampled_groups"),
        *("failed_clauses", "undecided_clauses"),
    )

    def __init__(self) -> None:
        super().__init__()
        self._seeds: Counter[str] = Counter()

    def read(self, connection: sa.Connection, keys: Sequence[int]) -> dict[int, Row]:
        def by_run(table: sa.Table, *where: sa.ColumnElement[bool]) -> dict[int, list[Row]]:
            query = table.select().where(*where).order_by(*table.primary_key)
            found = defaultdict(list)
            for row in runs.among(connection, query, table.c.run_key, keys):
                found[row.run_key].append(row._asdict())
            return found

        groups, not_passed = by_run(group_result), by_run(verdict, ~verdict.c.ok)
        sizes = {key: row.n_samples for key, row in last_rounds(connection, keys).items()}
        return {
            key: headline(run, groups[key], not_passed[key], sizes.get(key))
            for key, (run,) in by_run(retraining_run).items()
        }

    def terminal_columns(self, rows: Sequence[Row]) -> Sequence[str]:
        return "masses_final", "uptake"

    def gist(self, row: Row) -> str:
        return row["finding"] if row["error"] else gist(row)

    def add(self, row: Row) -> Row:
        if row["outcome"] and not learner_type(row["model_type"]).is_recorded:
            self._seeds[row["replicate_id"]] += 1
        return super().add(row)

    def sentences(self) -> Iterator[str]:
        yield from super().sentences()
        if max(self._seeds.values(), default=0) == 1:
            yield (
                "Each setting has a single seed, which is an anecdote. With seed = [0, 1, 2] and "
                "more, `tracker compare survival` gives each group's chance of being kept."
            )


def last_rounds(connection: sa.Connection, keys: Sequence[int]) -> dict[int, Any]:
    """The numbers of samples, and of distinct ones, in each run's last round."""
    own, head = retraining_round.c, retraining_run.c
    query = sa.select(own.run_key, own.n_samples, own.n_distinct).join(
        retraining_run, (head.run_key == own.run_key) & (head.rounds == own.t)
    )
    return {row.run_key: row for row in runs.among(connection, query, head.run_key, keys)}
