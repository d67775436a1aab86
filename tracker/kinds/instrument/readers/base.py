"""The interface of a type of reader, and the keys that all readers of a model share.

A type is a pydantic model of the `[reader]` table's keys. The least that a new one needs is to
derive from `ModelReader` and give `make`.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import AfterValidator, Field

from tracker.core.registry import Registry
from tracker.core.rows import Row
from tracker.core.secrets import masked
from tracker.core.text import digest, suggest
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.prompts import USUAL_WORDING, WORDINGS
from tracker.engine.instruments.readings import Asking, Reader
from tracker.specs.planning import Planning
from tracker.specs.usage import Usage
from tracker.specs.validation import AnyCase, Name, Real, Strict, Text, Whole

READERS: Registry[type["ReaderType"]] = Registry(
    "reader.type",
    "tracker.readers",
    f"{__name__}:ReaderType",
    {
        "transformers": "tracker.kinds.instrument.readers.local:TransformersReader",
        "openai": "tracker.kinds.instrument.readers.server:OpenAIReader",
        "recorded": "tracker.kinds.instrument.readers.recorded:RecordedReader",
    },
)


class Resolved(NamedTuple):
    """A reader's keys, parted into those that decide a run's result and those that do not.

    `settings` affect the readings, and are hashed. `hints`, such as a batch size, are not.
    """

    settings: Row
    hints: Mapping[str, Any] = {}
    seconds_each: float = 0.0  # a rough time for one reading
    job: Mapping[str, Any] = {}  # further fields of the run's Job
    shape: tuple[int, int] | None = None  # the model's depth and width, if it can be steered


class ReaderType(Strict):
    """One value of `reader.type`: its keys, and how to make the reader that they describe."""

    type: str

    result_version: ClassVar[int] = 1  # a plug-in raises it when a correction changes readings
    derived: ClassVar[tuple[str, ...]] = ()  # settings that `resolve` finds, and no user gives
    asks: ClassVar[bool] = True  # it puts our prompts to a model
    prefills: ClassVar[bool] = True  # it can begin the model's reply with our default prefill
    may_change: ClassVar[bool] = False  # other weights may come to stand behind the model's name

    def frames(self, planning: Planning, instrument: Instrument) -> tuple[Sequence[str], str]:
        """The frames that it can give, and what to call their owner in a message."""
        return instrument.frames, instrument.name

    def resolve(self, planning: Planning, instrument: Instrument, frames: list[str]) -> Resolved:
        raise NotImplementedError

    @classmethod
    def make(cls, settings: Row, hints: Mapping[str, Any], kept: dict[Any, Any]) -> Reader:
        """The reader itself. `kept` lasts from job to job, and can hold a loaded model."""
        raise NotImplementedError

    @classmethod
    def locate_model(cls, settings: Row, options: Row, kept: dict[Any, Any]) -> Row:
        """For verifying: the hints with which to read again. A TrackerError says why it cannot."""
        return {}

    @classmethod
    def unaided(cls, settings: Row) -> Row | None:
        """The hints with which a model that `may_change` is asked from a stored spec alone."""
        return None

    @classmethod
    def is_exact(cls, settings: Row) -> bool:
        """Whether two readings of one question agree to rounding in float32."""
        return True

    @classmethod
    def depends_on_company(cls, settings: Row) -> bool:
        """Whether a reading's rounding changes with the other questions that are read with it."""
        return False

    @classmethod
    def words(cls, settings: Row) -> list[str]:
        """For a run's name: each setting that is not at its default, as KEY=VALUE."""
        return [f"samples={settings['samples']}"] if settings.get("samples", 1) > 1 else []


def _wording(given: str) -> str:
    """A bundled wording's name, or a template of the user's own."""
    names = {"default": USUAL_WORDING, **WORDINGS}
    if (name := given.strip().lower().replace("-", "_")) in names:
        return name
    if "{" not in given:
        raise ValueError(f"it is no bundled wording, and no template. {suggest(given, names)}")
    fields = set(re.findall(r"\{(\w+)\}", given))
    if not {"item", "options"} <= fields <= {"item", "options", "task", "reply"}:
        raise ValueError("a template needs {item} and {options}, and may have {task} and {reply}")
    return given


class ModelReader(ReaderType):
    """A reader that asks a model. The keys that a subclass adds are part of a run's identity."""

    model: Name
    answer_style: Annotated[Literal["digits", "labels"], AnyCase] = "digits"
    wording: Annotated[Text, AfterValidator(_wording)] = "default"
    system: Text | None = Asking.system
    think_tokens: Annotated[Whole, Field(ge=0, le=1_000_000)] = Asking.think_tokens
    samples: Annotated[Whole, Field(ge=1)] = Asking.samples
    temperature: Annotated[Real, Field(ge=0, le=100)] = Asking.temperature
    top_p: Annotated[Real, Field(gt=0, le=1)] = Asking.top_p
    seed: Annotated[Whole, Field(ge=0, lt=2**63)] = Asking.seed

    unnamed: ClassVar[tuple[str, ...]] = ("type", "model")  # settings that `words` leaves out

    def resolve(self, planning: Planning, instrument: Instrument, frames: list[str]) -> Resolved:
        own = self.model_dump(exclude=set(ModelReader.model_fields))
        stored = masked(own)
        # Hints are not stored, and `make` gets these values among its settings again.
        secrets = {key: value for key, value in own.items() if stored.get(key) != value}
        return Resolved(self.shared(planning.usage) | stored, {"secrets": secrets})

    def draws_replies(self) -> bool:
        return False

    def shared(self, usage: Usage) -> Row:
        """The settings among the shared keys. Those that have no effect are noted in `usage`."""
        used = ["type", "model", "answer_style", *["system"] * (self.system is not None)]
        used += ["wording"] * (self.wording != "default")
        if self.draws_replies():
            used += ["samples", "temperature", "top_p", "seed"]
        elif self.think_tokens:
            used += [
                "think_tokens",
                "temperature",
                *["samples", "top_p", "seed"] * bool(self.temperature),
            ]
        why = "the temperature is 0" if self.think_tokens else "think_tokens is 0"
        sampling = {"samples", "temperature", "top_p", "seed"}
        idle = dict.fromkeys(
            sampling - set(used), f"such keys say how thoughts are drawn, and {why}"
        )
        usage.keys(self.model_fields_set & sampling, idle, "reader")
        return {key: getattr(self, key) for key in used}

    @classmethod
    def words(cls, settings: Row) -> list[str]:
        keys = (key for key in cls.model_fields if key in settings and key not in cls.unnamed)
        chosen = (key for key in keys if settings[key] != cls.model_fields[key].default)
        return [f"{key}={short(key, settings[key])}" for key in chosen]


def reader_of(settings: Row) -> type[ReaderType]:
    """The type of a stored run's reader. The base class stands in for a plug-in that is absent."""
    return READERS.get(settings["type"]) or ReaderType


def short(key: str, value: Any) -> str:
    if isinstance(value, dict):
        return f"{','.join(sorted(value))}#{digest(value)[:4]}"
    if key == "wording" and value not in WORDINGS:
        return f"own#{digest(value)[:4]}"
    if key == "system":
        return f"{value[:24]!r}#{digest(value)[:4]}" if len(value) > 24 else repr(value)
    return str(value)
