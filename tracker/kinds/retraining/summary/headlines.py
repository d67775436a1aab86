"""What a launch says of its retraining runs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from tracker.core.headlines import Headlines
from tracker.core.rows import Row
from tracker.core.text import count, sentence
from tracker.kinds.landscape.store.group_schema import group_result
from tracker.kinds.retraining.learners.base import learner_type
from tracker.kinds.retraining.store.schema import (
    forecast_band,
    retraining_round,
    retraining_run,
    retraining_trace,
    training_step,
)
from tracker.kinds.retraining.summary import bands, training
from tracker.kinds.retraining.summary.findings import gist, headline, is_clear_loss
from tracker.store import runs
from tracker.store.schema import verdict

_MOST_FORECASTS = 6


class RetrainingHeadlines(Headlines):
    """Also says whether the launch has enough seeds to estimate a chance."""

    columns = (
        *("model_type", "seed", "rounds", "outcome", "uptake", "uptake_noise", "horizon"),
        *("replicate_id", "masses_final", "lost_groups", "unsampled_groups", "worse_off_groups"),
        *("failed_clauses", "undecided_clauses", "forecast", "gains"),
    )

    def __init__(self) -> None:
        super().__init__()
        self._seeds: Counter[str] = Counter()
        self._forecasts: dict[str, Row] = {}  # by setting, its first run that looks ahead

    def read(self, connection: sa.Connection, keys: Sequence[int]) -> dict[int, Row]:
        def by_run(table: sa.Table, *where: sa.ColumnElement[bool]) -> dict[int, list[Row]]:
            query = table.select().where(*where).order_by(*table.primary_key)
            found = defaultdict(list)
            for row in runs.among(connection, query, table.c.run_key, keys):
                found[row.run_key].append(row._asdict())
            return found

        groups, not_passed = by_run(group_result), by_run(verdict, ~verdict.c.ok)
        sizes = {key: row.n_samples for key, row in last_rounds(connection, keys).items()}
        outlooks, starts = (
            _outlooks(connection, keys),
            by_run(training_step, training_step.c.t == 0),
        )
        losers = worse_off(connection, keys)
        trainings = runs.read_runs(connection, list(starts), ["summary"])
        return {
            key: run | training.headline(trainings[key])
            if key in trainings
            else headline(
                run, groups[key], not_passed[key], sizes.get(key), outlooks[key], losers[key]
            )
            for key, (run,) in by_run(retraining_run).items()
        }

    def terminal_columns(self, rows: Sequence[Row]) -> Sequence[str]:
        if any(row["gains"] for row in rows):
            return ["gains"]
        return ("masses_final", "uptake") if any(row["rounds"] for row in rows) else ()

    def gist(self, row: Row) -> str:
        if row["error"]:
            return row["finding"]
        return training.gist(row) if row["gains"] else gist(row)

    def add(self, row: Row) -> Row:
        if row["gains"]:
            self.comparison = "gains"
        if row["forecast"]:
            self._forecasts.setdefault(row["replicate_id"], row)
            self.comparison = "forecast"
        if row["outcome"] and row["rounds"] and not learner_type(row["model_type"]).is_recorded:
            self._seeds[row["replicate_id"]] += 1
        return super().add(row)

    def sentences(self) -> Iterator[str]:
        yield from super().sentences()
        told = [self.example[words] for words, n in self.counts.items() if n == 1]
        ahead = [row for row in self._forecasts.values() if row["rounds"] or row not in told]
        for row in ahead[:_MOST_FORECASTS]:
            which = f"{row['run_id'][:8]}, {self.short(row['name'])}"
            failed = "; this run failed its audit" * bool(row["failed_clauses"])
            yield sentence(f"{row['forecast']} ({which}{failed})")
        if rest := len(ahead[_MOST_FORECASTS:]):
            yield f"`tracker compare forecast --table bands` has {count(rest, 'more setting')}."
        if any(
            not row["rounds"]
            for row in self._forecasts.values()
            if not learner_type(row["model_type"]).is_table
        ):
            yield (
                "With no training, the bands rest on a general prior of how fast models learn. "
                "Launch again with rounds = 2 to estimate that for this model."
            )
        if max(self._seeds.values(), default=0) == 1:
            yield (
                "Each setting has a single seed, which is an anecdote. With seed = [0, 1, 2] and "
                "more, `tracker compare survival` gives each group's chance of being kept."
            )


def _outlooks(connection: sa.Connection, keys: Sequence[int]) -> dict[int, list[Row]]:
    """By run, each group's row for the last round of the latest forecast."""
    own, other, group = forecast_band.c, forecast_band.alias().c, group_result.c
    last = sa.select(sa.func.max(other.t)).where(other.run_key == own.run_key, other.made_at == 0)
    query = (
        sa.select(forecast_band, group.group_name)
        .join(group_result, (group.run_key == own.run_key) & (group.position == own.position))
        .where(own.t == last.scalar_subquery())
        .order_by(own.position)
    )
    found = defaultdict(list)
    for row in runs.among(connection, query, own.run_key, keys):
        found[row.run_key].append(row._asdict())
    return defaultdict(list, {key: bands.outlook(rows) for key, rows in found.items()})


def worse_off(connection: sa.Connection, keys: Sequence[int]) -> dict[int, list[str]]:
    """By run, the groups whose mean reward has clearly fallen by its last round."""
    head, group, trace = retraining_run.c, group_result.c, retraining_trace.c
    first, last = retraining_round.alias().c, retraining_round.alias().c
    query = (
        sa.select(head.run_key, group.group_name, group.gain_final, group.sd_start)
        .add_columns(trace.var_reward, first.n_samples, last.n_samples)
        .where(group.run_key == head.run_key, group.gain_final < 0)
        .where(trace.run_key == head.run_key, trace.t == head.rounds)
        .where(trace.position == group.position)
        .where(first.run_key == head.run_key, first.t == 0)
        .where(last.run_key == head.run_key, last.t == head.rounds)
        .order_by(group.position)
    )
    found = defaultdict(list)
    for key, name, *measured in runs.among(connection, query, head.run_key, keys):
        if is_clear_loss(*measured):
            found[key].append(name)
    return found


def last_rounds(connection: sa.Connection, keys: Sequence[int]) -> dict[int, Any]:
    """The numbers of samples, and of distinct ones, in each run's last round."""
    own, head = retraining_round.c, retraining_run.c
    query = sa.select(own.run_key, own.n_samples, own.n_distinct).join(
        retraining_run, (head.run_key == own.run_key) & (head.rounds == own.t)
    )
    return {row.run_key: row for row in runs.among(connection, query, head.run_key, keys)}
