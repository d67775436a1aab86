"""TOML and YAML files, and the overrides of `--set`."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tracker import settings
from tracker.engine.errors import InputError
from tracker.inputs.files import opening
from tracker.text import redact, storable

SUFFIXES = (".toml", ".yaml", ".yml")


def read_document(path: Path) -> dict[str, Any]:
    with opening(path, settings.SPEC_BYTES):
        if path.suffix.lower() not in SUFFIXES:
            raise InputError(f"{path}: expected a file that ends in {', '.join(SUFFIXES)}")
        text = path.read_text(encoding="utf-8-sig")
    try:
        document = tomllib.loads(text) if path.suffix.lower() == ".toml" else _yaml(text)
    except RecursionError:
        raise InputError(f"{path}: nested past {settings.SPEC_DEPTH.value} levels") from None
    except ValueError as error:
        raise InputError(f"{path}: not valid {path.suffix[1:].upper()}: {error}") from None
    return checked(document, str(path))


def _yaml(text: str) -> Any:
    """YAML 1.2, in which `No` is a word and `1e-3` a number. A repeated key is an error."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import MarkedYAMLError, YAMLError

    try:
        return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        raise ValueError(redact(f"{error.problem} (line {error.problem_mark.line + 1})")) from None
    except (YAMLError, TypeError) as error:
        raise ValueError(str(error)) from None


def checked(document: Any, source: str) -> dict[str, Any]:
    """A copy made of plain dicts and lists, within the limits.

    Values are counted as they are copied, since YAML aliases can make a few lines enormous.
    """
    if not isinstance(document, Mapping):
        raise InputError(f"{source}: expected keys and values, such as q = 0.3")
    values, most, deepest = 0, settings.SPEC_BYTES.value, settings.SPEC_DEPTH.value

    def copy(value: Any, depth: int) -> Any:
        nonlocal values
        values += 1
        if values > most or depth > deepest:
            settings.SPEC_DEPTH.check(depth, source)
            settings.SPEC_BYTES.check(values, f"{source}, written out")
        if isinstance(value, Mapping):
            return {copy(str(key), depth): copy(item, depth + 1) for key, item in value.items()}
        if hasattr(value, "tolist"):  # NumPy and pandas, from a notebook
            return copy(value.tolist(), depth)
        if isinstance(value, list | tuple | range):
            return [copy(item, depth + 1) for item in value]
        return storable(str(value), source) if isinstance(value, str | Path) else value

    return copy(document, 0)


def parse_override(setting: str) -> tuple[str, Any]:
    """KEY=VALUE with a TOML value. A bare word is taken as text."""
    key, equals, text = (part.strip() for part in setting.partition("="))
    if not equals or not all(key.split(".")):
        raise InputError(f"--set {setting!r}: expected KEY=VALUE, such as landscape.d=4")
    try:
        return key, tomllib.loads(f"value = {text}")["value"]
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
