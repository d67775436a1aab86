"""Telling users which of the keys and columns that they gave had no effect."""

from collections.abc import Iterable, Iterator, Mapping

from tracker.core.text import listing


class Usage:
    """Notes which keys and columns had an effect, so that the user can be told of the rest.

    It gathers over a whole sweep, since a key that one point ignores may decide another.
    """

    def __init__(self) -> None:
        self._used: set[tuple[str, str]] = set()
        self._reasons: dict[tuple[str, str], str] = {}
        self._remarks: dict[object, str] = {}

    def remark(self, warning: str, topic: object = None) -> None:
        """Give any other warning, once for the whole sweep. Of one `topic`, the first is given."""
        self._remarks.setdefault(topic or warning, warning)

    def keys(self, given: Iterable[str], ignored: Mapping[str, str], table: str = "") -> None:
        """`ignored` says why a key has no effect at this point, for each key that has none."""
        for key in given:
            self._note(("", f"{table}.{key}" if table else key), ignored.get(key))

    def columns(self, file: str, given: Iterable[str], unused: Iterable[str], advice: str) -> None:
        ignored = set(unused)
        for name in given:
            self._note((file, name), advice if name in ignored else None)

    def warnings(self) -> Iterator[str]:
        grouped: dict[tuple[str, str], list[str]] = {}
        for (file, name), reason in self._reasons.items():
            if (file, name) not in self._used:
                grouped.setdefault((file, reason), []).append(name)
        for (file, reason), names in grouped.items():
            if file:
                yield f"{unused_columns(file, names)} {reason}"
            else:
                verb = "has" if len(names) == 1 else "have"
                yield f"{listing(sorted(names))} {verb} no effect here: {reason}."
        yield from self._remarks.values()

    def _note(self, which: tuple[str, str], reason: str | None) -> None:
        if reason is None:
            self._used.add(which)
        else:
            self._reasons.setdefault(which, reason)


def unused_columns(file: object, names: Iterable[str]) -> str:
    """The warning that these columns of a file were not used."""
    shown = [repr(name[:40]) for name in names]
    which = f"the column {shown[0]} is" if len(shown) == 1 else f"the columns {listing(shown)} are"
    return f"{file}: {which} not used."
