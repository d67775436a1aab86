"""Copying history from one database into another, a batch of whole runs to a transaction.

A history is a set of runs, voids, annotations and memberships, each known by a random id or a hash,
and a merge is their union. Where a void was undone or a run left an experiment, the latest change
holds. Which run counts for an identity is then decided from that set alone
(see `duplicates`). So merges can be repeated, resumed and made in any order.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import sqlalchemy as sa

from tracker.analysis import in_progress
from tracker.analysis.filters import Filters
from tracker.core.address import Address, resolve_address
from tracker.core.catalog import KINDS, kind_of
from tracker.core.inputs import InputStore
from tracker.core.jobs import Record
from tracker.core.progress import progress
from tracker.core.status import Status
from tracker.errors import InputError
from tracker.history import derived_runs, duplicates
from tracker.history.duplicates import RunState
from tracker.store import annotations, bulk, child_runs, experiments, runs
from tracker.store.database import Database
from tracker.store.experiments import Membership
from tracker.store.migrate import open_database
from tracker.store.schema import (
    FINISHED,
    MEMBER,
    STORED,
    annotation,
    experiment,
    membership,
    provenance,
    run,
    run_alias,
)

T = TypeVar("T")

_COUNTED = ("runs", "aliases", "conflicts", "voids", "annotations", "memberships")
_RUNS_PER_BATCH, _ROWS_PER_BATCH = 500, 100_000


def _libraries() -> dict[str, InputStore]:
    return {kind.inputs.library: kind.inputs for kind in KINDS.values() if kind.inputs.library}


def counted() -> list[str]:
    """The names of what a merge counts."""
    return [*_COUNTED, *_libraries()]


@dataclass
class Merged:
    """What was new to the target.

    `conflicts` has the id of each run that is now a conflict, that of the run which counts, their
    name, and a difference between them.
    """

    counts: Counter[str] = field(default_factory=Counter)
    conflicts: list[tuple[str, str, str, str]] = field(default_factory=list)


def transfer(
    own: Address,
    other: Address,
    push: bool,
    experiments: Sequence[str] | None,
    dry_run: bool,
) -> Merged:
    """Copy the history at `own` into `other` if `push` is set, and otherwise the other way.

    With `experiments`, only their runs are copied. A dry run counts and writes nothing.
    """
    if not other:
        raise InputError("the other database's URL is empty")
    if resolve_address(own) == resolve_address(other):
        raise InputError("both ends are the same database. Name another, such as archive.db")
    origin, goal = (own, other) if push else (other, own)
    with open_database(origin, ours=push) as source:
        Filters(experiments).check(source, emptied_too=True)
        with open_database(goal, not dry_run, ours=not push, may_be_absent=True) as target:
            merged = _Merge(source, target, experiments, dry_run).run()
        in_progress.say_left_out(source, Filters(experiments), "copied")
        return merged


@dataclass
class _Batch:
    """Some runs of the source, with their aliases, annotations and memberships but no results."""

    heads: list[Any]
    aliases: list[Any]
    annotations: list[Any]
    memberships: list[Membership]


class _Merge:
    """One merge of a source into a target."""

    def __init__(
        self, source: Database, target: Database, experiments: Sequence[str] | None, dry_run: bool
    ) -> None:
        self._source, self._target = source, target
        self._experiments, self._dry_run = experiments, dry_run

    def run(self) -> Merged:
        query, members = sa.select(*run.c["identity", "run_key", "kind", "spec"]), None
        query = query.where(STORED)  # a run in progress is copied once it has ended
        with self._source.reading() as connection:
            if self._experiments is not None:
                ever = sa.select(membership.c.run_key).join(experiment)
                ever = ever.where(experiment.c.name.in_(self._experiments))
                inside = ever.where(MEMBER)
                chosen = run.c.run_key.in_(inside) | run.c.run_key.in_(child_runs.query_of(inside))
                members = sa.select(run.c.run_key).where(chosen)
                held, left = (
                    connection.execute(_and_aliases(query, each)).all()
                    for each in (members, ever.where(~MEMBER))
                )
                found: Iterable[Any] = [*held, *self._known_to_target(left)]
            else:
                found = connection.execute(query.order_by(run.c.run_key))
            listed = [
                (identity, key, kind_of(kind).spec_type.model_validate(spec).n_rows())
                for identity, key, kind, spec in found
            ]

        total = Merged()
        for name, store in _libraries().items():
            total.counts[name] = self._in_target(partial(self._library, store, members))
        with progress("Merging", len(listed)) as advance:
            for keys in _batches(listed):
                done = self._in_target(partial(self._merge, self._read(keys)))
                total.counts.update(done.counts)
                total.conflicts += done.conflicts
                advance(len(keys))
        if not self._dry_run:
            total.counts["voids"] += len(self._target.write(derived_runs.follow_voids)[0])
        return total

    def _known_to_target(self, removed: Sequence[Any]) -> list[Any]:
        """Find the runs that have left the chosen experiments, and that the target may hold.

        The target must learn that they left. The others are not copied.
        """
        with self._target.reading() as target:
            ids = [row.identity for row in removed]
            known = {row.identity for row in runs.of_identities(target, ids)}
            known |= set(target.scalars(sa.select(run.c.identity).where(~FINISHED)))
        return [row for row in removed if row.identity in known]

    def _in_target(self, work: Callable[[sa.Connection], T]) -> T:
        if not self._dry_run:
            return self._target.write(work)
        with self._target.reading() as connection:
            return work(connection)

    def _library(self, store: InputStore, members: Any, target: sa.Connection) -> int:
        with self._source.reading() as source:
            return store.merge_library(source, target, members, self._dry_run)

    def _read(self, keys: list[int]) -> _Batch:
        """Read one batch from the source.

        Inherited rows are left out, since the target works them out for itself.
        """
        own = sa.select(annotation).where(~annotation.c.inherited)
        bare = ~sa.exists().where(run.c.run_id == run_alias.c.alias_id)
        heads = sa.select(*runs.STATE, run.c.name, run.c.status).order_by(run.c.run_key)
        with self._source.reading() as source:
            # Annotations before heads, so that no void comes without its flag.
            notes = runs.among(source, own, annotation.c.run_key, keys)
            return _Batch(
                runs.among(source, heads, run.c.run_key, keys),
                runs.among(source, sa.select(run_alias).where(bare), run_alias.c.run_key, keys),
                notes,
                experiments.own_memberships(source, keys),
            )

    def _merge(self, batch: _Batch, target: sa.Connection) -> Merged:
        """Merge one batch into the target, and count what was new.

        Until a run is stored in the target, it is known by minus its key in the source.
        """
        ids = [head.run_id for head in batch.heads]
        known = {r.run_id: r for r in runs.among(target, sa.select(*runs.STATE), run.c.run_id, ids)}
        arriving = [head for head in batch.heads if head.run_id not in known]
        voids = _changed_voids(target, batch, known)
        changes = self._classify(target, batch, arriving, voids)
        done = _counted(batch, arriving, changes)
        done.counts["voids"] = len(voids)

        target_keys = {h.run_key: known[h.run_id].run_key for h in batch.heads if h.run_id in known}
        if self._dry_run:
            target_keys |= {head.run_key: -head.run_key for head in arriving}
        else:
            annotations.flag_void(target, voids)
            target_keys |= self._store(target, arriving, {change.now.run_id for change in changes})
            duplicates.apply(target, changes)
        touched = self._attach(target, batch, target_keys, done)
        if not self._dry_run:
            changed = {change.now.identity for change in changes}
            duplicates.inherit_from_aliases(
                target, changed | {h.identity for h in batch.heads if h.run_key in touched}
            )
        return done

    def _classify(
        self, target: sa.Connection, batch: _Batch, arriving: list[Any], voids: dict[int, bool]
    ) -> list[duplicates.Change]:
        """Classify the runs of these identities as they will be after the batch is merged."""
        identities = {head.identity for head in batch.heads}
        here = [RunState(*row) for row in runs.of_identities(target, identities)]
        here = [  # as `flag_void` will leave them
            p._replace(void=voids[p.run_key], alias=p.alias or p.void) if p.run_key in voids else p
            for p in here
        ]
        new = [RunState(-h.run_key, *h[1:7]) for h in arriving if h.status == Status.FINISHED]
        affected = {state.identity for state in new}
        affected |= {state.identity for state in here if state.run_key in voids or state.conflict}

        def read(keys: Sequence[int]) -> dict[int, Record]:
            with self._source.reading() as source:
                theirs = runs.read_runs(source, [-key for key in keys if key < 0])
            ours = runs.read_runs(target, [key for key in keys if key > 0])
            return ours | {-key: record for key, record in theirs.items()}

        return duplicates.classify([p for p in here + new if p.identity in affected], read)

    def _store(
        self, target: sa.Connection, heads: list[Any], unclassified: set[str]
    ) -> dict[int, int]:
        """Copy runs into the target, and return each one's new key by its key in the source.

        The `unclassified` runs are stored as conflicts until `duplicates.apply` decides on them.
        """
        with self._source.reading() as source:
            records = runs.read_runs(source, [head.run_key for head in heads])
        arrivals = [
            replace(record, run=record.run | _state(head, head.run_id in unclassified))
            for head, record in zip(heads, records.values(), strict=True)
        ]
        self._copy_inputs(target, arrivals)
        for part in bulk.batches(head.run_id for head in heads):  # known here by their ids alone
            target.execute(run_alias.delete().where(run_alias.c.alias_id.in_(part)))
        return dict(zip(records, runs.insert_runs(target, arrivals), strict=True))

    def _copy_inputs(self, target: sa.Connection, records: list[Record]) -> None:
        with self._source.reading() as source:
            ids = {record.run["provenance_id"] for record in records}
            origins = sa.select(*runs.columns_as_stored(provenance))
            for row in runs.among(source, origins, provenance.c.provenance_id, ids):
                runs.insert_missing(target, provenance, row._asdict())
            runs.save_inputs(target, records, lambda store, own: store.load(source, own))

    def _attach(
        self, target: sa.Connection, batch: _Batch, target_keys: dict[int, int], done: Merged
    ) -> set[int]:
        """Add the annotations, memberships and bare aliases that the target lacks.

        Returns the source's keys of the runs that gained any.
        """
        keys = set(target_keys.values())
        query = sa.select(*annotation.c["annotation_id", "run_key", "inherited"])
        inherited = {
            row[:2]: row[2] for row in runs.among(target, query, annotation.c.run_key, keys)
        }
        notes = [
            row
            for row in batch.annotations
            if inherited.get((row.annotation_id, target_keys[row.run_key]), True)
        ]
        ids = {alias.alias_id for alias in batch.aliases}
        for column in run.c.run_id, run_alias.c.alias_id:
            ids -= {taken for (taken,) in runs.among(target, sa.select(column), column, ids)}
        aliases = [alias for alias in batch.aliases if alias.alias_id in ids]
        joining = self._new_memberships(target, batch, target_keys)

        done.counts.update(annotations=len(notes), aliases=len(aliases), memberships=len(joining))
        if not self._dry_run:
            duplicates.clear_inherited(target, {target_keys[row.run_key] for row in notes})
            if rows := [row._asdict() | {"run_key": target_keys[row.run_key]} for row in notes]:
                target.execute(annotation.insert(), rows)
            bulk.insert(target, run_alias, [(a.alias_id, target_keys[a.run_key]) for a in aliases])
            experiments.put(target, [m._replace(run_key=target_keys[m.run_key]) for m in joining])
        return {row.run_key for row in (*notes, *aliases, *joining)}

    def _new_memberships(
        self, target: sa.Connection, batch: _Batch, target_keys: dict[int, int]
    ) -> list[Membership]:
        """The memberships that the target lacks or has out of date, under the source's keys.

        Of an experiment that was not chosen, only a removal is copied, and only if the target has
        that membership. So pushing a renamed experiment also takes its runs from the old name.
        """
        theirs = {
            each[:2]: each for each in experiments.own_memberships(target, target_keys.values())
        }
        found = []
        for each in batch.memberships:
            old = theirs.get((each.experiment, target_keys[each.run_key]))
            new = each.combined(old) if old else each
            chosen = self._experiments is None or each.experiment in self._experiments
            is_removal = old and each.left_at > each.joined_at
            is_known = old and (new.joined_at, new.left_at) == (old.joined_at, old.left_at)
            if (chosen or is_removal) and not is_known:
                curves = new.wants_curves or bool(old and old.wants_curves)
                found.append(new._replace(wants_curves=curves))
        return found


def _and_aliases(query: sa.Select[Any], keys: sa.Select[Any]) -> sa.Select[Any]:
    """Narrow a query of runs to those with these keys, and their aliases."""
    aliases = sa.select(run_alias.c.alias_id).where(run_alias.c.run_key.in_(keys))
    return query.where(run.c.run_key.in_(keys) | run.c.run_id.in_(aliases)).order_by(run.c.run_key)


def _changed_voids(target: sa.Connection, batch: _Batch, known: dict[str, Any]) -> dict[int, bool]:
    """The target's runs that become void or come back, by their keys there.

    A run is void if either side has it so, unless the newest of its voids and unvoids undoes that.
    """
    here = {head.run_key: known[head.run_id] for head in batch.heads if head.run_id in known}
    void = {
        here[h.run_key].run_key: h.void or here[h.run_key].void
        for h in batch.heads
        if h.run_key in here
    }
    arriving = (row for row in batch.annotations if row.kind in annotations.VOIDINGS)
    events = [(row.run_key, row) for row in annotations.voidings(target, void)]
    events += [(here[row.run_key].run_key, row) for row in arriving if row.run_key in here]
    undone = {key for key, row in events if row.kind == "unvoid"}
    for key, row in sorted(events, key=lambda e: (e[1].created_at, e[1].annotation_id)):
        if key in undone:
            void[key] = row.kind == "void"
    return {
        own.run_key: void[own.run_key] for own in here.values() if void[own.run_key] != own.void
    }


def _state(head: Any, unclassified: bool) -> dict[str, bool]:
    """An arriving run's flags, as they were when its batch was read."""
    return {"void": head.void, "conflict": unclassified or head.conflict, "alias": head.alias}


def _counted(batch: _Batch, arriving: list[Any], changes: list[duplicates.Change]) -> Merged:
    """Count what a batch adds. Each arriving run counts once: as an alias, a conflict or a run."""
    done, names = Merged(), {head.identity: head.name for head in batch.heads}
    states = {change.now.run_id: change.now for change in changes}
    for head in arriving:
        state = states.get(head.run_id, head)
        if state.void or not state.conflict:
            done.counts["aliases" if state.alias else "runs"] += 1
    for before, now, rival, difference in changes:
        if now.conflict and not now.void and (now.run_key < 0 or not before.conflict):
            done.conflicts.append((now.run_id, str(rival), names[now.identity], str(difference)))
    done.counts["conflicts"] = len(done.conflicts)
    return done


def _batches(listed: Sequence[Any]) -> Iterator[list[int]]:
    """Group the runs' keys into batches, keeping the runs of one identity together."""
    by_identity: dict[str, list[Any]] = {}
    for row in listed:
        by_identity.setdefault(row[0], []).append(row)
    keys: list[int] = []
    rows = 0
    for group in by_identity.values():
        keys += [key for _, key, _ in group]
        rows += sum(size for _, _, size in group)
        if len(keys) >= _RUNS_PER_BATCH or rows >= _ROWS_PER_BATCH:
            yield sorted(keys)
            keys, rows = [], 0
    if keys:
        yield sorted(keys)
