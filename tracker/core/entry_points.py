"""Finding what installed packages add to the tracker."""

from functools import cache
from importlib.metadata import entry_points
from typing import NamedTuple


class EntryPoint(NamedTuple):
    """One entry point: its name in specs, the path of its object, and the package that has it."""

    name: str
    path: str
    package: str


def entry_points_of(group: str) -> list[EntryPoint]:
    """The entry points of one group, such as `tracker.kinds`."""
    return _installed().get(group, [])


@cache
def _installed() -> dict[str, list[EntryPoint]]:
    """Find the entry points of all packages. It reads a file of each, so it is cached."""
    found: dict[str, list[EntryPoint]] = {}
    every = entry_points()
    for group in (name for name in every.groups if name.startswith("tracker.")):
        found[group] = sorted(
            EntryPoint(each.name.lower(), each.value, each.dist.name if each.dist else each.value)
            for each in every.select(group=group)
        )
    return found
