"""Which runs an experiment holds. The caller holds the transaction.

A membership is never deleted, or the next merge would bring it back. It keeps the last time that
its run joined the experiment and the last time that it left, in microseconds since 1970. A merge
takes the later of each, and the run is `removed` while it left later than it joined.
"""

import time
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from tracker.store import bulk
from tracker.store.runs import among
from tracker.store.schema import ASIDE, MEMBER, REUSABLE, experiment, membership, run, run_alias


class Membership(NamedTuple):
    """What a merge carries of a run's place in an experiment."""

    experiment: str
    run_key: int
    wants_curves: bool
    joined_at: int
    left_at: int

    def combined(self, other: "Membership") -> "Membership":
        """This membership, with the later of both times."""
        joined, left = max(self.joined_at, other.joined_at), max(self.left_at, other.left_at)
        return self._replace(joined_at=joined, left_at=left)


_COLUMNS = sa.select(experiment.c.name, *membership.c[Membership._fields[1:]]).join(membership)


def names(connection: sa.Connection, keys: Iterable[int] | None = None) -> list[str]:
    """The names of the experiments that hold any run, or any of these runs."""
    query = sa.select(experiment.c.name)
    if keys is None:
        held = sa.exists().where(membership.c.experiment_key == experiment.c.experiment_key, MEMBER)
        return sorted(connection.scalars(query.where(held)))
    query = query.join(membership).where(MEMBER).distinct()
    return sorted({name for (name,) in among(connection, query, membership.c.run_key, keys)})


def members(name: str, table: sa.Table | None = None) -> Any:
    """A query for the keys of an experiment's reusable runs, joined to `table` if given."""
    joined = run.join(membership).join(experiment)
    if table is not None:
        joined = joined.join(table, table.c.run_key == run.c.run_key)
    query = sa.select(run.c.run_key).select_from(joined)
    return query.where(experiment.c.name == name, REUSABLE, MEMBER).order_by(run.c.run_key)


def key_of(connection: sa.Connection, name: str) -> int:
    """An experiment's key. The experiment is created if need be."""
    found = connection.scalar(sa.select(experiment.c.experiment_key).filter_by(name=name))
    if found is None:
        making = experiment.insert().values(name=name).returning(experiment.c.experiment_key)
        found = connection.scalar(making)
        if connection.dialect.name == "postgresql":
            # PostgreSQL never analyses so small a table by itself, and without statistics it plans
            # every filter by experiment badly.
            connection.exec_driver_sql("ANALYZE (SKIP_LOCKED) experiment")
    return found


def join(connection: sa.Connection, name: str, keys: Iterable[int], wants_curves: bool) -> int:
    """Add runs to an experiment, and return how many it did not hold yet."""
    own, keys = key_of(connection, name), list(dict.fromkeys(keys))
    members = sa.select(membership).filter_by(experiment_key=own)
    rows = among(connection, members, membership.c.run_key, keys)
    now = _after(_with_aliases(connection, name, [row.run_key for row in rows if row.removed]))
    present = {row.run_key for row in rows}
    new = [(own, key, wants_curves, False, now, 0, False) for key in keys if key not in present]
    bulk.insert(connection, membership, new)
    # A run that is a member already keeps its time, so that resuming a launch does not overrule a
    # removal in another history.
    back = [row.run_key for row in rows if row.removed]
    _update(connection, own, back, joined_at=now, removed=False, inherited=False)
    _update(connection, own, [row.run_key for row in rows if row.inherited], inherited=False)
    without_curves = [row.run_key for row in rows if wants_curves > row.wants_curves]
    _update(connection, own, without_curves, wants_curves=True)
    return len(new) + len(back)


def leave(connection: sa.Connection, name: str, keys: Collection[int]) -> None:
    """Take runs out of an experiment, together with their aliases."""
    found = _with_aliases(connection, name, keys)
    leaving = [each.run_key for each in found]
    _update(connection, key_of(connection, name), leaving, left_at=_after(found), removed=True)


def own_memberships(connection: sa.Connection, keys: Iterable[int]) -> list[Membership]:
    """These runs' memberships, past ones too, without those inherited from an alias."""
    query = _COLUMNS.where(~membership.c.inherited)
    return [Membership(*row) for row in among(connection, query, membership.c.run_key, keys)]


def put(connection: sa.Connection, memberships: Sequence[Membership]) -> None:
    """Store memberships from another history, in place of any that their runs had."""
    for name in dict.fromkeys(each.experiment for each in memberships):
        own = key_of(connection, name)
        chosen = [each for each in memberships if each.experiment == name]
        for batch in bulk.batches(each.run_key for each in chosen):
            old = membership.delete().filter_by(experiment_key=own)
            connection.execute(old.where(membership.c.run_key.in_(batch)))
        rows = [
            (own, key, curves, False, joined, left, left > joined)
            for _, key, curves, joined, left in chosen
        ]
        bulk.insert(connection, membership, rows)


def decide_together(
    connection: sa.Connection, keys: Collection[int], shown: dict[int, int]
) -> None:
    """Let the latest join or removal among a run and its aliases decide for them all.

    `shown` gives, for each alias among `keys`, the run that is shown in its place.
    """
    groups: dict[tuple[int, int], list[Any]] = {}
    for row in among(connection, sa.select(membership), membership.c.run_key, keys):
        groups.setdefault((row.experiment_key, shown.get(row.run_key, row.run_key)), []).append(row)
    for (own, _), rows in groups.items():
        removed = max(row.left_at for row in rows) > max(row.joined_at for row in rows)
        changed = [row.run_key for row in rows if row.removed != removed]
        _update(connection, own, changed, removed=removed)


def _with_aliases(connection: sa.Connection, name: str, keys: Collection[int]) -> list[Membership]:
    """The memberships in one experiment of these runs and of their aliases."""
    hidden = sa.select(run.c.run_key).join(run_alias, run_alias.c.alias_id == run.c.run_id)
    aliases = among(connection, hidden.where(ASIDE), run_alias.c.run_key, keys)
    every = [*keys, *(key for (key,) in aliases)]
    query = _COLUMNS.where(experiment.c.name == name)
    return [Membership(*row) for row in among(connection, query, membership.c.run_key, every)]


def _after(memberships: Iterable[Membership]) -> int:
    """The current time, or a later one if a teammate's clock is ahead."""
    times = (max(each.joined_at, each.left_at) + 1 for each in memberships)
    return max([time.time_ns() // 1000, *times])


def _update(connection: sa.Connection, own: int, keys: Iterable[int], **values: Any) -> None:
    for batch in bulk.batches(keys):
        chosen = membership.update().filter_by(experiment_key=own)
        connection.execute(chosen.where(membership.c.run_key.in_(batch)).values(values))
