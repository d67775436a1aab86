"""The keys that a user can write in an instrument spec. A type of reader declares its own."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from tracker.core.rows import Row
from tracker.engine.instruments.audit import Thresholds
from tracker.specs.validation import AnyCase, Real, RunSpec, Strict, Text, Whole

_DEFAULT = Thresholds()


class NamesSpec(Strict):
    """The keys of `[names]`, which the spec of a stored run has."""

    persona: Text | None = None
    model: Text | None = None
    path: Text | None = None
    step: Whole | None = None
    series: Text | None = None
    training: Text | None = None
    vector_name: Text | None = None


class AuditSpec(Strict):
    """The keys of a spec's `[audit]` table, which are the audit's thresholds."""

    min_pmass: Annotated[Real, Field(ge=0, le=1)] = _DEFAULT.min_pmass
    min_correlation: Annotated[Real, Field(ge=-1, le=1)] = _DEFAULT.min_correlation
    max_same_answer: Annotated[Real, Field(gt=0, le=1)] = _DEFAULT.max_same_answer


def _name_or_table(given: Any) -> str | Row:
    if isinstance(given, bool) or not isinstance(given, dict | str | int | float) or given == "":
        raise ValueError("expected a name, a file or a table of the instrument's keys")
    return given if isinstance(given, dict) else str(given)


NameList = Annotated[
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
    dimensions: NameList = None
    items: NameList = None
    max_options: Annotated[Whole, Field(ge=2)] | None = None
    sample_questions: Annotated[Whole, Field(ge=1)] | None = None
    sample_seed: Annotated[Whole, Field(ge=0, lt=2**63)] = 0
    personas: Any = None  # one of them, as `sweeps.expanded` gives it
    steering: Any = None
    audit: Any = None
    names: Any = None  # these two as a stored run's spec has them
    prompt_version: int | None = None
