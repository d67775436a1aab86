"""The names of kinds of run, landscape types and readers, and where each is implemented.

A registry holds import paths and not objects. So a worker process can find what the launch found,
and a command imports only what it uses. Its entries are the built-in ones, the plug-ins that
installed packages declare as entry points, and those that a program registers itself.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar

from tracker.core.kind import Absent, Comparison, Kind, Option
from tracker.core.messages import warn
from tracker.core.rows import Row
from tracker.core.text import suggest
from tracker.errors import InputError

T = TypeVar("T")
Additions = dict[str, dict[str, str]]  # by the key that names an entry, and then by name

VERSION_KEY = "result_version"

_added: Additions = {}

load: Any = cache(resolve_name)  # the object at "module:name"


class Registry(Generic[T]):
    """The entries that one key of a spec, such as `reader.type`, can name.

    `group` is the group of entry points through which packages add to it, and `base` the import
    path of the class that each entry is an instance or a subclass of.
    """

    def __init__(self, key: str, group: str, base: str, built_in: Mapping[str, str]) -> None:
        self._key, self._group, self._base, self._built_in = key, group, base, built_in

    def register(self, name: str, path: str) -> None:
        """Add an entry, whose `path` is "module:name". A name that is taken is refused."""
        if self._paths().get(name, path) != path:
            raise InputError(f"{self._key} = {name!r} is registered already")
        _added.setdefault(self._key, {})[name] = path

    def unregister(self, name: str) -> None:
        del _added[self._key][name]

    def __getitem__(self, name: str) -> T:
        """Import an entry. An unknown name is an InputError, and never stands for a default."""
        if name in self._built_in:
            return load(self._built_in[name])
        if (path := self._paths().get(name)) is None:
            raise InputError(f"{self._key} = {name!r} is unknown. {suggest(name, self)}")
        if isinstance(found := _plug_in(name, path, self._base), str):
            raise InputError(f"the plug-in for {self._key} = {name!r} cannot be used: {found}")
        return found

    def get(self, name: str) -> T | None:
        """An entry, or None if it is not installed or cannot be used."""
        try:
            return self[name]
        except InputError as error:
            if name in self:
                _warn_once(f"{error}.")
            return None

    def values(self) -> list[T]:
        """Every entry that can be used, so that one broken plug-in does not stop the others."""
        return [found for name in self if (found := self.get(name)) is not None]

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths())

    def __contains__(self, name: object) -> bool:
        return name in self._built_in or name in self._paths()

    def stamp(self, name: str) -> Row:
        """The keys that put a plug-in's version into a run's identity.

        A built-in entry has none.
        """
        entry: Any = self[name]
        return {} if name in self._built_in else {VERSION_KEY: entry.result_version}

    def lacks(self, table: Row) -> str | None:
        """Why the entry that a resolved spec's table names cannot compute that spec here."""
        name, wanted = table["type"], table.get(VERSION_KEY)
        if self.get(name) is None:
            return f"the plug-in for {self._key} = {name!r} is not installed"
        if (found := self.stamp(name).get(VERSION_KEY)) != wanted:
            return f"it needs version {wanted} of {self._key} = {name!r}, and {found} is installed"
        return None

    def _paths(self) -> Mapping[str, str]:
        from tracker.core.entry_points import offers

        found, offered = dict(self._built_in), offers(self._group)
        for name, path, package in offered:
            if name in self._built_in or any(o.name == name and o.path != path for o in offered):
                _warn_once(f"{package}'s {self._key} = {name!r} is not used: the name is taken.")
            else:
                found[name] = path
        return found | _added.get(self._key, {})


@cache
def _plug_in(name: str, path: str, base: str) -> Any:
    """Import a plug-in. Returns its object, or else a text that says what is wrong with it."""
    try:
        found, wanted = load(path), load(base)
        if wanted is Kind and isinstance(found, type) and issubclass(found, Kind):
            found = found()
    except Exception as error:
        return f"{path} does not load ({type(error).__name__}: {error})"
    if not issubclass(found if isinstance(found, type) else type(found), wanted):
        return f"{path} does not derive from {wanted.__name__}"
    if type(found.result_version) is not int:
        return f"its result_version must be a whole number, not {found.result_version!r}"
    if isinstance(found, Kind) and getattr(found, "name", None) != name:
        return f"its attribute `name` must be {name!r} too"
    return found


_warn_once = cache(warn)


def additions() -> Additions:
    """What this process has registered, for a worker to `adopt`."""
    return {key: dict(paths) for key, paths in _added.items()}


def adopt(others: Additions) -> None:
    """Register in a worker what `additions` returned in the launching process."""
    for key, paths in others.items():
        _added.setdefault(key, {}).update(paths)


KINDS: Registry[Kind] = Registry(
    "kind",
    "tracker.kinds",
    "tracker.core.kind:Kind",
    {
        "landscape": "tracker.kinds.landscape.kind:KIND",
        "instrument": "tracker.kinds.instrument.kind:KIND",
        "retraining": "tracker.kinds.retraining.kind:KIND",
        "external": "tracker.kinds.external.kind:KIND",
    },
)


def kind_of(name: str) -> Kind:
    """The kind of a stored run. If its plug-in is not installed, a stand-in shows and merges it."""
    return KINDS.get(name) or Absent(name)


def comparisons() -> dict[str, Comparison]:
    """The comparisons of every kind, by the name that `tracker compare` takes."""
    found: dict[str, Comparison] = {}
    for each in (each for kind in KINDS.values() for each in kind.comparisons):
        if found.setdefault(each.name, each) is not each:
            _warn_once(f"A plug-in's comparison {each.name!r} is not used: the name is taken.")
    return found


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
