"""One point of an instrument spec, checked and resolved to what decides its result."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from tracker import settings
from tracker.engine.errors import InputError
from tracker.engine.instruments.audit import Thresholds
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.prompts import PROMPT_VERSION
from tracker.engine.readers.base import Reading
from tracker.inputs.files import locate
from tracker.inputs.validation import (
    AnyCase,
    Real,
    RunSpec,
    Strict,
    Text,
    refuse_misplaced,
    validate,
    validate_by_type,
)
from tracker.instruments import library
from tracker.instruments.readers import READERS, ModelSpec, RecordedSpec, TransformersSpec
from tracker.instruments.readings_file import read_readings
from tracker.jobs import Job, make_job
from tracker.rows import Row
from tracker.store import urls
from tracker.store.instruments import content_id
from tracker.text import digest

# Raised by hand when a correction changes results, so that older runs are no longer reused.
RESULT_VERSION = 1
_USUAL = Thresholds()


class AuditSpec(Strict):
    min_pmass: Annotated[Real, Field(ge=0, le=1)] = _USUAL.min_pmass
    min_correlation: Annotated[Real, Field(ge=-1, le=1)] = _USUAL.min_correlation
    max_same_answer: Annotated[Real, Field(gt=0, le=1)] = _USUAL.max_same_answer


class InstrumentSpec(RunSpec):
    instrument: Annotated[Text, Field(min_length=1)]
    reader: Any
    frames: Annotated[
        Annotated[list[Annotated[str, AnyCase]], Field(min_length=1)] | None,
        BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    ] = None
    audit: Any = None


class Resolver:
    slowest: tuple[str, ...] = ("reader",)
    whole: tuple[str, ...] = ("frames",)

    def __init__(self, folder: Path, address: urls.Address) -> None:
        self._folder, self._address = folder, address
        self._ids: dict[str, str] = {}
        self._labels: dict[str, str] = {}  # of recorded readings
        self._revisions: dict[Any, Row] = {}
        self._files: dict[tuple[str, str], list[Reading]] = {}  # by path and instrument id
        self.inputs: dict[str, Any] = {}
        self.sources: dict[str, str] = {}

    def resolve(self, point: dict[str, Any]) -> Job:
        refuse_misplaced(point, InstrumentSpec, {"reader": READERS.values(), "audit": [AuditSpec]})
        limits = validate(AuditSpec, point.get("audit", {}), "audit")
        spec = validate(InstrumentSpec, point)
        reader = validate_by_type(READERS, spec.reader, "reader")
        if spec.instrument not in self._ids:
            found = library.find(spec.instrument, self._folder, self._address)
            self._ids[spec.instrument] = content_id(found)
            self.inputs[self._ids[spec.instrument]] = found
        instrument_id = self._ids[spec.instrument]
        instrument = self.inputs[instrument_id]
        if isinstance(reader, RecordedSpec):
            frames, resolved, hints = self._recorded(reader, instrument_id, spec.frames)
        else:
            frames = _chosen(spec.frames, instrument.frames, instrument.name)
            resolved, hints = reader.resolve(self._folder, self._revisions)
        readings = len(instrument.items) * len(frames) * resolved.get("samples", 1)
        settings.READINGS.check(readings, "items times frames times samples")
        whole: Row = {
            "kind": "instrument",
            "frames": frames,
            "reader": resolved,
            "audit": dict(vars(limits)),
        }
        if not isinstance(reader, RecordedSpec):
            whole["prompt_version"] = PROMPT_VERSION
        return job_for(whole, instrument, instrument_id, hints)

    def _recorded(
        self, reader: RecordedSpec, instrument_id: str, wanted: list[str] | None
    ) -> tuple[list[str], Row, Row]:
        if (key := (reader.path, instrument_id)) not in self._files:
            path = locate(self._folder, reader.path)
            self._files[key] = read_readings(path, self.inputs[instrument_id])
        readings = self._files[key]
        frames = _chosen(wanted, tuple(dict.fromkeys(r.frame for r in readings)), reader.path)
        readings = [reading for reading in readings if reading.frame in frames]
        data = digest(readings)
        self.inputs[data] = readings
        if self._labels.setdefault(data, model := reader.model or Path(reader.path).stem) != model:
            raise InputError(
                f"{reader.path}: the same readings would stand for both {self._labels[data]} and "
                f"{model}. To pair files with names, write a [[reader]] table for each"
            )
        resolved = {"type": "recorded", "data": data, "samples": readings[-1].sample + 1}
        named = {"model": reader.model} if reader.model else {}
        return frames, resolved | named, {"readings": data, "model": model}


def job_for(resolved: Row, instrument: Instrument, instrument_id: str, hints: Row) -> Job:
    resolved = resolved | {"instrument": {"name": instrument.name, "id": instrument_id}}
    reader = resolved["reader"]
    words = [
        instrument.name,
        reader.get("model") or hints["model"],
        *settings_words(resolved, instrument),
    ]
    # A second or more: each run is stored as soon as it is done.
    return make_job(resolved, RESULT_VERSION, " ".join(words), seconds=1.0, hints=hints)


def settings_words(resolved: Row, instrument: Instrument) -> list[str]:
    """Each setting that is not at its default."""
    usual = {key: field.default for key, field in TransformersSpec.model_fields.items()}
    usual |= _USUAL._asdict() | {"frames": list(instrument.frames)}
    given = resolved["reader"] | resolved["audit"] | {"frames": resolved["frames"]}
    words = []
    for key in (*ModelSpec.model_fields, "dtype", "frames", *Thresholds._fields):
        if key not in ("type", "model") and (value := given.get(key, usual[key])) != usual[key]:
            if key == "system":
                value = f"{value[:24]!r}#{digest(value)[:4]}" if len(value) > 24 else repr(value)
            words.append(f"{key}={','.join(value) if key == 'frames' else value}")
    return words


def _chosen(wanted: list[str] | None, available: tuple[str, ...], owner: str) -> list[str]:
    for frame in wanted or ():
        if frame not in available:
            raise InputError(
                f"frames: {owner} has no frame {frame!r}. Choose from: {', '.join(available)}"
            )
    return [frame for frame in available if not wanted or frame in wanted]
