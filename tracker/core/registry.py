"""Registries: the names that a spec can use, such as reader types, and where each is implemented.

A registry holds import paths and not objects. So a worker process can find what the launch found,
and a command imports only what it uses. Its entries are the built-in ones, the plug-ins that
installed packages declare as entry points, and those that a program registers itself.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar

from tracker.core.messages import warn
from tracker.core.rows import Row
from tracker.core.text import suggest
from tracker.errors import InputError

T = TypeVar("T")
Additions = dict[str, dict[str, str]]  # by the key that names an entry, and then by name

VERSION_KEY = "result_version"

_registered: Additions = {}

load: Any = cache(resolve_name)  # the object at "module:name"


class Registry(Generic[T]):
    """The entries that one key of a spec, such as `reader.type`, can name.

    `group` is the group of entry points through which packages add to it, and `base` the import
    path of the class that each entry is an instance or a subclass of. `prepare` takes a plug-in's
    name and object, and returns its entry.
    """

    def __init__(
        self,
        key: str,
        group: str,
        base: str,
        built_in: Mapping[str, str],
        prepare: Callable[[str, Any], T] = lambda name, found: found,
    ) -> None:
        self._key, self._group, self._base, self._built_in = key, group, base, built_in
        self._prepare = prepare

    def register(self, name: str, path: str) -> None:
        """Add an entry, whose `path` is "module:name". A name that is taken is refused."""
        if self._paths().get(name, path) != path:
            raise InputError(f"{self._key} = {name!r} is registered already")
        _registered.setdefault(self._key, {})[name] = path

    def unregister(self, name: str) -> None:
        del _registered[self._key][name]

    def __getitem__(self, name: str) -> T:
        """Import an entry. An unknown name raises an InputError."""
        if name in self._built_in:
            return load(self._built_in[name])
        if (path := self._paths().get(name)) is None:
            raise InputError(f"{self._key} = {name!r} is unknown. {suggest(name, self)}")
        if isinstance(found := _load_plugin(name, path, self._base, self._prepare), str):
            raise InputError(f"the plug-in for {self._key} = {name!r} cannot be used: {found}")
        return found

    def path(self, name: str) -> str:
        """An entry's import path, for code that cannot import this registry."""
        return self._built_in.get(name) or self._paths()[name]

    def get(self, name: str) -> T | None:
        """An entry, or None if it is not installed or cannot be used."""
        try:
            return self[name]
        except InputError as error:
            if name in self:
                warn_once(f"{error}.")
            return None

    def values(self) -> list[T]:
        """Every entry that can be used, so that one broken plug-in does not stop the others."""
        return [found for name in self if (found := self.get(name)) is not None]

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths())

    def __contains__(self, name: object) -> bool:
        return name in self._built_in or name in self._paths()

    def stamp(self, name: str) -> Row:
        """The keys that put a plug-in's version into a run's identity. Built-in ones have none."""
        entry: Any = self[name]
        return {} if name in self._built_in else {VERSION_KEY: entry.result_version}

    def unavailable_reason(self, table: Row) -> str | None:
        """Why the entry that a resolved spec's table names cannot compute that spec here."""
        name, wanted = table["type"], table.get(VERSION_KEY)
        if self.get(name) is None:
            return f"the plug-in for {self._key} = {name!r} is not installed"
        if (found := self.stamp(name).get(VERSION_KEY)) != wanted:
            return f"it needs version {wanted} of {self._key} = {name!r}, and {found} is installed"
        return None

    def _paths(self) -> Mapping[str, str]:
        from tracker.core.entry_points import entry_points_of

        found, declared = dict(self._built_in), entry_points_of(self._group)
        for name, path, package in declared:
            if name in self._built_in or any(o.name == name and o.path != path for o in declared):
                warn_once(f"{package}'s {self._key} = {name!r} is not used: the name is taken.")
            else:
                found[name] = path
        return found | _registered.get(self._key, {})


@cache
def _load_plugin(name: str, path: str, base: str, prepare: Callable[[str, Any], Any]) -> Any:
    """Import a plug-in. Returns its object, or else a text that says what is wrong with it."""
    try:
        found, wanted = load(path), load(base)
        if not issubclass(found if isinstance(found, type) else type(found), wanted):
            return f"{path} does not derive from {wanted.__name__}"
        found = prepare(name, found)
    except InputError as error:
        return str(error)
    except Exception as error:
        return f"{path} does not load ({type(error).__name__}: {error})"
    if type(found.result_version) is not int:
        return f"its result_version must be a whole number, not {found.result_version!r}"
    return found


warn_once = cache(warn)


def additions() -> Additions:
    """What this process has registered, for a worker to `adopt`."""
    return {key: dict(paths) for key, paths in _registered.items()}


def adopt(others: Additions) -> None:
    """Register in a worker what `additions` returned in the launching process."""
    for key, paths in others.items():
        _registered.setdefault(key, {}).update(paths)
