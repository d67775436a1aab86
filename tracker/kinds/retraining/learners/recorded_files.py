"""Reading recorded samples from one table, or from a folder with a table for each step."""

import glob
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from tracker import settings
from tracker.core.text import listing
from tracker.engine.groups.params import ScoredTable
from tracker.errors import InputError
from tracker.kinds.landscape.spec.samples import digest_of
from tracker.specs.tables import arrow_files, json_files, workbooks
from tracker.specs.tables.grids import header_key
from tracker.specs.tables.memory import MemoryTable
from tracker.specs.tables.reader import Format, MissingColumn, open_table
from tracker.specs.usage import Usage

COMPLETIONS = "completions"  # TRL's name for the folder, within a training's output folder
_SUFFIXES = {".csv", ".tsv", *arrow_files.SUFFIXES, *json_files.SUFFIXES, *workbooks.SUFFIXES}


def files_at(path: Path, usage: Usage) -> tuple[str, list[Path]]:
    """The tables that a file's path, a folder or a pattern names, and a name for them all."""
    if (path / COMPLETIONS).is_dir():
        path /= COMPLETIONS
    if path.is_dir():
        folder, found = path, sorted(path.iterdir())
    elif not path.exists() and (found := sorted(map(Path, glob.glob(str(path))))):
        folder = found[0].parent
        if any(each.parent != folder for each in found):
            raise InputError(
                f"{path} matches files in several folders, which may be of several trainings. "
                "Give model.path a list of the folders, and each becomes a run"
            )
    else:
        return path.name, [path]
    found = [each for each in found if not each.name.startswith((".", "~$"))]
    tables = [f for f in found if f.is_file() and _SUFFIXES & {s.lower() for s in f.suffixes}]
    tables = [file for file in tables if _has_rows(file)]
    if not tables:
        raise InputError(
            f"{path} has no table of samples. TRL writes them if `log_completions` is True"
        )
    if others := [each.name for each in found if each not in tables]:
        usage.remark(f"{path}: no table with rows, and so not read: {listing(others, 5)}.")
    folder = folder.resolve()
    return (folder.parent if folder.name == COMPLETIONS else folder).name or str(folder), tables


def _has_rows(file: Path) -> bool:
    """TRL writes an empty file if it logs before it has sampled, as when it resumes at the end."""
    if file.suffix != ".parquet":
        return True
    with open_table(file, (), Format()) as found:
        return bool(found.names) and any(found.read([0]))


def header_of(
    source: Path | MemoryTable, columns: Sequence[str], rounds: Collection[str], format: Format
) -> list[str]:
    """The names of a table's columns, if it has these `columns` and one of the `rounds`."""
    for name in rounds:
        with suppress(MissingColumn), open_table(source, [*columns, name], format) as found:
            return [name.strip() for name in found.names if name.strip()]
    return []


def first_of(header: Sequence[str], *names: str) -> str | None:
    """The first of these names that a header has."""
    return next((name for name in names if name in map(header_key, header)), None)


def joined(parts: Mapping[Path | MemoryTable, ScoredTable]) -> ScoredTable:
    """One table of the rows of several, which were read with the same columns."""
    first, *others = tables = list(parts.values())
    if not others:
        return first
    seen: dict[str, object] = {}
    for file, table in parts.items():
        if (twin := seen.setdefault(table.digest, file)) is not file:
            raise InputError(f"{file} has the same rows as {twin}. Remove one of them")
    settings.ATOMS.check(sum(table.n_rows for table in tables), "the rows of model.path")
    tables.sort(key=lambda table: table.numbers["round"].min())
    numbers = {own: np.concatenate([t.numbers[own] for t in tables]) for own in first.numbers}
    texts = {own: [cell for t in tables for cell in t.texts[own]] for own in first.texts}
    if "prompt" in texts:
        places = {prompt: n for n, prompt in enumerate(dict.fromkeys(texts["prompt"]))}
        each = (t.texts["prompt"][int(n)] for t in tables for n in t.numbers["prompt"])
        numbers["prompt"] = np.array([places[prompt] for prompt in each], float)
        texts["prompt"] = list(places)
    return ScoredTable(digest_of(numbers, texts), numbers, texts, first.origin, first.fresh)
