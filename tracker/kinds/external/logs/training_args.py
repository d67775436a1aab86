"""The settings in the `training_args.bin` that a Trainer saves beside its state.

The file is a pickle, which could run any code. So it is read without importing or calling anything
that it names, and only its plain values are kept.
"""

import pickle
import zipfile
from pathlib import Path
from typing import Any

from tracker import settings
from tracker.core.rows import Row


class _Inert:
    """Stands for every class and function, and only keeps what it is given."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        """A subclass of dict is filled this way."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return type(name, (_Inert,), {})

    def persistent_load(self, reference: Any) -> None:
        """Tensors are stored outside the pickle, and are no settings."""


def read(path: Path) -> Row:
    """The settings by name. A damaged file may raise any exception."""
    with zipfile.ZipFile(path) as archive:
        (member,) = (each for each in archive.infolist() if each.filename.endswith("/data.pkl"))
        settings.SPEC_BYTES.check(member.file_size, str(path))
        found = _Unpickler(archive.open(member)).load()
    return {
        name: _plain(value)
        for name, value in found.state.items()
        if not name.startswith("_") and name not in ("distributed_state", "deepspeed_plugin")
    }


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [_plain(item) for item in value]
    if isinstance(value, type):
        return value.__name__
    if not isinstance(value, _Inert):
        return value
    if isinstance(value.state, dict):
        return {k: _plain(item) for k, item in value.state.items() if not k.startswith("_")}
    if type(value).__name__.endswith("Path"):
        return str(Path(*value.arguments))
    return _plain(value.arguments[-1]) if value.arguments else None  # an enum's value or name
