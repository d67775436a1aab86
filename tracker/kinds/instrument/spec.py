"""One point of an instrument spec, checked and resolved to what decides its result."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from tracker import settings
from tracker.core.jobs import Job, make_job
from tracker.core.kind import Resolver
from tracker.core.rows import Row
from tracker.engine.instruments.audit import Thresholds
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.prompts import PROMPT_VERSION
from tracker.errors import InputError
from tracker.kinds.instrument import library
from tracker.kinds.instrument.earlier import earlier_readings
from tracker.kinds.instrument.kind import KIND
from tracker.kinds.instrument.readers.base import READERS, Planning
from tracker.kinds.instrument.storage import content_id
from tracker.specs.usage import Usage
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
from tracker.store.urls import Address

_USUAL = Thresholds()
_STORED_BYTES_OF_A_READING = 1500


class AuditSpec(Strict):
    """The keys of a spec's `[audit]` table, which are the audit's thresholds."""

    min_pmass: Annotated[Real, Field(ge=0, le=1)] = _USUAL.min_pmass
    min_correlation: Annotated[Real, Field(ge=-1, le=1)] = _USUAL.min_correlation
    max_same_answer: Annotated[Real, Field(gt=0, le=1)] = _USUAL.max_same_answer


class InstrumentSpec(RunSpec):
    """The top-level keys of a spec for an instrument run."""

    instrument: Annotated[Text, Field(min_length=1)]
    reader: Any
    frames: Annotated[
        Annotated[list[Annotated[str, AnyCase]], Field(min_length=1)] | None,
        BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    ] = None
    audit: Any = None


class InstrumentResolver(Resolver):
    """Turns the points of an instrument spec into jobs."""

    slowest = ("reader",)
    whole = ("frames", "reader.extra_body")

    def __init__(self, folder: Path, address: Address) -> None:
        super().__init__(folder, address)
        self._planning = Planning(folder, self.inputs, Usage())
        self._ids: dict[str, str] = {}  # of each instrument, by what the spec calls it

    def warnings(self) -> Iterable[str]:
        return self._planning.usage.warnings()

    def resolve(self, point: Row) -> Job:
        refuse_misplaced(point, InstrumentSpec, {"reader": READERS.values(), "audit": [AuditSpec]})
        limits = validate(AuditSpec, point.get("audit", {}), "audit")
        spec = validate(InstrumentSpec, point)
        reader = validate_by_type(READERS, spec.reader, "reader")
        instrument_id = self._instrument_id(spec.instrument)
        instrument = self.inputs[instrument_id]
        frames = _chosen(spec.frames, *reader.frames(self._planning, instrument))
        found = reader.resolve(self._planning, instrument, frames)
        resolved: Row = {"kind": KIND.name, "frames": frames, "reader": found.settings}
        resolved["audit"] = dict(vars(limits))
        resolved |= {"prompt_version": PROMPT_VERSION} if reader.asks else {}
        readings = _readings(resolved, instrument)
        settings.READINGS.check(readings, "items times frames times samples")

        job = job_for(resolved, instrument, instrument_id, found.hints)
        to_read = job._replace(seconds=job.seconds + readings * found.seconds_each, **found.job)
        if reader.asks and not to_read.error:
            earlier = earlier_readings(self.address, job, instrument)
            if earlier:
                source, self.inputs[source] = earlier
                return job._replace(hints=from_stored(source), action="rescore")
        return to_read

    def _instrument_id(self, name: str) -> str:
        if name not in self._ids:
            found = library.find(name, self.folder, self.address)
            self._ids[name] = content_id(found)
            self.inputs.setdefault(self._ids[name], found)
        return self._ids[name]


def job_for(
    resolved: Row, instrument: Instrument, instrument_id: str, hints: Mapping[str, Any]
) -> Job:
    """The job that scores this version of an instrument. `resolved` is the rest of its spec."""
    resolved = resolved | {"instrument": {"name": instrument.name, "id": instrument_id}}
    model = "@".join(
        filter(None, [resolved["reader"].get("model") or hints["model"], hints.get("revision")])
    )
    return make_job(
        resolved,
        KIND.result_version,
        " ".join([instrument.name, model, *settings_words(resolved, instrument)]),
        seconds=1.0,  # at least, so that each run is stored as soon as it is done
        disk=_STORED_BYTES_OF_A_READING * _readings(resolved, instrument),
        hints=hints,
    )


def from_stored(run_id: str, **more: Any) -> Row:
    """The hints of a job that scores a stored run's readings, which are the input of that id."""
    return {"readings": run_id, "source_run_id": run_id, **more}


def settings_words(resolved: Row, instrument: Instrument) -> list[str]:
    """Each setting that is not at its default, as KEY=VALUE."""
    words = READERS[resolved["reader"]["type"]].words(resolved["reader"])
    if resolved["frames"] != list(instrument.frames):
        words.append(f"frames={','.join(resolved['frames'])}")
    limits = ((key, resolved["audit"][key], usual) for key, usual in _USUAL._asdict().items())
    return words + [f"{key}={value}" for key, value, usual in limits if value != usual]


def _readings(resolved: Row, instrument: Instrument) -> int:
    return len(instrument.items) * len(resolved["frames"]) * resolved["reader"].get("samples", 1)


def _chosen(wanted: list[str] | None, available: Sequence[str], owner: str) -> list[str]:
    for frame in wanted or ():
        if frame not in available:
            raise InputError(
                f"frames: {owner} has no frame {frame!r}. Choose from: {', '.join(available)}"
            )
    return [frame for frame in available if not wanted or frame in wanted]
