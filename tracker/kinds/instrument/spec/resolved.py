"""The resolved spec of an instrument run: all that decides its result, as typed objects."""

import builtins
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import Field, PlainSerializer, PlainValidator

from tracker.core.jobs import Job, Record
from tracker.core.resolved import Resolved, ResolvedSpec, flat_params
from tracker.core.rows import Row
from tracker.core.text import digest, stored_json
from tracker.engine.instruments.audit import Thresholds
from tracker.engine.instruments.frames import frames_of
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.prompts import questions
from tracker.engine.instruments.readings import Asking, Question
from tracker.kinds.instrument.readers.base import ReaderType, abbreviate, reader_of
from tracker.kinds.instrument.spec.steering import OF_A_RUN

T = TypeVar("T")
# Not converted, since 1 and 1.0 hash differently, and a plug-in's key may have one of our names.
AsGiven = Annotated[T, PlainValidator(lambda value: value), PlainSerializer(lambda value: value)]

_CHECKPOINT_NAMES = ("names.path", "names.step", "names.series", "names.training")


class InstrumentVersion(Resolved):
    name: str
    id: str


class Steering(Resolved):
    """A steering vector and its dose. It comes from `pairs`, a `vector` or a `control`'s seed."""

    layers: list[int]
    dose: AsGiven[float]
    kl: AsGiven[float]
    pairs: str | None = None
    vector: str | None = None
    control: int | None = None


class SteeringTargets(Resolved):
    """The sign in which a positive dose is meant to move each dimension."""

    targets: dict[str, int] | None = None


class Retrained(Resolved):
    """The round of a retraining run whose weights were read, and the model that it began with."""

    base_model: str
    base_revision: str
    weights: str
    round: int


class ReaderSettings(Resolved):
    """The settings of `[reader]` that affect the readings. A type of reader may add others."""

    type: str
    model: AsGiven[str | None] = None
    revision: AsGiven[str | None] = None
    base_model: AsGiven[str | None] = None  # these two if the model is an adapter
    base_revision: AsGiven[str | None] = None
    base_url: AsGiven[str | None] = None
    served: AsGiven[str | None] = None  # set once a server has had another model under this name
    data: AsGiven[str | None] = None  # the hash of recorded readings
    answer_style: AsGiven[str | None] = None
    wording: AsGiven[str | None] = None
    system: AsGiven[str | None] = None
    think_tokens: AsGiven[int] = 0
    samples: AsGiven[int] = 1
    read: AsGiven[str] = "logprobs"
    steering: Steering | None = None
    retrained: Retrained | None = None

    @property
    def reader_type(self) -> builtins.type[ReaderType]:
        return reader_of(self.type)

    @property
    def draws_replies(self) -> bool:
        """Whether answers are counted in sampled replies, and not read as log-probabilities."""
        return self.read == "replies"

    @property
    def is_exact(self) -> bool:
        """Whether two readings of one question agree to rounding in float32."""
        return self.reader_type.is_exact(self.to_json())

    @property
    def endpoint(self) -> str:
        """A hash of the settings by which a server chooses a model."""
        return digest(self.reader_type.endpoint(self.to_json()))

    @property
    def asking(self) -> Asking:
        """The system message, and the settings for sampling."""
        given = self.to_json()
        return Asking(**{f.name: given[f.name] for f in fields(Asking) if f.name in given})

    def without(self, *keys: str) -> Row:
        return {key: value for key, value in self.to_json().items() if key not in keys}


class Names(Resolved):
    """The names under which a run's results are shown.

    They are part of its identity. So a changed name gives a new run, which is scored from the
    stored readings, and no result is shown under a name from another launch.
    """

    persona: str | None = None
    model: str | None = None
    path: str | None = None
    step: int | None = None
    series: str | None = None
    training: str | None = None  # tells apart the series of checkpoints that one folder has held
    vector_name: str | None = None


class ResolvedInstrument(ResolvedSpec):
    """One version of an instrument, put to one model in one way."""

    kind: str
    audit: dict[str, AsGiven[float]]
    items: list[str] | None = None  # None stands for all of them
    frames: list[str]
    reader: ReaderSettings
    prompt_version: int | None = None  # None for readings that were made elsewhere
    steering: SteeringTargets | None = None
    names: Names = Field(default_factory=Names)
    instrument: InstrumentVersion

    dependent_keys: ClassVar = {
        "reader.path": ["reader.data", "names.model"],
        "reader.data": ["names.model"],
        "reader.system": ["names.persona"],
        "reader.adapter": _CHECKPOINT_NAMES,
        "reader.revision": _CHECKPOINT_NAMES,
        "steering.pairs": ["steering.vector", "names.vector_name"],
        "steering.vector": ["names.vector_name"],
        "personas.*": ["reader.system", "names.persona"],
        "dimensions": ["items"],
        "max_options": ["items"],
        "sample_questions": ["items"],
        "instrument": ["items"],
        "reader.model": [
            *("reader.revision", "reader.base_model", "reader.base_revision", "reader.served"),
            *_CHECKPOINT_NAMES,
        ],
    }

    @classmethod
    def of_job(cls, job: Job) -> Self:
        return cls.model_validate(stored_json(job.spec))

    @classmethod
    def with_stored_names(cls, record: Record) -> Self:
        """A finished run's spec with its names, which earlier releases kept only in its columns.

        They did not record which checkpoints were launched together, so each is its own training.
        """
        spec, (row,) = cls.model_validate(record.spec), record.rows["instrument_run"]
        if spec.names.to_json():
            return spec
        given, system = dict(row), spec.reader.system
        if system is not None and row["persona"] == default_persona_name(system):
            given["persona"] = None
        if row["path"] and row["series"]:
            given["training"] = spec.reader.revision
        return spec.with_names(given)

    def changed(self, **keys: Any) -> Self:
        """A copy with these top-level keys replaced. None removes a key."""
        kept = {key: value for key, value in self.to_json().items() if key not in keys}
        return self.model_validate(kept | {key: x for key, x in keys.items() if x is not None})

    def with_names(self, given: Mapping[str, Any]) -> Self:
        """A copy with those of the given names that apply to its reader, and no others."""
        reader = self.reader
        applies = {
            "persona": reader.system is not None,
            "model": reader.model is None,
            "vector_name": bool(reader.steering and not reader.steering.control),
        }
        names = {
            key: given[key]
            for key in Names.model_fields
            if given.get(key) is not None and applies.get(key, not reader.retrained)
        }
        return self.changed(names=names or None)

    @property
    def thresholds(self) -> Thresholds:
        return Thresholds(**self.audit)

    def count_questions(self, instrument: Instrument) -> int:
        return sum(len(frames_of(i, self.frames)) for i in instrument.part(self.items).items)

    def count_readings(self, instrument: Instrument) -> int:
        return self.count_questions(instrument) * self.reader.samples

    def questions(self, instrument: Instrument) -> list[Question]:
        """Every question that it puts to its model."""
        reader, asked = self.reader, instrument.part(self.items)
        style, thinking = reader.answer_style or "labels", bool(reader.think_tokens)
        prefill = reader.reader_type.prefills
        return questions(asked, self.frames, style, thinking, prefill, reader.wording)

    def first_new_question(
        self, own: Instrument, new: Instrument, items: Sequence[str] | None
    ) -> Question | None:
        """A question that these items of a new version ask, and that its `own` version did not."""
        asked = {question[:5] for question in self.questions(own)}
        wanted = self.changed(items=items).questions(new)
        return next((question for question in wanted if question[:5] not in asked), None)

    def written(self, record: Record) -> Row:
        """A steered run's `[steering]` takes its vector from the run itself."""
        if not record.finished:
            return self.to_json()
        spec = self.with_stored_names(record).to_json()
        if steering := self.reader.steering:
            del spec["reader"]["steering"]
            dosing = steering.model_dump(exclude_unset=True, exclude={"pairs", "vector"})
            targets = self.steering.to_json() if self.steering else {}
            spec["steering"] = {"vector": OF_A_RUN + record.run["run_id"], **dosing, **targets}
        return spec

    def params(self) -> Row:
        return flat_params(self.to_json(), short="reader")


def default_persona_name(system: str) -> str:
    """What a system message is called where the spec gives it no name."""
    return abbreviate("system", system).strip("'")
