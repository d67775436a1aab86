"""Deciding which of several runs of one identity counts.

Several people may compute the same run. Every duplicate is kept, and those that are not void are
grouped by their numbers. Each group shows one run, its primary. The others are that run's aliases,
and it inherits their tags, notes and experiments. The group with the oldest run counts, and every
other group is a conflict.

This depends only on the set of runs, so histories with the same runs agree, in whatever order they
were merged. The one local choice is a group's primary. It stays the same as before, so that a merge
never changes the id of a result.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from tracker.core.catalog import kind_of
from tracker.core.jobs import Record
from tracker.store import bulk, experiments, runs
from tracker.store.schema import ASIDE, annotation, membership, run, run_alias


class RunState(NamedTuple):
    """A finished run and its state. The key is negative while a run is not yet stored here."""

    run_key: int
    run_id: str
    identity: str
    created_at: datetime
    void: bool
    conflict: bool
    alias: bool


class Change(NamedTuple):
    """A run's state before and after it was classified.

    `other` is the id of an alias's primary, or of the run that a conflict differs from.
    """

    before: RunState
    now: RunState
    other: str | None = None
    difference: str | None = None


def reconcile(connection: sa.Connection, identities: Collection[str]) -> list[Change]:
    """Classify the runs of these identities again, as after a void, and store their states."""
    states = [RunState(*row) for row in runs.of_identities(connection, identities)]
    changes = classify(states, lambda keys: runs.read_runs(connection, keys))
    apply(connection, changes)
    inherit_from_aliases(connection, identities)
    return [change for change in changes if change.before != change.now]


def classify(
    states: Sequence[RunState], read: Callable[[Sequence[int]], dict[int, Record]]
) -> list[Change]:
    """Decide which runs count, and which are aliases or conflicts, without writing anything.

    A run that is alone in its identity and needs no change is left out. `read` fetches records by
    their keys.
    """
    by_identity: dict[str, list[RunState]] = {}
    for state in sorted(states, key=lambda state: (state.created_at, state.run_id)):
        by_identity.setdefault(state.identity, []).append(state)
    duplicated = [
        found for found in by_identity.values() if found[1:] or found[0].conflict or found[0].alias
    ]
    changes = []
    for batch in bulk.batches(duplicated, 100):
        unvoided = [[state for state in found if not state.void] for found in batch]
        records = read([state.run_key for each in unvoided if each[1:] for state in each])
        changes += [change for each in unvoided for change in _classify_duplicates(each, records)]
        voids = (state for found in batch for state in found if state.void)
        changes += [Change(void, void._replace(conflict=False, alias=False)) for void in voids]
    return changes


def _classify_duplicates(
    oldest_first: Sequence[RunState], records: dict[int, Record]
) -> Iterator[Change]:
    def difference(state: RunState, group: list[RunState]) -> str | None:
        record = records[state.run_key]
        return kind_of(record.run["kind"]).checker.disagreement(record, records[group[0].run_key])

    groups: list[list[RunState]] = []
    for state in oldest_first:
        if equal := next((group for group in groups if not difference(state, group)), None):
            equal.append(state)
        else:
            groups.append([state])
    shown = [min(group, key=lambda p: (p.alias, p.run_key < 0)) for group in groups]
    for n, (group, primary) in enumerate(zip(groups, shown, strict=True)):
        disagreement = (shown[0].run_id, difference(group[0], groups[0])) if n else ()
        yield Change(primary, primary._replace(conflict=n > 0, alias=False), *disagreement)
        for state in group:
            if state is not primary:
                yield Change(state, state._replace(conflict=False, alias=True), primary.run_id)


def apply(connection: sa.Connection, changes: Sequence[Change]) -> None:
    """Store the states. The runs that count come last, since an identity can have only one."""
    flags = sorted({change.now[-2:] for change in changes}, reverse=True)
    for conflict, alias in flags:
        chosen = (c.now.run_id for c in changes if c.now[-2:] == (conflict, alias))
        for ids in bulk.batches(chosen):
            update = run.update().where(run.c.run_id.in_(ids))
            connection.execute(update.values(conflict=conflict, alias=alias))
            connection.execute(run_alias.delete().where(run_alias.c.alias_id.in_(ids)))
    alias_of = {change.now.run_id: change.other for change in changes if change.now.alias}
    query = sa.select(run.c.run_id, run.c.run_key)
    keys = dict(runs.among(connection, query, run.c.run_id, set(alias_of.values())))
    bulk.insert(
        connection, run_alias, [(alias, keys[primary]) for alias, primary in alias_of.items()]
    )


def clear_inherited(connection: sa.Connection, keys: Collection[int]) -> None:
    """Remove the annotations and memberships that these runs inherited from their aliases."""
    for batch in bulk.batches(keys):
        for table in annotation, membership:
            connection.execute(table.delete().where(table.c.inherited, table.c.run_key.in_(batch)))


def inherit_from_aliases(connection: sa.Connection, identities: Collection[str]) -> None:
    """Give each primary of these identities the annotations and experiments of its aliases."""
    aside = sa.select(run.c.identity).where(ASIDE).distinct()
    shared = {found for (found,) in runs.among(connection, aside, run.c.identity, identities)}
    rows = runs.of_identities(connection, shared)
    clear_inherited(connection, [row.run_key for row in rows])
    hidden = {row.run_id: row.run_key for row in rows if row.alias}
    links = runs.among(connection, sa.select(run_alias), run_alias.c.alias_id, hidden)
    primary_of = {hidden[alias_id]: key for alias_id, key in links}
    for table in annotation, membership:
        found = runs.among(
            connection, sa.select(table), table.c.run_key, {*primary_of, *primary_of.values()}
        )
        own = {row[:2] for row in found}  # both tables are keyed by something and then the run
        copies = {
            (row[0], primary_of[row.run_key]): row._asdict()
            | {"run_key": primary_of[row.run_key], "inherited": True}
            for row in found
            if row.run_key in primary_of
        }
        if new := [row for key, row in copies.items() if key not in own]:
            connection.execute(table.insert(), new)
    experiments.decide_together(connection, [row.run_key for row in rows], primary_of)
    # An id that an older release kept without its run follows the run that it pointed to.
    for bare, key in runs.among(connection, sa.select(run_alias), run_alias.c.run_key, primary_of):
        connection.execute(
            run_alias.update().filter_by(alias_id=bare), {"run_key": primary_of[key]}
        )
