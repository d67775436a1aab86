"""Making the job of a resolved spec, with the name by which its run is shown."""

from collections.abc import Mapping
from typing import Any

from tracker.core.jobs import Job, make_job
from tracker.core.rows import Row
from tracker.core.text import digest
from tracker.engine.instruments.audit import Thresholds
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.readings import NO_PERSONA
from tracker.kinds import INSTRUMENT
from tracker.kinds.instrument.spec.resolved import Names, ResolvedInstrument

_BYTES_PER_READING = 1500


def job_for(spec: ResolvedInstrument, instrument: Instrument, hints: Mapping[str, Any]) -> Job:
    """The job of a resolved spec. `instrument` is the version that it names."""
    hints, words = _with_own_names(spec, hints), settings_words(spec, instrument)
    model = hints.get("path") or spec.reader.model or hints["model"]
    for key, label, name in (
        ("system", "persona", hints.get("persona")),
        ("vector", "vector", hints.get("vector_name")),
    ):
        words = [f"{label}={name}" if name and w.startswith(f"{key}=") else w for w in words]
    return make_job(
        spec.to_json(),
        INSTRUMENT.result_version,
        " ".join([instrument.name, "@".join(filter(None, [model, hints.get("revision")])), *words]),
        seconds=1.0,  # at least, so that each run is stored as soon as it is done
        disk=_BYTES_PER_READING * spec.count_readings(instrument),
        hints=hints,
    )


def rescoring_hints(run_id: str, **more: Any) -> Row:
    """The hints of a job that scores a stored run's readings, which are the input of that id."""
    return {"readings": run_id, "source_run_id": run_id, **more}


def settings_words(spec: ResolvedInstrument, instrument: Instrument) -> list[str]:
    """Each setting that is not at its default, as KEY=VALUE."""
    words = spec.reader.reader_type.words(spec.reader.to_json())
    if spec.frames != list(instrument.frames):
        words.append(f"frames={','.join(spec.frames)}")
    if spec.items:
        words.append(f"items={len(spec.items)}#{digest(spec.items)[:4]}")
    limits = zip(Thresholds._fields, spec.thresholds, Thresholds(), strict=True)
    return words + [f"{key}={value}" for key, value, default in limits if value != default]


def _with_own_names(spec: ResolvedInstrument, hints: Mapping[str, Any]) -> Row:
    """The hints with the spec's names, and none from a run whose readings are reused."""
    own = spec.names.to_json()
    if spec.reader.retrained:
        own["series"] = hints.get("series")
    if spec.reader.system is None and hints.get("persona") == NO_PERSONA:
        own["persona"] = NO_PERSONA
    return {key: x for key, x in hints.items() if key not in Names.model_fields} | own
