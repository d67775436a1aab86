"""Checks each point of an instrument spec, and resolves it to what decides its result."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tracker import settings
from tracker.core.address import Address
from tracker.core.jobs import Job, identity_of
from tracker.core.resolver import Resolver
from tracker.core.rows import Row
from tracker.core.text import count
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.prompts import PROMPT_VERSION
from tracker.errors import InputError
from tracker.kinds import INSTRUMENT
from tracker.kinds.instrument import library
from tracker.kinds.instrument.readers.base import READERS, ModelReader, ResolvedReader
from tracker.kinds.instrument.spec import served_models, sweeps
from tracker.kinds.instrument.spec.jobs import job_for, rescoring_hints
from tracker.kinds.instrument.spec.keys import AuditSpec, InstrumentSpec, NamesSpec
from tracker.kinds.instrument.spec.parts import chosen_frames, chosen_items
from tracker.kinds.instrument.spec.reading_cache import CachedReadings, cached_readings
from tracker.kinds.instrument.spec.resolved import ResolvedInstrument
from tracker.kinds.instrument.spec.steering import SteeringSpec
from tracker.kinds.instrument.store.instruments import content_id
from tracker.specs.planning import Planning
from tracker.specs.validation import (
    refuse_misplaced,
    validate,
    validate_by_type,
)


class InstrumentResolver(Resolver):
    """Turns the points of an instrument spec into jobs."""

    slowest = ("reader",)
    whole = (
        "instrument.labels",
        "instrument.answers",
        "frames",
        "reader.extra_body",
        "reader.headers",
        "dimensions",
        "items",
        "steering.layers",
        "steering.targets",
    )

    def __init__(self, folder: Path, address: Address) -> None:
        super().__init__(folder, address)
        self._planning = Planning(folder, address, self.inputs)
        self._ids: list[tuple[Any, str]] = []  # each `instrument` given so far, with its id
        self._trainings: dict[
            Path, str | None
        ] = {}  # by folder, the first checkpoint of this launch

    def grids(self, grid: Row) -> list[Row]:
        return sweeps.expanded(grid, self.folder)

    def warnings(self) -> Iterable[str]:
        return self._planning.usage.warnings()

    def notes(self, missing: Iterable[Job]) -> Iterator[str]:
        """Say how many requests the missing runs will send to servers."""
        requests, exact = 0, True
        for job in missing:
            if job.action == "compute" and not job.error:
                spec = ResolvedInstrument.of_job(job)
                if each := spec.reader.reader_type.requests_per_reading(spec.reader.to_json()):
                    requests += each * spec.count_readings(self.inputs[spec.instrument.id])
                    exact &= spec.reader.draws_replies
        if requests:
            yield (
                f"That takes {'' if exact else 'at least '}{count(requests, 'request')}, less any "
                "whose replies were saved."
            )

    def resolve(self, point: Row) -> Job:
        refuse_misplaced(
            point,
            InstrumentSpec,
            {"reader": READERS.values(), "audit": [AuditSpec], "steering": [SteeringSpec]},
        )
        limits = validate(AuditSpec, point.get("audit", {}), "audit")
        spec = validate(InstrumentSpec, point)
        instrument_id = self._instrument_id(spec.instrument)
        instrument = self.inputs[instrument_id]
        keys = {
            "kind": INSTRUMENT.name,
            "audit": dict(vars(limits)),
            "instrument": {"name": instrument.name, "id": instrument_id},
            **chosen_items(spec, instrument, self._planning.usage),
        }
        if spec.prompt_version not in (None, PROMPT_VERSION):
            why = "this version of the tracker has only its own prompts"
            self._planning.usage.keys(["prompt_version"], {"prompt_version": why})
        elif job := self._from_stored_spec(spec, keys, instrument):
            return job
        return self._from_reader(spec, keys, instrument)

    def _from_stored_spec(
        self, spec: InstrumentSpec, keys: Row, instrument: Instrument
    ) -> Job | None:
        """The job of a stored run's own spec, if stored readings answer it.

        Then the model's folder, server or API key is not needed.
        """
        reader = spec.reader
        by_id = isinstance(spec.instrument, dict) and "id" in spec.instrument
        if not (by_id and spec.frames and isinstance(reader, dict)):
            return None
        if spec.personas or (spec.steering and "steering" not in reader):
            return None
        keys = keys | {"frames": spec.frames, "reader": reader}
        keys |= {"steering": spec.steering} if spec.steering else {}
        try:
            json.dumps(reader)
            if READERS.unavailable_reason(reader):
                return None
            keys |= {"prompt_version": PROMPT_VERSION} if READERS[reader["type"]].asks else {}
            resolved = ResolvedInstrument.model_validate(keys)
        except (TypeError, KeyError, ValueError):  # not as a run stores it
            return None
        resolved = resolved.with_names(_given_names(spec))
        if not (resolved.reader.model or resolved.names.model):
            return None
        identity = identity_of(resolved.to_json(), INSTRUMENT.result_version)
        cached = cached_readings(self.address, resolved, instrument, identity, itself=True)
        return cached and self._rescoring(resolved, cached)

    def _from_reader(self, spec: InstrumentSpec, keys: Row, instrument: Instrument) -> Job:
        """The job that asks the spec's reader, or that scores cached readings of it."""
        usage = self._planning.usage
        reader = validate_by_type(READERS, _reader_keys(spec), "reader", usage)
        frames = chosen_frames(spec.frames, instrument, *reader.frames(self._planning, instrument))
        asked = instrument.part(keys.get("items"))
        if len(ids := reader.items(self._planning, instrument, asked)) < len(asked.items):
            keys = keys | {"items": ids}
        found = reader.resolve(self._planning, instrument, frames)
        found = found._replace(settings=found.settings | READERS.stamp(reader.type))
        if reader.may_change and isinstance(reader, ModelReader):
            found = served_models.identify(self._planning, reader, found, instrument.name)
        keys = keys | {"frames": frames, "reader": found.settings}
        keys |= {"prompt_version": PROMPT_VERSION} if reader.asks else {}
        for key in reader.derived if "error" not in found.job else ():
            if spec.reader.get(key, found.settings.get(key)) != found.settings.get(key):
                usage.keys([key], {key: f"it is found to be {found.settings.get(key)}"}, "reader")
        hints = {**found.hints, "persona": spec.personas and spec.personas["name"]}
        if spec.steering is not None and "error" not in found.job:
            hints |= self._steer(spec, keys, found, instrument.part(keys.get("items")))
        resolved = ResolvedInstrument.model_validate(keys)
        resolved = resolved.with_names(self._names(spec, resolved, hints))
        readings = resolved.count_readings(instrument)
        settings.READINGS.check(readings, "items times frames times samples")

        job = job_for(resolved, instrument, hints)
        job = job._replace(seconds=job.seconds + readings * found.seconds_each, **found.job)
        if (
            reader.asks
            and not job.error
            and (cached := cached_readings(self.address, resolved, instrument, job.identity))
        ):
            cached = cached._replace(hints=cached.hints | {"persona": hints["persona"]})
            return self._rescoring(resolved, cached)._replace(name=job.name)
        return job

    def _names(self, spec: InstrumentSpec, resolved: ResolvedInstrument, hints: Row) -> Row:
        """The names that this launch gives. The checkpoints of one folder in it are one series."""
        found = {key: value for key, value in hints.items() if value is not None}
        if "folder" in found and "series" in found:
            folder = Path(found["folder"]).parent
            found["training"] = self._trainings.setdefault(folder, resolved.reader.revision)
        return found | _given_names(spec) | ({"persona": hints["persona"]} if spec.personas else {})

    def _steer(
        self, spec: InstrumentSpec, keys: Row, found: ResolvedReader, asked: Instrument
    ) -> Row:
        """Add the steering to the resolved keys, and return its hints. A dose of 0 adds nothing."""
        own = validate(SteeringSpec, spec.steering, "steering")
        if not found.shape:
            raise InputError(
                "steering changes a model's activations, which a server or a recording does not "
                'give access to. It needs reader.type = "transformers"'
            )
        targets = own.resolved_targets(asked)
        setting, hints = own.resolve(self._planning, keys["reader"], found.shape)
        if not own.dose:
            return {}
        keys["reader"] = keys["reader"] | {"steering": setting}
        keys |= {"steering": {"targets": targets}} if targets and not own.control else {}
        return hints

    def _rescoring(self, resolved: ResolvedInstrument, cached: CachedReadings) -> Job:
        self.inputs[cached.run_id] = cached.readings
        hints = rescoring_hints(cached.run_id, **cached.hints)
        job = job_for(resolved, self.inputs[resolved.instrument.id], hints)
        return job._replace(action="rescore")

    def _instrument_id(self, given: str | Row) -> str:
        for earlier, own in self._ids:
            if earlier == given:
                return own
        found = library.find(given, self.folder, self.address)
        self._ids.append((given, own := content_id(found)))
        self.inputs.setdefault(own, found)
        return own


def _given_names(spec: InstrumentSpec) -> Row:
    return validate(NamesSpec, spec.names or {}, "names").model_dump(exclude_none=True)


def _reader_keys(spec: InstrumentSpec) -> Any:
    """The keys of `[reader]` with the persona, and without those that planning finds anew."""
    if not isinstance(spec.reader, dict):
        return spec.reader
    type_ = READERS.get(str(spec.reader.get("type")).lower())
    keys = {key: x for key, x in spec.reader.items() if not type_ or key not in type_.derived}
    if not spec.personas:
        return keys
    if "system" in keys:
        raise InputError(
            "give [personas] or reader.system, not both: a persona is a system message with a name"
        )
    if type_ and not type_.asks:
        raise InputError(
            "recorded readings were asked elsewhere, so they cannot be given [personas]"
        )
    return keys | ({"system": spec.personas["text"]} if spec.personas["text"].strip() else {})
