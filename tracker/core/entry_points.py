"""Finding what installed packages add to the tracker."""

from functools import cache
from importlib.metadata import entry_points
from typing import NamedTuple


class Offer(NamedTuple):
    """One entry point: its name in specs, the path of its object, and the package that has it."""

    name: str
    path: str
    package: str


def offers(group: str) -> list[Offer]:
    """The entry points of one group, such as `tracker.kinds`."""
    return _installed().get(group, [])


@cache
def _installed() -> dict[str, list[Offer]]:
    """Packages are searched once in a process, since that reads a file of each."""
    found: dict[str, list[Offer]] = {}
    every = entry_points()
    for group in (name for name in every.groups if name.startswith("tracker.")):
        found[group] = sorted(
            Offer(each.name.lower(), each.value, each.dist.name if each.dist else each.value)
            for each in every.select(group=group)
        )
    return found
