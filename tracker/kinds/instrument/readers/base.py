"""The interface of a type of reader, and the keys that all readers of a model share.

A type is a pydantic model of the `[reader]` table's keys. The least that a new one needs is to
derive from `ModelReader` and give `make`.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import AfterValidator, Field

from tracker.core.registry import VERSION_KEY, Registry
from tracker.core.rows import Row
from tracker.core.secrets import MASK, masked
from tracker.core.text import digest, suggest, to_json
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.prompts import USUAL_WORDING, WORDINGS
from tracker.engine.instruments.readings import Asking, Reader
from tracker.errors import TrackerError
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


class ResolvedReader(NamedTuple):
    """A reader's keys, split into those that decide a run's result and those that do not.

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
    folder_keys: ClassVar[tuple[str, ...]] = ()  # keys that may be a glob of folders

    def frames(self, planning: Planning, instrument: Instrument) -> tuple[Sequence[str], str]:
        """The frames that it can give, and what to call their owner in a message."""
        return instrument.frames, instrument.name

    def items(self, planning: Planning, instrument: Instrument, asked: Instrument) -> list[str]:
        """The ids of the items that it can give, from the `asked` part of an instrument."""
        return [item.id for item in asked.items]

    def resolve(
        self, planning: Planning, instrument: Instrument, frames: list[str]
    ) -> ResolvedReader:
        """Check the keys, and find all that decides the readings, such as a model's revision."""
        raise NotImplementedError

    @classmethod
    def make(cls, settings: Row, hints: Mapping[str, Any], cache: dict[Any, Any]) -> Reader:
        """Make the reader itself. `cache` lasts from job to job, and can hold a loaded model."""
        raise NotImplementedError

    @classmethod
    def locate_model(cls, settings: Row, options: Row, cache: dict[Any, Any]) -> Row:
        """For verifying: the hints with which to read again. A TrackerError says why it cannot."""
        return {}

    @classmethod
    def recheck_hints(cls, settings: Row) -> Row:
        """The hints with which a model that `may_change` is asked from a stored spec alone.

        A TrackerError says why it cannot be.
        """
        if MASK in to_json(cls.endpoint(settings)):
            raise TrackerError("its settings had a secret, which is not stored")
        return {}

    @classmethod
    def endpoint(cls, settings: Row) -> Row:
        """The settings that choose a model which `may_change`: its name and the type's own keys."""
        own = cls.model_fields.keys() - ModelReader.model_fields.keys()
        return {key: settings.get(key) for key in {"type", "model", VERSION_KEY, *own}}

    @classmethod
    def requests_per_reading(cls, settings: Row) -> int:
        """For a dry run: the least number of requests that one reading sends to a server."""
        return 0

    @classmethod
    def is_exact(cls, settings: Row) -> bool:
        """Whether two readings of one question agree to rounding in float32."""
        return True

    @classmethod
    def depends_on_batch(cls, settings: Row) -> bool:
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
    reuse_unchecked: bool = False  # reuse stored runs even if the model cannot be asked again

    derived: ClassVar[tuple[str, ...]] = ("served",)
    unnamed: ClassVar[tuple[str, ...]] = ("type", "model")  # settings that `words` leaves out

    def resolve(
        self, planning: Planning, instrument: Instrument, frames: list[str]
    ) -> ResolvedReader:
        own = self.model_dump(exclude=set(ModelReader.model_fields))
        stored = masked(own)
        # Hints are not stored, and `make` gets these values among its settings again.
        secrets = {key: value for key, value in own.items() if stored.get(key) != value}
        return ResolvedReader(self.shared(planning.usage) | stored, {"secrets": secrets})

    def draws_replies(self) -> bool:
        """Whether it counts answers in sampled replies, for want of log-probabilities."""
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
        idle |= {} if self.may_change else {"reuse_unchecked": "this reader's model cannot change"}
        usage.keys(self.model_fields_set & {*sampling, "reuse_unchecked"}, idle, "reader")
        return {key: getattr(self, key) for key in used}

    @classmethod
    def words(cls, settings: Row) -> list[str]:
        keys = (key for key in cls.model_fields if key in settings and key not in cls.unnamed)
        chosen = (key for key in keys if settings[key] != cls.model_fields[key].default)
        return [f"{key}={abbreviate(key, settings[key])}" for key in chosen]


def reader_of(name: str) -> type[ReaderType]:
    """The type of reader with this name. The base class stands in for a plug-in that is absent."""
    return READERS.get(name) or ReaderType


def abbreviate(key: str, value: Any) -> str:
    """A setting's value as a run's name shows it. A long one is cut, and ends in its hash."""
    if isinstance(value, dict):
        return f"{','.join(sorted(value))}#{digest(value)[:4]}"
    if key == "wording" and value not in WORDINGS:
        return f"own#{digest(value)[:4]}"
    if key == "system":
        return f"{value[:24]!r}#{digest(value)[:4]}" if len(value) > 24 else repr(value)
    return str(value)
