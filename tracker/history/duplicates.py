"""Which of the runs of one identity counts, and what the others are.

Several people may compute the same run. All copies are kept whole, and those that are not void are
grouped by their numbers. Each group shows one of its runs; the others are that run's aliases, and
lend it their tags, notes and experiments. The group with the oldest run stands, and every other
group is a conflict.

This depends on the set of runs alone, so histories that hold the same runs agree, in whatever order
they got them. The one local choice is which run of a group is shown. It is the one that was shown
before, so that a merge never changes the id of a result.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from tracker.core.catalog import kind_of
from tracker.core.jobs import Record
from tracker.store import bulk, experiments, runs
from tracker.store.schema import ASIDE, annotation, membership, run, run_alias


class Place(NamedTuple):
    """A finished run and its state. The key is negative while a run is not yet stored here."""

    run_key: int
    run_id: str
    identity: str
    created_at: datetime
    void: bool
    conflict: bool
    alias: bool

    @property
    def stands(self) -> bool:
        return not (self.void or self.conflict or self.alias)


class Change(NamedTuple):
    """A run's state before and after its identity was settled.

    `other` is the id of the run that an alias stands behind, or that a conflict differs from.
    """

    before: Place
    now: Place
    other: str | None = None
    difference: str | None = None


def settle(connection: sa.Connection, identities: Collection[str]) -> list[Change]:
    """Work out the places of these identities' runs again, as after a void, and store them."""
    places = [Place(*row) for row in runs.of_identities(connection, identities)]
    changes = arrange(places, lambda keys: runs.read_runs(connection, keys))
    apply(connection, changes)
    pass_on(connection, identities)
    return [change for change in changes if change.before != change.now]


def arrange(
    places: Sequence[Place], read: Callable[[Sequence[int]], dict[int, Record]]
) -> list[Change]:
    """Decide which runs stand, and which are aliases or conflicts, without writing anything.

    A run that is alone in its identity and needs no change is left out. `read` fetches records by
    their keys.
    """
    by_identity: dict[str, list[Place]] = {}
    for place in sorted(places, key=lambda place: (place.created_at, place.run_id)):
        by_identity.setdefault(place.identity, []).append(place)
    contested = [
        found for found in by_identity.values() if found[1:] or found[0].conflict or found[0].alias
    ]
    changes = []
    for batch in bulk.batches(contested, 100):
        rivals = [[place for place in found if not place.void] for found in batch]
        records = read([place.run_key for each in rivals if each[1:] for place in each])
        changes += [change for each in rivals for change in _among_rivals(each, records)]
        voids = (place for found in batch for place in found if place.void)
        changes += [Change(void, void._replace(conflict=False, alias=False)) for void in voids]
    return changes


def _among_rivals(oldest_first: Sequence[Place], records: dict[int, Record]) -> Iterator[Change]:
    def difference(place: Place, group: list[Place]) -> str | None:
        record = records[place.run_key]
        return kind_of(record.run["kind"]).checker.disagreement(record, records[group[0].run_key])

    groups: list[list[Place]] = []
    for place in oldest_first:
        if equal := next((group for group in groups if not difference(place, group)), None):
            equal.append(place)
        else:
            groups.append([place])
    shown = [min(group, key=lambda p: (p.alias, p.run_key < 0)) for group in groups]
    for n, (group, face) in enumerate(zip(groups, shown, strict=True)):
        dispute = (shown[0].run_id, difference(group[0], groups[0])) if n else ()
        yield Change(face, face._replace(conflict=n > 0, alias=False), *dispute)
        for place in group:
            if place is not face:
                yield Change(place, place._replace(conflict=False, alias=True), face.run_id)


def apply(connection: sa.Connection, changes: Sequence[Change]) -> None:
    """Store the places. The standing runs come last, since an identity can have only one."""
    states = sorted({change.now[-2:] for change in changes}, reverse=True)
    for conflict, alias in states:
        chosen = (c.now.run_id for c in changes if c.now[-2:] == (conflict, alias))
        for ids in bulk.batches(chosen):
            update = run.update().where(run.c.run_id.in_(ids))
            connection.execute(update.values(conflict=conflict, alias=alias))
            connection.execute(run_alias.delete().where(run_alias.c.alias_id.in_(ids)))
    behind = {change.now.run_id: change.other for change in changes if change.now.alias}
    query = sa.select(run.c.run_id, run.c.run_key)
    keys = dict(runs.among(connection, query, run.c.run_id, set(behind.values())))
    bulk.insert(connection, run_alias, [(alias, keys[face]) for alias, face in behind.items()])


def disinherit(connection: sa.Connection, keys: Collection[int]) -> None:
    """Remove the annotations and memberships that these runs inherited from their aliases."""
    for batch in bulk.batches(keys):
        for table in annotation, membership:
            connection.execute(table.delete().where(table.c.inherited, table.c.run_key.in_(batch)))


def pass_on(connection: sa.Connection, identities: Collection[str]) -> None:
    """Give each shown run of these identities the annotations and experiments of its aliases."""
    aside = sa.select(run.c.identity).where(ASIDE).distinct()
    shared = {found for (found,) in runs.among(connection, aside, run.c.identity, identities)}
    rows = runs.of_identities(connection, shared)
    disinherit(connection, [row.run_key for row in rows])
    hidden = {row.run_id: row.run_key for row in rows if row.alias}
    links = runs.among(connection, sa.select(run_alias), run_alias.c.alias_id, hidden)
    heir = {hidden[alias_id]: key for alias_id, key in links}
    for table in annotation, membership:
        found = runs.among(connection, sa.select(table), table.c.run_key, {*heir, *heir.values()})
        own = {row[:2] for row in found}  # both tables are keyed by something and then the run
        copies = {
            (row[0], heir[row.run_key]): row._asdict()
            | {"run_key": heir[row.run_key], "inherited": True}
            for row in found
            if row.run_key in heir
        }
        if new := [row for key, row in copies.items() if key not in own]:
            connection.execute(table.insert(), new)
    experiments.decide_together(connection, [row.run_key for row in rows], heir)
    # An id that an older release kept without its run follows the run that it pointed to.
    for bare, key in runs.among(connection, sa.select(run_alias), run_alias.c.run_key, heir):
        connection.execute(run_alias.update().filter_by(alias_id=bare), {"run_key": heir[key]})
