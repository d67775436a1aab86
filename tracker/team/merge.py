"""Copying history from one database into another, a batch of whole runs to a transaction.

Everything is known by a random id or a hash, so a merge can be repeated or resumed at any point.
Void runs go first: a run that replaces one must not be taken for a copy of it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import sqlalchemy as sa

from tracker.engine.errors import InputError
from tracker.jobs import Record
from tracker.progress import progress
from tracker.queries.filters import Filters
from tracker.schema.instruments import instrument, instrument_run
from tracker.schema.landscapes import dataset, landscape_run
from tracker.schema.runs import annotation, experiment, membership, provenance, run, run_alias
from tracker.store import annotations, bulk, datasets, inputs, instruments, runs, urls
from tracker.store.database import Database
from tracker.store.migrate import open_database
from tracker.team import agreement

COUNTED = ("runs", "aliases", "conflicts", "voids", "annotations", "memberships", "instruments")
_RUNS_PER_BATCH, _ROWS_PER_BATCH, _ROWS_OF_AN_INSTRUMENT_RUN = 500, 100_000, 20_000


@dataclass
class Merged:
    """What was new to the target. `conflicts` has both runs' ids, the name, and a difference."""

    counts: Counter[str] = field(default_factory=Counter)
    conflicts: list[tuple[str, str, str, str]] = field(default_factory=list)


def transfer(
    own: urls.Address, other: urls.Address, push: bool, experiments: Sequence[str], dry_run: bool
) -> Merged:
    if not other:
        raise InputError("the other database's URL is empty")
    if urls.resolve(own) == urls.resolve(other):
        raise InputError("both ends are the same database. Name another, such as archive.db")
    origin, goal = (own, other) if push else (other, own)
    with open_database(origin, ours=push) as source:
        Filters(experiments).check(source)
        with open_database(goal, not dry_run, ours=not push, may_be_absent=True) as target:
            return _Merge(source, target, experiments, dry_run).run()


@dataclass
class _Batch:
    """Some runs of the source, with all that hangs on them but their results."""

    heads: list[Any]
    aliases: list[Any]
    annotations: list[Any]
    memberships: list[Any]


class _Merge:
    def __init__(
        self, source: Database, target: Database, experiments: Sequence[str], dry_run: bool
    ) -> None:
        self._source, self._target = source, target
        self._experiments, self._dry_run = experiments, dry_run
        self._voided: set[int] = set()  # in the target, by this merge; a dry run only remembers

    def run(self) -> Merged:
        chosen = sa.select(membership.c.run_key).join(experiment)
        chosen = chosen.where(experiment.c.name.in_(self._experiments))
        size = sa.func.coalesce(
            landscape_run.c.steps // landscape_run.c.record_every, _ROWS_OF_AN_INSTRUMENT_RUN
        )
        query = sa.select(run.c.run_key, run.c.void, size).outerjoin(landscape_run)
        used = sa.select(instrument.c.instrument_id, instrument.c.added_at)
        if self._experiments:
            query = query.where(run.c.run_key.in_(chosen))
            needed = sa.select(instrument_run.c.instrument_id).where(
                instrument_run.c.run_key.in_(chosen)
            )
            used = used.where(instrument.c.instrument_id.in_(needed))
        with self._source.reading() as connection:
            listed = connection.execute(query.order_by(run.c.void.desc(), run.c.run_key)).all()
            versions = connection.execute(
                used.order_by(instrument.c.name, instrument.c.version)
            ).all()

        total = Merged()
        total.counts["instruments"] = self._in_target(lambda c: self._instruments(c, versions))
        with progress("Merging", len(listed)) as advance:
            for keys in _batches(listed):
                batch = self._read(keys)
                done = self._in_target(lambda c, batch=batch: self._merge(c, batch))
                total.counts.update(done.counts)
                total.conflicts += done.conflicts
                advance(len(keys))
        if not self._dry_run:
            self._target.write(annotations.settle_conflicts)
        return total

    def _in_target(self, work: Any) -> Any:
        if not self._dry_run:
            return self._target.write(work)
        with self._target.reading() as connection:
            return work(connection)

    def _instruments(self, target: sa.Connection, versions: Sequence[Any]) -> int:
        present = set(target.scalars(sa.select(instrument.c.instrument_id)))
        new = [version for version in versions if version.instrument_id not in present]
        # A name that the target's people have given a version keeps it.
        taken = set(
            target.scalars(sa.select(instrument.c.name).where(instrument.c.added_at.is_not(None)))
        )
        for own, added_at in () if self._dry_run else new:
            with self._source.reading() as source:
                content = instruments.load(source, own)
            instruments.save(target, content, None if content.name in taken else added_at)
        return len(new)

    def _read(self, keys: list[int]) -> _Batch:
        joined = sa.select(experiment.c.name, membership.c.wants_curves, membership.c.run_key).join(
            membership
        )
        if self._experiments:
            joined = joined.where(experiment.c.name.in_(self._experiments))
        with self._source.reading() as source:
            # Annotations before heads, so that no void comes without its flag.
            notes = runs.among(source, sa.select(annotation), annotation.c.run_key, keys)
            heads = sa.select(*run.c["run_key", "run_id", "identity", "status", "void", "conflict"])
            return _Batch(
                runs.among(source, heads.order_by(run.c.run_key), run.c.run_key, keys),
                runs.among(source, sa.select(run_alias), run_alias.c.run_key, keys),
                notes,
                runs.among(source, joined, membership.c.run_key, keys),
            )

    def _merge(self, target: sa.Connection, batch: _Batch) -> Merged:
        done = Merged()
        placed = self._known(target, batch.heads, done)
        arriving = [head for head in batch.heads if head.run_key not in placed]
        if arriving:
            placed |= self._place(target, arriving, done)
        self._attach(target, batch, placed, done)
        return done

    def _known(self, target: sa.Connection, heads: list[Any], done: Merged) -> dict[int, int]:
        """The target's key for each source run that it has. An alias stands only while both its
        ends are live; otherwise the run comes whole, since a void touches only its own run."""
        ids = {head.run_id: head for head in heads}
        placed, voids = {}, []
        own = sa.select(run.c.run_id, run.c.run_key, run.c.void)
        for run_id, key, void in runs.among(target, own, run.c.run_id, ids):
            placed[ids[run_id].run_key] = key
            if ids[run_id].void and not void:
                voids.append(key)
        self._voided.update(voids)
        done.counts["voids"] += len(voids)
        if voids and not self._dry_run:
            target.execute(run.update().where(run.c.run_key.in_(voids)).values(void=True))

        aliased = sa.select(run_alias.c.alias_id, run.c.run_key, run.c.void).join(run)
        for alias, key, void in runs.among(target, aliased, run_alias.c.alias_id, ids):
            if not (void or key in self._voided or ids[alias].void):
                placed[ids[alias].run_key] = key
            elif not self._dry_run:
                target.execute(run_alias.delete().filter_by(alias_id=alias))
        return placed

    def _place(self, target: sa.Connection, heads: list[Any], done: Merged) -> dict[int, int]:
        """Store each run whole, as an alias of its equal, or as a conflict."""
        live = [h for h in heads if h.status == "finished" and not h.void and not h.conflict]
        rivals = runs.live_keys(target, (head.identity for head in live))
        rival = {
            h.run_key: rivals[h.identity]
            for h in live
            if h.identity in rivals and rivals[h.identity] not in self._voided
        }
        wanted = list(rival) if self._dry_run else [head.run_key for head in heads]
        with self._source.reading() as source:
            records = runs.read_runs(source, wanted)
        theirs = runs.read_runs(target, list(rival.values()))

        placed, aliases = {}, []
        for key, other in rival.items():
            record = records[key]
            if found := agreement.between_copies(record, theirs[other]):
                records[key] = replace(record, run=record.run | {"conflict": True})
                done.conflicts.append(
                    (record.run["run_id"], theirs[other].run["run_id"], record.run["name"], found)
                )
            else:
                placed[key] = other
                aliases.append((records.pop(key).run["run_id"], other))
        done.counts.update(aliases=len(aliases), conflicts=len(done.conflicts))
        done.counts["runs"] += len(heads) - len(rival)
        if self._dry_run:
            return {head.run_key: -head.run_key for head in heads} | placed
        bulk.insert(target, run_alias, aliases)
        self._bring_inputs(target, list(records.values()))
        return placed | dict(
            zip(records, runs.insert_runs(target, list(records.values())), strict=True)
        )

    def _bring_inputs(self, target: sa.Connection, records: list[Record]) -> None:
        with self._source.reading() as source:
            ids = {record.run["provenance_id"] for record in records}
            origins = sa.select(*runs.columns_as_stored(provenance))
            for row in runs.among(source, origins, provenance.c.provenance_id, ids):
                runs.insert_missing(target, provenance, row._asdict())
            needed = inputs.needed_by(records)
            present = runs.among(
                target, sa.select(dataset.c.dataset_id), dataset.c.dataset_id, needed
            )
            for row in runs.among(
                source,
                sa.select(dataset),
                dataset.c.dataset_id,
                needed - {own for (own,) in present},
            ):
                datasets.save_samples(
                    target, datasets.load_samples(source, row.dataset_id), row.file_name
                )

    def _attach(
        self, target: sa.Connection, batch: _Batch, placed: dict[int, int], done: Merged
    ) -> None:
        """Annotations, the source's own aliases, and memberships: each a union."""
        keys = set(placed.values())
        query = sa.select(annotation.c.annotation_id, annotation.c.run_key)
        present = set(map(tuple, runs.among(target, query, annotation.c.run_key, keys)))
        notes = [
            row._asdict() | {"run_key": placed[row.run_key]}
            for row in batch.annotations
            if (row.annotation_id, placed[row.run_key]) not in present
        ]
        ids = {alias.alias_id for alias in batch.aliases}
        for column in run.c.run_id, run_alias.c.alias_id:
            ids -= {taken for (taken,) in runs.among(target, sa.select(column), column, ids)}
        aliases = [(a.alias_id, placed[a.run_key]) for a in batch.aliases if a.alias_id in ids]

        joined = sa.select(experiment.c.name, membership.c.run_key).join(membership)
        members = set(map(tuple, runs.among(target, joined, membership.c.run_key, keys)))
        joining: dict[tuple[str, bool], list[int]] = {}
        for name, curves, key in batch.memberships:
            if (name, placed[key]) not in members:
                joining.setdefault((name, curves), []).append(placed[key])

        done.counts.update(
            annotations=len(notes),
            aliases=len(aliases),
            memberships=sum(map(len, joining.values())),
        )
        if not self._dry_run:
            if notes:
                target.execute(annotation.insert(), notes)
            bulk.insert(target, run_alias, aliases)
            for (name, curves), chosen in joining.items():
                runs.join_experiment(target, name, chosen, curves)


def _batches(listed: Sequence[Any]) -> Iterator[list[int]]:
    keys: list[int] = []
    rows = 0
    for key, _, size in listed:
        keys.append(key)
        rows += size
        if len(keys) == _RUNS_PER_BATCH or rows >= _ROWS_PER_BATCH:
            yield keys
            keys, rows = [], 0
    if keys:
        yield keys
