"""Reading and writing TOML and YAML files, and the overrides of `--set`."""

import io
import json
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from tracker import settings
from tracker.core.catalog import manifests
from tracker.core.secrets import masked
from tracker.core.text import storable
from tracker.errors import InputError
from tracker.specs.files import opening
from tracker.specs.tables.memory import MemoryTable, is_table

SUFFIXES = (".toml", ".yaml", ".yml", ".json")  # JSON is a part of YAML


class _AsTyped:
    """A number that remembers its spelling, so that as a tag or a name 1.10 is not 1.1."""

    text = ""

    def __new__(cls, value: Any, text: str = "") -> Any:
        number = super().__new__(cls, value)  # type: ignore[call-arg]
        number.text = text or str(value)
        return number

    def __str__(self) -> str:
        return self.text


class _Float(_AsTyped, float):
    pass


class _Int(_AsTyped, int):
    pass


def read_document(path: Path) -> dict[str, Any]:
    """Parse a user's TOML or YAML file into plain dicts and lists."""
    with opening(path, settings.SPEC_BYTES):
        if path.suffix.lower() not in SUFFIXES:
            raise InputError(f"{path}: expected a file that ends in {', '.join(SUFFIXES)}")
        text = path.read_text(encoding="utf-8-sig")
    try:
        document = _toml(text) if path.suffix.lower() == ".toml" else _yaml(text, str(path))
    except RecursionError:
        raise InputError(f"{path}: nested past {settings.SPEC_DEPTH.value} levels") from None
    except ValueError as error:
        raise InputError(f"{path}: not valid {path.suffix[1:].upper()}: {error}") from None
    return checked(document, str(path))


def _toml(text: str) -> dict[str, Any]:
    return tomllib.loads(text, parse_float=_Float)


def _yaml(text: str, source: str) -> Any:
    """YAML 1.2, in which `No` is a word and `1e-3` a number. A repeated key is an error."""
    from ruamel.yaml import YAML, ScalarNode
    from ruamel.yaml.constructor import SafeConstructor
    from ruamel.yaml.error import MarkedYAMLError, YAMLError

    @cache
    def size(node: Any) -> int:
        """Values under a node, with every alias and merge written out."""
        if isinstance(node, tuple):
            return sum(map(size, node))
        return 1 if isinstance(node, ScalarNode) else 1 + sum(map(size, node.value))

    class Constructor(SafeConstructor):
        def construct_document(self, node: Any) -> Any:
            settings.SPEC_BYTES.check(size(node), f"{source}, written out")
            return super().construct_document(node)

    for name, construct in {
        "int": lambda self, node: _Int(self.construct_yaml_int(node), node.value),
        "float": lambda self, node: _Float(self.construct_yaml_float(node), node.value),
        "timestamp": SafeConstructor.construct_scalar,
    }.items():
        Constructor.add_constructor(f"tag:yaml.org,2002:{name}", construct)
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = Constructor
    try:
        return yaml.load(text)
    except MarkedYAMLError as error:
        raise ValueError(masked(f"{error.problem} (line {error.problem_mark.line + 1})")) from None
    except (YAMLError, TypeError) as error:
        raise ValueError(str(error)) from None


def checked(document: Any, source: str) -> dict[str, Any]:
    """Copy a document as plain dicts and lists, refusing one that is too deep or too large.

    Under a key that takes a table, a DataFrame or a dict of arrays becomes a MemoryTable.
    """
    if not isinstance(document, Mapping):
        raise InputError(f"{source}: expected keys and values, such as q = 0.3")
    values, most, deepest = 0, settings.SPEC_BYTES.value, settings.SPEC_DEPTH.value
    table_keys = [key for each in manifests() for key in each.table_keys]

    def copy(value: Any, depth: int, path: str = "") -> Any:
        nonlocal values
        values += 1
        if values > most or depth > deepest:
            settings.SPEC_DEPTH.check(depth, source)
            settings.SPEC_BYTES.check(values, f"{source}, written out")
        key = path.removeprefix(".parts.").removeprefix(".")
        is_stored_id = (
            isinstance(value, Mapping)
            and list(value) == ["data"]
            and isinstance(value["data"], str)
        )
        if (
            key in table_keys
            and not is_stored_id
            and (is_table(value) or isinstance(value, Mapping))
        ):
            return MemoryTable(value, key)
        if key in table_keys and hasattr(value, "tolist"):
            raise InputError(f"{key} needs named columns: a DataFrame, or a dict of arrays")
        if is_table(value):
            raise InputError(f"{key} cannot take a table. These keys can: {', '.join(table_keys)}")
        if isinstance(value, Mapping):
            return {
                copy(str(name), depth): copy(item, depth + 1, f"{path}.{name}")
                for name, item in value.items()
            }
        if hasattr(value, "tolist"):  # NumPy and pandas, from a notebook
            return copy(value.tolist(), depth, path)
        if isinstance(value, list | tuple | range):
            return [copy(item, depth + 1, path) for item in value]
        return storable(str(value), source) if isinstance(value, str | Path) else value

    return copy(document, 0)


def as_document(spec: Mapping[str, Any], suffix: str) -> str:
    """Write a spec as the text of a file with this suffix."""
    if suffix == ".json":
        return json.dumps(spec, indent=2, ensure_ascii=False) + "\n"
    if suffix != ".toml":
        from ruamel.yaml import YAML

        YAML().dump(dict(spec), text := io.StringIO())
        return text.getvalue()
    import tomli_w

    def without_none(table: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in table.items() if value is not None}

    tables = {key: without_none(value) for key, value in spec.items() if isinstance(value, dict)}
    try:
        return tomli_w.dumps(without_none(spec) | tables)
    except TypeError:
        raise InputError("this spec holds a null, which TOML lacks. Add --format json") from None


def parse_override(setting: str) -> tuple[str, Any]:
    """Split `--set KEY=VALUE` into its key and its TOML value. A bare word is taken as text."""
    key, equals, text = (part.strip() for part in setting.partition("="))
    if not equals or not all(key.split(".")):
        raise InputError(f"--set {setting!r}: expected KEY=VALUE, such as landscape.d=4")
    try:
        return key, _toml(f"value = {text}")["value"]
    except (ValueError, RecursionError) as error:
        if not text or text[0] in "[{\"'":
            raise InputError(f"--set {key}: {text[:80]!r} is not a TOML value ({error})") from None
        return key, text


def override(document: Any, key: str, value: Any) -> Any:
    """A copy with one dotted key set. In a list of tables, it is set in each."""
    if isinstance(document, list) and all(isinstance(item, dict) for item in document):
        return [override(item, key, value) for item in document]
    if not isinstance(document, dict):
        raise InputError(f"--set: {key!r} cannot be set inside the value {document!r}")
    head, _, rest = key.partition(".")
    return {**document, head: override(document.get(head, {}), rest, value) if rest else value}
