"""The record of what has been written to each MLflow address.

It is a cache: where it disagrees with MLflow, a sync corrects it.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from tracker.store import bulk, experiments
from tracker.store.runs import among
from tracker.store.schema import (
    MEMBER,
    STORED,
    annotation,
    experiment,
    membership,
    mirrored_experiment,
    mirrored_run,
    run,
)


class Entry(NamedTuple):
    """A run in one experiment, with what the mirror should have of it and what it has."""

    run_key: int
    run_id: str
    void: bool
    conflict: bool
    wants_curves: bool
    annotations: int
    mlflow_run_id: str | None
    has_curves: bool | None
    mirrored_annotations: int | None
    mirrored_conflict: bool | None

    @property
    def pending(self) -> bool:
        behind = self.wants_curves and not self.has_curves
        mirrored = self.mirrored_annotations, self.mirrored_conflict
        return behind or (self.annotations, self.conflict) != mirrored


def entries(
    connection: sa.Connection, address: str, name: str, keys: Iterable[int] | None = None
) -> list[Entry]:
    """The mirror's state for each stored run of an experiment, or for those among `keys`."""
    notes = sa.select(sa.func.count()).where(annotation.c.run_key == run.c.run_key)
    mirror = sa.and_(
        mirrored_experiment.c.experiment_key == experiment.c.experiment_key,
        mirrored_experiment.c.address == address,
    )
    written = sa.and_(
        mirrored_run.c.mirror_key == mirrored_experiment.c.mirror_key,
        mirrored_run.c.run_key == run.c.run_key,
    )
    query = (
        sa.select(
            run.c.run_key,
            run.c.run_id,
            run.c.void,
            run.c.conflict,
            membership.c.wants_curves,
            notes.scalar_subquery(),
        )
        .add_columns(*mirrored_run.c["mlflow_run_id", "has_curves", "annotations", "conflict"])
        .select_from(experiment.join(membership).join(run))
        .outerjoin(mirrored_experiment, mirror)
        .outerjoin(mirrored_run, written)
        .where(experiment.c.name == name, MEMBER, ~run.c.alias, STORED)
    )
    rows = (
        connection.execute(query) if keys is None else among(connection, query, run.c.run_key, keys)
    )
    return sorted(Entry(*row) for row in rows)


def removed_runs(connection: sa.Connection, address: str) -> dict[str, dict[int, str]]:
    """The mirrored runs that their experiment no longer shows.

    For each such experiment's name, it gives MLflow's ids by the runs' keys.
    """
    shown = sa.exists().where(
        membership.c.experiment_key == mirrored_experiment.c.experiment_key,
        membership.c.run_key == mirrored_run.c.run_key,
        run.c.run_key == mirrored_run.c.run_key,
        MEMBER,
        ~run.c.alias,
    )
    query = sa.select(experiment.c.name, *mirrored_run.c["run_key", "mlflow_run_id"])
    query = query.select_from(mirrored_run.join(mirrored_experiment).join(experiment))
    found: dict[str, dict[int, str]] = {}
    for name, key, there in connection.execute(
        query.where(mirrored_experiment.c.address == address, ~shown)
    ):
        found.setdefault(name, {})[key] = there
    return found


def transfer(connection: sa.Connection, address: str, old: str, new: str) -> None:
    """Record that what MLflow has of the experiment `old` now stands there for `new`."""
    old_key, new_key = (experiments.key_of(connection, name) for name in (old, new))
    stale = sa.select(mirrored_experiment.c.mirror_key)
    for key in connection.scalars(stale.filter_by(address=address, experiment_key=new_key)).all():
        connection.execute(mirrored_run.delete().filter_by(mirror_key=key))
        connection.execute(mirrored_experiment.delete().filter_by(mirror_key=key))
    chosen = mirrored_experiment.update().filter_by(address=address, experiment_key=old_key)
    connection.execute(chosen.values(experiment_key=new_key))


def experiment_id(connection: sa.Connection, address: str, name: str) -> str | None:
    """MLflow's id for an experiment, if it has been written to this address."""
    query = sa.select(mirrored_experiment.c.mlflow_experiment_id).filter_by(address=address)
    return connection.scalar(query.join(experiment).where(experiment.c.name == name))


def attach(connection: sa.Connection, address: str, name: str, found: Any) -> int:
    """Record that `found` is this experiment in MLflow, and return the key of that mirror.

    If MLflow's experiment is not the one that was recorded before, all runs become pending again.
    """
    which = {"address": address, "experiment_key": experiments.key_of(connection, name)}
    now = {"mlflow_experiment_id": found.experiment_id, "mlflow_created": found.creation_time or 0}
    known = connection.execute(sa.select(mirrored_experiment).filter_by(**which)).first()
    if known is None:
        making = mirrored_experiment.insert().values(which | now)
        return connection.execute(making.returning(mirrored_experiment.c.mirror_key)).scalar_one()
    if (known.mlflow_experiment_id, known.mlflow_created) != tuple(now.values()):
        connection.execute(mirrored_run.delete().filter_by(mirror_key=known.mirror_key))
        connection.execute(mirrored_experiment.update().filter_by(**which).values(now))
    return known.mirror_key


def forget(connection: sa.Connection, mirror_key: int, keys: Iterable[int]) -> None:
    """Mark runs as absent from a mirror."""
    for batch in bulk.batches(keys):
        chosen = mirrored_run.delete().filter_by(mirror_key=mirror_key)
        connection.execute(chosen.where(mirrored_run.c.run_key.in_(batch)))


def remember(connection: sa.Connection, mirror_key: int, written: Sequence[Entry]) -> None:
    """Record what has just been written to a mirror."""
    forget(connection, mirror_key, (entry.run_key for entry in written))
    rows = [
        (mirror_key, e.run_key, e.mlflow_run_id, e.has_curves, e.annotations, e.conflict)
        for e in written
    ]
    bulk.insert(connection, mirrored_run, rows)


def want_curves(connection: sa.Connection, name: str) -> None:
    """Ask for the curves of all of an experiment's runs at the next sync."""
    key = sa.select(experiment.c.experiment_key).filter_by(name=name).scalar_subquery()
    chosen = membership.update().where(membership.c.experiment_key == key)
    connection.execute(chosen.values(wants_curves=True))
