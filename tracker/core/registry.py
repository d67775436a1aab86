"""The names of kinds of run, landscape types and readers, and where each is implemented.

A registry holds import paths and not objects. So a worker process can find what the launch found,
and a command imports only what it uses.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from tracker.core.text import suggest
from tracker.errors import InputError

if TYPE_CHECKING:
    from tracker.core.kind import Comparison, Kind, Option

T = TypeVar("T")
Additions = dict[str, dict[str, str]]  # by the key that names an entry, and then by name

_added: Additions = {}

load: Any = cache(resolve_name)  # the object at "module:name"


class Registry(Mapping[str, T], Generic[T]):
    """The entries that one key of a spec, such as `reader.type`, can name."""

    def __init__(self, key: str, built_in: Mapping[str, str]) -> None:
        self._key, self._built_in = key, built_in

    def register(self, name: str, path: str) -> None:
        """Add an entry, whose `path` is "module:name". A name that is taken is refused."""
        if self._paths().get(name, path) != path:
            raise InputError(f"{self._key} = {name!r} is registered already")
        _added.setdefault(self._key, {})[name] = path

    def unregister(self, name: str) -> None:
        del _added[self._key][name]

    def __getitem__(self, name: str) -> T:
        """Import an entry. An unknown name is an InputError, and never stands for a default."""
        if (path := self._paths().get(name)) is None:
            raise InputError(f"{self._key} = {name!r} is unknown. {suggest(name, self)}")
        return load(path)

    def __contains__(self, name: object) -> bool:
        return name in self._paths()

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths())

    def __len__(self) -> int:
        return len(self._paths())

    def _paths(self) -> Mapping[str, str]:
        added = _added.get(self._key)
        return {**self._built_in, **added} if added else self._built_in


def additions() -> Additions:
    """What this process has registered, for a worker to `adopt`."""
    return {key: dict(paths) for key, paths in _added.items()}


def adopt(others: Additions) -> None:
    """Register in a worker what `additions` returned in the launching process."""
    for key, paths in others.items():
        _added.setdefault(key, {}).update(paths)


KINDS: Registry[Kind] = Registry(
    "kind",
    {
        "landscape": "tracker.kinds.landscape.kind:KIND",
        "instrument": "tracker.kinds.instrument.kind:KIND",
    },
)


def comparisons() -> dict[str, Comparison]:
    """The comparisons of every kind, by the name that `tracker compare` takes."""
    return {each.name: each for kind in KINDS.values() for each in kind.comparisons}


def comparison(name: str) -> Comparison:
    """Look up a comparison by its name, in which `_` may stand for `-`."""
    if (found := comparisons().get(name.replace("_", "-"))) is None:
        raise InputError(f"there is no comparison {name!r}. {suggest(name, comparisons())}")
    return found


def comparison_options() -> dict[str, Option]:
    """The options that any comparison takes, by name."""
    return {option.name: option for each in comparisons().values() for option in each.options}


def verify_options() -> dict[str, Option]:
    """The options that the kinds add to verifying, by name."""
    return {option.name: option for kind in KINDS.values() for option in kind.verify_options}
