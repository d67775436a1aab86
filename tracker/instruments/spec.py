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
from tracker.inputs.usage import Usage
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
from tracker.instruments.earlier import earlier_readings
from tracker.instruments.local_models import LocalModels
from tracker.instruments.readers import READERS, ModelSpec, RecordedSpec, TransformersSpec
from tracker.instruments.readings_file import read_readings
from tracker.jobs import Job, make_job
from tracker.rows import Row
from tracker.store import urls
from tracker.store.instruments import content_id
from tracker.text import digest

# Raised by hand when a correction changes results, so that older runs are no longer reused.
RESULT_VERSION = 2
_USUAL = Thresholds()
_STORED_BYTES_OF_A_READING = 1500
_NO_PREFILL = "the server does not continue a begun reply"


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
    whole: tuple[str, ...] = ("frames", "reader.extra_body")

    def __init__(self, folder: Path, address: urls.Address) -> None:
        self._folder, self._address = folder, address
        self._ids: dict[str, str] = {}
        self._labels: dict[str, str] = {}  # of recorded readings
        self._models = LocalModels(folder)
        self.usage = Usage()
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
            resolved, hints = reader.resolve(self._models)
            self.usage.keys(spec.reader, reader.idle(resolved), "reader")
            idle = {} if resolved.get("continues", True) else {"prefill": _NO_PREFILL}
            self.usage.keys(["prefill"] * bool(instrument.prefill), idle, instrument.name)
        readings = len(instrument.items) * len(frames) * resolved.get("samples", 1)
        settings.READINGS.check(readings, "items times frames times samples")
        whole: Row = {
            "kind": "instrument",
            "frames": frames,
            "reader": resolved,
            "audit": dict(vars(limits)),
        }
        if isinstance(reader, RecordedSpec):
            return job_for(whole, instrument, instrument_id, hints)
        whole["prompt_version"] = PROMPT_VERSION
        hints["shown_revision"] = reader.revision
        job = job_for(whole, instrument, instrument_id, hints)
        if "error" not in hints and (earlier := earlier_readings(self._address, job, instrument)):
            source, self.inputs[source] = earlier
            return job._replace(hints={"readings": source, "source_run_id": source})
        return job._replace(**_reading_cost(job, readings, resolved))

    def _recorded(
        self, reader: RecordedSpec, instrument_id: str, wanted: list[str] | None
    ) -> tuple[list[str], Row, Row]:
        if (key := (reader.path, instrument_id)) not in self._files:
            path = locate(self._folder, reader.path)
            self._files[key] = read_readings(path, self.inputs[instrument_id])
        readings = self._files[key]
        frames = _chosen(wanted, tuple(dict.fromkeys(r.frame for r in readings)), reader.path)
        readings = [reading for reading in readings if reading.frame in frames]
        data = digest([reading[:-2] for reading in readings])  # they name no server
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
        (reader.get("model") or hints["model"])
        + (f"@{given}" if (given := hints.get("shown_revision")) else ""),
        *settings_words(resolved, instrument),
    ]
    # A second or more: each run is stored as soon as it is done.
    readings = len(instrument.items) * len(resolved["frames"]) * reader.get("samples", 1)
    disk = _STORED_BYTES_OF_A_READING * readings
    return make_job(resolved, RESULT_VERSION, " ".join(words), seconds=1.0, disk=disk, hints=hints)


def _reading_cost(job: Job, readings: int, reader: Row) -> Row:
    """A local model is costed on two CPU cores, and a server at a second for each request."""
    thought = reader.get("think_tokens", 0)
    if "parameters" not in job.hints:
        each = (1 + thought / 50) / job.hints.get("concurrency", 1)
    else:  # about 30 tokens of each prompt are its own, and a thought is some times slower
        each = 2 * job.hints["parameters"] * (30 + 5 * thought) / 1e11
    seconds = 1.0 if "error" in job.hints else 1 + readings * each
    return {"seconds": seconds, "memory": job.hints.get("bytes", 0)}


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
    if "top_logprobs" in given:
        words.append(f"top_logprobs={given['top_logprobs']}")
    if "extra_body" in given:
        words.append(
            f"extra_body={','.join(sorted(given['extra_body']))}#{digest(given['extra_body'])[:4]}"
        )
    return words


def _chosen(wanted: list[str] | None, available: tuple[str, ...], owner: str) -> list[str]:
    for frame in wanted or ():
        if frame not in available:
            raise InputError(
                f"frames: {owner} has no frame {frame!r}. Choose from: {', '.join(available)}"
            )
    return [frame for frame in available if not wanted or frame in wanted]
