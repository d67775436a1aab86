"""Pydantic models for users' documents, and their errors as one plain sentence."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
)

from tracker.core.registry import VERSION_KEY, Registry
from tracker.core.text import near_miss, suggest
from tracker.errors import InputError
from tracker.specs.tables.memory import MemoryTable
from tracker.specs.usage import Usage


class Strict(BaseModel):
    """The base of every model of a user's document. It refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class RunSpec(Strict):
    """One point of a grid. The spec's `other_keys` are read before the grid is made."""

    other_keys: ClassVar[tuple[str, ...]] = ("name", "kind", "tags", "parts")


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _number_as_typed(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


def _table_or_text(value: Any) -> Any:
    if isinstance(value := _number_as_typed(value), MemoryTable) or (
        isinstance(value, str) and value.strip()
    ):
        return value
    raise ValueError("expected a text, a DataFrame or a dict of arrays")


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


# Adding 0.0 turns -0.0 into 0.0, which would otherwise be another identity.
Real = Annotated[
    float,
    Field(allow_inf_nan=False),
    BeforeValidator(_not_boolean),
    AfterValidator(lambda x: x + 0.0),
]
Whole = Annotated[int, BeforeValidator(_not_boolean)]
Text = Annotated[str, BeforeValidator(_number_as_typed)]
Name = Annotated[Text, Field(min_length=1, max_length=1000)]
TableOrText = Annotated[MemoryTable | str, PlainValidator(_table_or_text)]
AnyCase = BeforeValidator(_lower)

Model = TypeVar("Model", bound=BaseModel)


def validate(model: type[Model], data: Any, table: str = "") -> Model:
    """Check `data` against a model, and raise an InputError that names the first fault.

    `table` is the dotted key of `data` in its document.
    """
    try:
        return model.model_validate(data)
    except ValidationError as error:
        # A misspelt key also shows as a missing one, and the misspelling is the cause.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    key = ".".join(filter(None, [table, *map(str, first["loc"])]))
    if first["type"] == "extra_forbidden":
        known = [field.alias or name for name, field in model.model_fields.items()]
        known += getattr(model, "other_keys", ())
        nearest = near_miss(str(first["loc"][-1]), known)
        guess = f" Did you mean {nearest!r}?" if nearest else ""
        raise InputError(f"unknown key {key!r}.{guess} The keys here are: {', '.join(known)}")
    if first["type"] == "missing":
        raise InputError(f"the key {key!r} is missing")
    if first["type"] in ("model_type", "dict_type"):
        raise InputError(f"{key} must be a table of keys, not {first['input']!r:.80}")
    if isinstance(first["input"], dict) and first["type"] != "value_error":
        raise InputError(
            f"{key} takes a value, not a table ({', '.join(first['input']):.80}). "
            f"{how_to_sweep(key.rpartition('.')[2])}"
        )
    cause = first["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    raise InputError(f"{key} = {first['input']!r:.80}: {cause}")


def how_to_sweep(key: str) -> str:
    """Advice for a user who gave several values where one is expected."""
    return (
        f"In a spec, a list sweeps a key, as in {key} = [0.1, 0.5], and so does a range, as in "
        f"{key} = {{ from = 0.1, to = 0.9, count = 9 }}"
    )


def refuse_misplaced(
    point: Mapping[str, Any], top: type[BaseModel], tables: Mapping[str, Iterable[type[BaseModel]]]
) -> None:
    """Refuse a key that is in the wrong table, and say where it belongs.

    In TOML a key below a [table] line belongs to that table, which is easily overlooked.
    """
    for table, models in tables.items():
        own = {key for model in models for key in model.model_fields}
        inside = point.get(table)
        for key in inside if isinstance(inside, dict) else ():
            if key not in own and (key in top.model_fields or key in RunSpec.other_keys):
                raise InputError(f"the key {key!r} belongs at the top of the spec, above [{table}]")
        for key in point:
            if key in own and key not in top.model_fields:
                raise InputError(f"the key {key!r} belongs in a table, as {table}.{key}")


def validate_by_type(models: Registry[type[Model]], data: Any, table: str, usage: Usage) -> Model:
    """Validate a table with the model that its key `type` names."""
    if not isinstance(data, dict):
        raise InputError(f"{table} must be a table of keys, such as [{table}], not {data!r:.80}")
    if "type" not in data:
        found = f" (found: {', '.join(data)})" if data else ""
        raise InputError(f"the key '{table}.type' is missing{found}. {suggest('', models)}")
    name = str(_lower(data["type"]))
    keys = {**data, "type": name}
    installed = models.stamp(name).get(VERSION_KEY)  # a stored run's spec names the one that it had
    if installed is not None and (given := keys.pop(VERSION_KEY, installed)) != installed:
        why = f"version {installed} of the plug-in {name} is installed, and not {given}"
        usage.keys([VERSION_KEY], {VERSION_KEY: why}, table)
    return validate(models[name], keys, table)
