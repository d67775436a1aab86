"""Which runs of an experiment a launch outdates: those whose input or name it has corrected."""

from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from tracker.core.plan import Plan
from tracker.core.rows import Row
from tracker.core.text import digest
from tracker.kinds.instrument.schema import instrument_run
from tracker.store import experiments
from tracker.store.schema import run


def outdated_runs(connection: sa.Connection, plan: Plan) -> list[int]:
    """The experiment's runs that give one of the plan's names another meaning, or the reverse."""
    query = experiments.members(plan.experiment, instrument_run)
    query = query.add_columns(run.c.spec, instrument_run.c.subject_id)
    members = {
        key: [(digest(name), digest(meaning)) for name, meaning in _inputs(spec, subject_id)]
        for key, spec, subject_id in connection.execute(query)
    }
    now = {pair for key in plan.jobs.keys for pair in members.pop(key, ())}
    names = {name for name, _ in now}
    return [
        key
        for key, pairs in members.items()
        if any(pair[0] in names and pair not in now for pair in pairs)
    ]


def _inputs(spec: Row, subject_id: str) -> Iterator[tuple[Any, Any]]:
    """What each name of a run stands for. A label that was changed is found by what it names."""
    reader, names, instrument = spec["reader"], spec.get("names", {}), spec["instrument"]
    # Versions of an instrument are never pooled, so a new one outdates only the same profile.
    profile = [instrument["name"], reader, names, spec.get("items")]
    yield ["version", *profile], instrument["id"]
    yield ["thresholds", *profile, spec["frames"]], spec["audit"]
    if "persona" in names:
        yield ["persona", names["persona"]], reader["system"]
        yield ["system", reader["system"]], names["persona"]
    if "data" in reader:
        model = reader.get("model") or names.get("model")
        yield ["readings", model, instrument["name"], spec["frames"]], reader["data"]
        yield ["recording", reader["data"]], model
    if "base_url" in reader:
        keys = "base_url", "model", "revision", "extra_body"
        yield ["server", *map(reader.get, keys)], subject_id
    if "path" in names:
        yield ["folder", names["path"]], reader["revision"]
        yield spec | {"names": names | {"training": None}}, names.get("training")
        yield ["weights", reader["revision"], reader.get("base_revision")], names["path"]
    if "vector_name" in names:
        own = reader["steering"]
        source = [own.get("pairs"), own.get("vector")]
        yield ["vector", names["vector_name"], own["layers"], subject_id], source
        yield ["direction", source], names["vector_name"]
