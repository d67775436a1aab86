"""Print the tables of keys in specs.md, from the pydantic models and from spec_keys.toml."""

import json
import pkgutil
import tomllib
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo

import tracker.kinds
from tracker.specs import sweep
from tracker.specs.validation import Strict

Model = type[Strict]


def _subclasses(base: Model) -> Iterator[Model]:
    for model in base.__subclasses__():
        yield model
        yield from _subclasses(model)


def declared_keys() -> dict[str, dict[str, FieldInfo]]:
    """By the name of each built-in model of users' input, the keys that it adds to its base's."""
    for module in pkgutil.walk_packages(tracker.kinds.__path__, "tracker.kinds."):
        import_module(module.name)
    found = {}
    for model in _subclasses(Strict):
        inherited = {"type", *model.__mro__[1].model_fields}  # type: ignore[attr-defined]
        own = {
            field.alias or name: field
            for name, field in model.model_fields.items()
            if name not in inherited
        }
        if own and model.__module__.startswith(("tracker.kinds.", sweep.__name__)):
            found[model.__name__] = own
    return found


def check(declared: dict[str, Any], described: dict[str, Any]) -> None:
    """Raise unless exactly the declared keys are described."""
    in_code, in_file = (
        {f"{model}.{key}" for model, keys in models.items() for key in keys}
        for models in (declared, described)
    )
    if in_code != in_file:
        raise ValueError(
            f"spec_keys.toml lacks {sorted(in_code - in_file)}, "
            f"and describes {sorted(in_file - in_code)}, which no model has"
        )


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if value in (None, (), {}):
        return ""
    return f"`{json.dumps(value).removesuffix('.0')}`"


class KeyTables:
    """Prints one model's table at a time, so that the page decides their order and headings."""

    def __init__(self) -> None:
        self._declared = declared_keys()
        self._described = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
        check(self._declared, self._described)

    def show(self, *models: str) -> None:
        """Print the keys of these models as one table."""
        print("| Key | Default | Meaning |\n|---|---|---|")
        for model in models:
            for key, entry in self._described.pop(model).items():
                field = self._declared[model][key]
                default, meaning = (_default(field), entry) if isinstance(entry, str) else entry
                print(f"| `{key}` | {default} | {meaning} |")

    def finish(self) -> None:
        """Raise if the page has left out a model."""
        if self._described:
            raise ValueError(f"specs.md does not show {sorted(self._described)}")
