"""Finds the runs of an experiment whose input or name a launch has corrected."""

from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from tracker.core.plan import Plan
from tracker.core.text import digest
from tracker.kinds.instrument.schema import instrument_run
from tracker.kinds.instrument.spec.resolved import ResolvedInstrument
from tracker.store import experiments
from tracker.store.schema import run


def outdated_runs(connection: sa.Connection, plan: Plan) -> list[int]:
    """The experiment's runs that give one of the plan's names another meaning, or the reverse."""
    query = experiments.members(plan.experiment, instrument_run)
    query = query.add_columns(run.c.spec, instrument_run.c.subject_id)
    members = {
        key: [(digest(name), digest(meaning)) for name, meaning in _inputs(spec, subject_id)]
        for key, stored, subject_id in connection.execute(query)
        for spec in [ResolvedInstrument.model_validate(stored)]
    }
    now = {pair for key in plan.jobs.keys for pair in members.pop(key, ())}
    names = {name for name, _ in now}
    return [
        key
        for key, pairs in members.items()
        if any(pair[0] in names and pair not in now for pair in pairs)
    ]


def _inputs(spec: ResolvedInstrument, subject_id: str) -> Iterator[tuple[Any, Any]]:
    """What each name of a run stands for. A name that was changed is found by what it names."""
    reader, names, instrument = spec.reader, spec.names, spec.instrument
    # Versions of an instrument are never pooled, so a new one outdates only the same profile.
    profile = [instrument.name, reader.to_json(), names.to_json(), spec.items]
    yield ["version", *profile], instrument.id
    yield ["thresholds", *profile, spec.frames], spec.audit
    if names.persona:
        yield ["persona", names.persona], reader.system
        yield ["system", reader.system], names.persona
    if reader.data:
        model = reader.model or names.model
        yield ["readings", model, instrument.name, spec.frames], reader.data
        yield ["recording", reader.data], model
    if reader.base_url or reader.reader_type.may_change:
        yield ["server", reader.endpoint], subject_id
    if names.path:
        yield ["folder", names.path], reader.revision
        yield spec.changed(names=names.to_json() | {"training": None}).to_json(), names.training
        yield ["weights", reader.revision, reader.base_revision], names.path
    if names.vector_name and (steering := reader.steering):
        source = [steering.pairs, steering.vector]
        yield ["vector", names.vector_name, steering.layers, subject_id], source
        yield ["direction", source], names.vector_name
