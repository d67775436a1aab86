"""Finds the runs of an experiment whose input or name a launch has corrected."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from tracker.core.plan import PENDING, Plan
from tracker.core.rows import Row
from tracker.core.text import digest
from tracker.kinds.instrument.schema import instrument_run
from tracker.kinds.instrument.spec.columns import run_row, subject_hash
from tracker.kinds.instrument.spec.resolved import ResolvedInstrument
from tracker.store import experiments
from tracker.store.schema import run

_COLUMNS = ("instrument_id", "asking_id", "subject_id", "step")


class _Member(NamedTuple):
    """A run of the experiment, with hashes of what each of its names stands for."""

    inputs: set[tuple[str, str]]
    scoring: set[tuple[str, str]]
    family: tuple[str, ...]  # shared by the runs that `compare effects` may pair
    treatment: tuple[bool, int]  # least for the baseline: whether it is treated, and its step


def outdated_runs(connection: sa.Connection, plan: Plan) -> list[int]:
    """The experiment's runs that give one of the plan's names another meaning, or the reverse."""
    query = experiments.members(plan.experiment, instrument_run)
    query = query.add_columns(run.c.spec, *instrument_run.c[(*_COLUMNS, "model", "series")])
    members, subjects = {}, {}
    for row in map(dict, connection.execute(query).mappings()):
        spec = ResolvedInstrument.model_validate(row["spec"])
        members[row["run_key"]] = _member(spec, row)
        subjects[subject_hash(spec, row)] = row["subject_id"]
    planned = [members.pop(key) for key in set(plan.jobs.keys) if key in members]
    if PENDING in plan.jobs.keys:
        planned += _pending(plan, subjects)
    now = {pair for each in planned for pair in each.inputs}
    changed = _contradicted({key: each.inputs for key, each in members.items()}, now)
    others = {key: each for key, each in members.items() if key not in changed}
    return sorted({*changed, *_rescored(others, planned)})


def _pending(plan: Plan, subjects: dict[str, str]) -> Iterator[_Member]:
    """The runs that a dry run would add. A server is assumed to name its model as it last did."""
    for job in (job for job in plan.jobs if plan.jobs.keys[job.place] == PENDING):
        spec = ResolvedInstrument.of_job(job)
        row = run_row(spec, plan.inputs[spec.instrument.id], job.hints, served=())
        row["subject_id"] = subjects.get(row["subject_id"], row["subject_id"])
        yield _member(spec, row)


def _member(spec: ResolvedInstrument, row: Row) -> _Member:
    instrument_id, asking_id, subject_id, step = (row[column] for column in _COLUMNS)
    reader = spec.reader
    treated = reader.system is not None or bool(reader.steering or reader.base_model)
    return _Member(
        _hashed(_inputs(spec, subject_id)),
        _hashed(_scoring(spec)),
        (instrument_id, asking_id, subject_id),
        (treated, -1 if step is None else step),
    )


def _rescored(members: dict[int, _Member], planned: list[_Member]) -> Iterator[int]:
    """The runs that have a successor with the plan's thresholds or version of the instrument.

    A treated run and its baseline are compared only if they were scored alike. So each stays until
    the other has a successor too.
    """
    scoring = {key: each.scoring for key, each in members.items()}
    now = {pair for each in planned for pair in each.scoring}
    touched = {members[key].family for key in _contradicted(scoring, now)}
    meanings = {meaning for _, meaning in now}
    now |= {pair for pairs in scoring.values() for pair in pairs if pair[1] in meanings}
    succeeded = _contradicted(scoring, now)
    families: dict[tuple[str, ...], list[int]] = {family: [] for family in touched}
    for key in sorted(members, key=lambda key: members[key].treatment):
        families.get(members[key].family, []).append(key)
    for first, *rest in families.values():
        has_baseline = not members[first].treatment[0]
        if not has_baseline or succeeded >= {first, *rest}:
            yield from succeeded & {first, *rest}
        elif first in succeeded:
            yield from succeeded & set(rest)


def _contradicted(pairs: dict[int, set[tuple[str, str]]], now: set[tuple[str, str]]) -> set[int]:
    """The keys of the runs that use a name which the plan gives to other content."""
    names = {name for name, _ in now}
    return {key for key, own in pairs.items() if any(name in names for name, _ in own - now)}


def _hashed(pairs: Iterator[tuple[Any, Any]]) -> set[tuple[str, str]]:
    return {(digest(name), digest(meaning)) for name, meaning in pairs}


def _scoring(spec: ResolvedInstrument) -> Iterator[tuple[Any, Any]]:
    """The version of the instrument and the thresholds by which one profile was scored."""
    profile = [spec.instrument.name, spec.reader.to_json(), spec.names.to_json(), spec.items]
    yield ["version", *profile], spec.instrument.id
    yield ["thresholds", *profile, spec.frames], spec.audit


def _inputs(spec: ResolvedInstrument, subject_id: str) -> Iterator[tuple[Any, Any]]:
    """What each name of a run stands for. A name that was changed is found by what it names."""
    reader, names, instrument = spec.reader, spec.names, spec.instrument
    if names.persona:
        yield ["persona", names.persona, instrument.name, subject_id], reader.system
        yield ["system", reader.system, instrument.name, subject_id], names.persona
    if reader.data:
        model = reader.model or names.model
        yield ["readings", model, instrument.name, spec.frames], reader.data
        yield ["recording", reader.data], model
    if reader.base_url or reader.reader_type.may_change:
        yield ["server", reader.endpoint], subject_id
    if names.path:
        yield ["folder", names.path], reader.revision
        yield spec.changed(names=names.to_json() | {"training": None}).to_json(), names.training
        yield ["weights", reader.revision, reader.base_revision, names.step], names.path
    if names.vector_name and (steering := reader.steering):
        source = [steering.pairs, steering.vector]
        yield ["vector", names.vector_name, steering.layers, subject_id], source
        yield ["direction", source], names.vector_name
