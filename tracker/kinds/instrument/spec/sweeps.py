"""Expands a spec's shorthands into sweeps: personas, globs of folders, and steering controls."""

import re
from glob import glob, has_magic
from pathlib import Path
from typing import Any

from tracker.core.rows import Row
from tracker.errors import InputError
from tracker.kinds.instrument.readers.base import reader_of
from tracker.specs.files import locate


def expanded(grid: Row, folder: Path) -> list[Row]:
    """A spec's grid with its personas and globs as lists, and further grids for its controls."""
    grid = dict(grid)
    if "personas" in grid:
        if not isinstance(personas := grid["personas"], dict) or not personas:
            raise InputError(
                '[personas] has a name and a system message on each line, as in nurse = "You are '
                'a nurse."'
            )
        for name, text in personas.items():
            if not isinstance(text, str):
                raise InputError(
                    f'personas.{name} must be a text: the system message, or "" for none'
                )
        grid["personas"] = [{"name": name, "text": text} for name, text in personas.items()]
    if readers := _tables(grid.get("reader")):
        grid["reader"] = [_with_matches(reader, folder) for reader in readers]
    controlled = []
    for own in _tables(grid.get("steering")):
        if isinstance(n := own.get("controls"), list | dict):
            raise InputError(
                "steering.controls is one number. Fewer controls are among more, so there is "
                "nothing to sweep"
            )
        if isinstance(n, int) and 0 < n <= 100_000:
            doses = {key: value for key, value in own.items() if key == "dose"}
            rest = {key: value for key, value in own.items() if key != "dose"}
            controlled.append(
                grid | {"steering": rest | {"control": list(range(1, n + 1))} | doses}
            )
    return [grid, *controlled]


def _tables(given: Any) -> list[Row]:
    every = given if isinstance(given, list) else [given]
    return every if all(isinstance(each, dict) for each in every) else []


def _with_matches(reader: Row, folder: Path) -> Row:
    found = dict(reader)
    for key in reader.keys() & reader_of(str(reader.get("type")).lower()).folder_keys:
        names = reader[key] if isinstance(reader[key], list) else [reader[key]]
        found[key] = [match for name in names for match in _matches(name, folder, key)]
    return found


def _matches(name: Any, folder: Path, key: str) -> list[Any]:
    """The folders that a glob matches, in the order of their numbers; any other name as it is."""
    if not isinstance(name, str) or not has_magic(name) or locate(folder, name).exists():
        return [name]
    paths = [
        path
        for path in glob(str(Path(name).expanduser()), root_dir=folder)
        if (folder / path).is_dir()
    ]
    if not paths:
        raise InputError(
            f"reader.{key} = {name!r} matches no folder. A path is relative to the spec"
        )
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path))
