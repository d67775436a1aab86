"""One point of an instrument spec, checked and resolved to what decides its result."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from tracker import settings
from tracker.core.address import Address
from tracker.core.jobs import Job, identity_of, make_job
from tracker.core.resolver import Resolver
from tracker.core.rows import Row
from tracker.core.text import digest, suggest
from tracker.engine.instruments.audit import Thresholds
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.prompts import PROMPT_VERSION
from tracker.errors import InputError
from tracker.kinds import INSTRUMENT
from tracker.kinds.instrument import library
from tracker.kinds.instrument.compute import columns as treatments
from tracker.kinds.instrument.readers.base import READERS, Resolved, reader_of
from tracker.kinds.instrument.spec import resolved as names
from tracker.kinds.instrument.spec.reading_cache import Earlier, earlier_readings
from tracker.kinds.instrument.spec.steering import SteeringSpec
from tracker.kinds.instrument.store.instruments import content_id
from tracker.specs.planning import Planning
from tracker.specs.validation import (
    AnyCase,
    Real,
    RunSpec,
    Strict,
    Text,
    refuse_misplaced,
    validate,
    validate_by_type,
)

_USUAL = Thresholds()
_STORED_BYTES_OF_A_READING = 1500


class AuditSpec(Strict):
    """The keys of a spec's `[audit]` table, which are the audit's thresholds."""

    min_pmass: Annotated[Real, Field(ge=0, le=1)] = _USUAL.min_pmass
    min_correlation: Annotated[Real, Field(ge=-1, le=1)] = _USUAL.min_correlation
    max_same_answer: Annotated[Real, Field(gt=0, le=1)] = _USUAL.max_same_answer


def _name_or_table(given: Any) -> str | Row:
    if isinstance(given, bool) or not isinstance(given, dict | str | int | float) or given == "":
        raise ValueError("expected a name, a file or a table of the instrument's keys")
    return given if isinstance(given, dict) else str(given)


Names = Annotated[
    Annotated[list[Text], Field(min_length=1)] | None,
    BeforeValidator(lambda given: given if isinstance(given, list | None) else [given]),
]


class InstrumentSpec(RunSpec):
    """The top-level keys of a spec for an instrument run."""

    instrument: Annotated[Any, AfterValidator(_name_or_table)]
    reader: Any
    frames: Annotated[
        Annotated[list[Annotated[str, AnyCase]], Field(min_length=1)] | None,
        BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    ] = None
    dimensions: Names = None
    items: Names = None
    personas: Any = None  # one of them, as `treatments.expanded` gives it
    steering: Any = None
    audit: Any = None
    names: Any = None  # these two as a stored run's spec has them
    prompt_version: int | None = None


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
        self._ids: list[
            tuple[Any, str]
        ] = []  # of each instrument, after what the spec gives for it
        self._trainings: dict[Path, str] = {}  # by folder, the first checkpoint of this launch

    def grids(self, grid: Row) -> list[Row]:
        return treatments.expanded(grid, self.folder)

    def warnings(self) -> Iterable[str]:
        return self._planning.usage.warnings()

    def resolve(self, point: Row) -> Job:
        refuse_misplaced(
            point,
            InstrumentSpec,
            {"reader": READERS.values(), "audit": [AuditSpec], "steering": [SteeringSpec]},
        )
        limits = validate(AuditSpec, point.get("audit", {}), "audit")
        spec = validate(InstrumentSpec, point)
        instrument_id = self._instrument_id(spec.instrument)
        resolved: Row = {"kind": INSTRUMENT.name, "audit": dict(vars(limits))}
        resolved |= _part(spec, self.inputs[instrument_id])
        if spec.prompt_version not in (None, PROMPT_VERSION):
            why = "prompts are worded as this tracker words them"
            self._planning.usage.keys(["prompt_version"], {"prompt_version": why})
        return self._as_stored(spec, resolved, instrument_id) or self._to_read(
            spec, resolved, instrument_id
        )

    def _as_stored(self, spec: InstrumentSpec, resolved: Row, instrument_id: str) -> Job | None:
        """The job of a stored run's own spec, if stored readings answer it.

        Then the model's folder, server or key need not be at hand.
        """
        reader, instrument = spec.reader, self.inputs[instrument_id]
        given = isinstance(spec.instrument, dict) and "id" in spec.instrument
        if not (given and spec.frames and isinstance(reader, dict)) or spec.prompt_version not in (
            None,
            PROMPT_VERSION,
        ):
            return None
        if spec.personas or (spec.steering and "steering" not in reader):
            return None
        resolved = resolved | ({"steering": spec.steering} if spec.steering else {})
        try:
            json.dumps(reader)
            if READERS.unavailable_reason(reader):
                return None
        except (TypeError, KeyError):  # not as a run stores it
            return None
        resolved = resolved | {"frames": spec.frames, "reader": reader}
        resolved |= {"prompt_version": PROMPT_VERSION} if READERS[reader["type"]].asks else {}
        resolved = names.named(resolved, _given_names(spec))
        if "model" not in reader and "model" not in resolved.get("names", {}):
            return None
        identity = identity_of(
            _whole(resolved, instrument, instrument_id), INSTRUMENT.result_version
        )
        found = earlier_readings(self.address, resolved, instrument, identity, itself=True)
        return found and self._rescoring(resolved, instrument_id, found)

    def _to_read(self, spec: InstrumentSpec, resolved: Row, instrument_id: str) -> Job:
        instrument, usage = self.inputs[instrument_id], self._planning.usage
        reader = validate_by_type(
            READERS, _with_persona(spec, _without_derived(spec)), "reader", usage
        )
        frames = _chosen(spec.frames, *reader.frames(self._planning, instrument))
        found = reader.resolve(self._planning, instrument, frames)
        resolved |= {"frames": frames, "reader": found.settings | READERS.stamp(reader.type)}
        resolved |= {"prompt_version": PROMPT_VERSION} if reader.asks else {}
        for key in reader.derived if "error" not in found.job else ():
            if spec.reader.get(key, found.settings.get(key)) != found.settings.get(key):
                usage.keys([key], {key: f"it is found to be {found.settings.get(key)}"}, "reader")
        hints = {**found.hints, "persona": spec.personas and spec.personas["name"]}
        if spec.steering is not None and "error" not in found.job:
            hints |= self._steer(spec, resolved, found, instrument.part(resolved.get("items")))
        resolved = names.named(resolved, self._names(spec, resolved, hints))
        readings = count_readings(resolved, instrument)
        settings.READINGS.check(readings, "items times frames times samples")

        job = job_for(resolved, instrument, instrument_id, hints)
        job = job._replace(seconds=job.seconds + readings * found.seconds_each, **found.job)
        if (
            reader.asks
            and not job.error
            and (earlier := earlier_readings(self.address, resolved, instrument, job.identity))
        ):
            earlier = earlier._replace(hints=earlier.hints | {"persona": hints["persona"]})
            return self._rescoring(resolved, instrument_id, earlier)._replace(name=job.name)
        return job

    def _names(self, spec: InstrumentSpec, resolved: Row, hints: Row) -> Row:
        """The names that this launch gives. The checkpoints of one folder in it are one series."""
        found = {key: value for key, value in hints.items() if value is not None}
        if "folder" in found and "series" in found:
            folder = Path(found["folder"]).parent
            found["training"] = self._trainings.setdefault(folder, resolved["reader"]["revision"])
        return found | _given_names(spec) | ({"persona": hints["persona"]} if spec.personas else {})

    def _steer(
        self, spec: InstrumentSpec, resolved: Row, found: Resolved, asked: Instrument
    ) -> Row:
        """Add the steering to a resolved spec, and return its hints. A dose of 0 adds nothing."""
        own = validate(SteeringSpec, spec.steering, "steering")
        if not found.shape:
            raise InputError(
                "steering changes a model's activations, which a server or a recording does not "
                "give "
                'access to. It needs reader.type = "transformers"'
            )
        targets = own.resolved_targets(asked)
        setting, hints = own.resolve(self._planning, resolved["reader"], found.shape)
        if not own.dose:
            return {}
        resolved["reader"] = resolved["reader"] | {"steering": setting}
        resolved |= {"steering": {"targets": targets}} if targets and not own.control else {}
        return hints

    def _rescoring(self, resolved: Row, instrument_id: str, earlier: Earlier) -> Job:
        self.inputs[earlier.run_id] = earlier.readings
        hints = from_stored(earlier.run_id, **earlier.hints)
        job = job_for(resolved, self.inputs[instrument_id], instrument_id, hints)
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
    return validate(names.Names, spec.names or {}, "names").model_dump(exclude_none=True)


def _without_derived(spec: InstrumentSpec) -> Any:
    """The keys of `[reader]`, without those of a stored spec that planning finds anew."""
    if not isinstance(spec.reader, dict):
        return spec.reader
    type_ = READERS.get(str(spec.reader.get("type")))
    return {
        key: value for key, value in spec.reader.items() if not type_ or key not in type_.derived
    }


def _with_persona(spec: InstrumentSpec, reader: Any) -> Any:
    if not spec.personas or not isinstance(reader, dict):
        return reader
    if "system" in reader:
        raise InputError(
            "give [personas] or reader.system, not both: a persona is a system message with a name"
        )
    if reader.get("type") == "recorded":
        raise InputError(
            "recorded readings were asked elsewhere, so they cannot be given [personas]"
        )
    return reader | ({"system": spec.personas["text"]} if spec.personas["text"].strip() else {})


def _part(spec: InstrumentSpec, instrument: Instrument) -> Row:
    """The resolved `items`, unless the spec asks for all.

    With both keys, an item must pass both.
    """
    if spec.dimensions and not instrument.ordinal:
        raise InputError(
            f"every item of {instrument.name} counts for every dimension, so choose a part of it "
            "with `items`"
        )
    items, known = (
        list(instrument.items),
        {"dimensions": instrument.dimensions, "items": [i.id for i in instrument.items]},
    )
    for key, wanted in ("dimensions", spec.dimensions), ("items", spec.items):
        names = {name.casefold(): name for name in known[key]} | {name: name for name in known[key]}
        for name in (
            name for name in wanted or () if name not in names and name.casefold() not in names
        ):
            raise InputError(
                f"{key}: {instrument.name} has no {key[:-1]} {name!r}. {suggest(name, known[key])}"
            )
        chosen = {names.get(name) or names[name.casefold()] for name in wanted or known[key]}
        if key == "items" and wanted and (outside := chosen - {item.id for item in items}):
            raise InputError(f"items: {min(outside)} belongs to none of the chosen dimensions")
        items = [
            i for i in items if not wanted or (i.id if key == "items" else i.dimension) in chosen
        ]
    return {"items": [item.id for item in items]} if len(items) < len(instrument.items) else {}


def _whole(resolved: Row, instrument: Instrument, instrument_id: str) -> Row:
    return resolved | {"instrument": {"name": instrument.name, "id": instrument_id}}


def job_for(
    resolved: Row, instrument: Instrument, instrument_id: str, hints: Mapping[str, Any]
) -> Job:
    """The job that scores this version of an instrument. `resolved` is the rest of its spec."""
    resolved, hints = _whole(resolved, instrument, instrument_id), names.as_hints(resolved, hints)
    reader, words = resolved["reader"], settings_words(resolved, instrument)
    model = "@".join(
        filter(
            None,
            [hints.get("path") or reader.get("model") or hints["model"], hints.get("revision")],
        )
    )
    named = {
        "system": ("persona", hints.get("persona")),
        "vector": ("vector", hints.get("vector_name")),
    }
    for key, (label, name) in named.items():
        words = [
            f"{label}={name}" if name and word.startswith(f"{key}=") else word for word in words
        ]
    return make_job(
        resolved,
        INSTRUMENT.result_version,
        " ".join([instrument.name, model, *words]),
        seconds=1.0,  # at least, so that each run is stored as soon as it is done
        disk=_STORED_BYTES_OF_A_READING * count_readings(resolved, instrument),
        hints=hints,
    )


def from_stored(run_id: str, **more: Any) -> Row:
    """The hints of a job that scores a stored run's readings, which are the input of that id."""
    return {"readings": run_id, "source_run_id": run_id, **more}


def settings_words(resolved: Row, instrument: Instrument) -> list[str]:
    """Each setting that is not at its default, as KEY=VALUE."""
    words = reader_of(resolved["reader"]).words(resolved["reader"])
    if resolved["frames"] != list(instrument.frames):
        words.append(f"frames={','.join(resolved['frames'])}")
    if items := resolved.get("items"):
        words.append(f"items={len(items)}#{digest(items)[:4]}")
    limits = ((key, resolved["audit"][key], usual) for key, usual in _USUAL._asdict().items())
    return words + [f"{key}={value}" for key, value, usual in limits if value != usual]


def count_readings(resolved: Row, instrument: Instrument) -> int:
    return (
        len(resolved.get("items") or instrument.items)
        * len(resolved["frames"])
        * resolved["reader"].get("samples", 1)
    )


def _chosen(wanted: list[str] | None, available: Sequence[str], owner: str) -> list[str]:
    for frame in wanted or ():
        if frame not in available:
            raise InputError(
                f"frames: {owner} has no frame {frame!r}. Choose from: {', '.join(available)}"
            )
    return [frame for frame in available if not wanted or frame in wanted]
