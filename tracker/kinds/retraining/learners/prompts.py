"""A language model's tables of prompts and of real examples, as they are read and stored."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tracker.core.text import count, plain
from tracker.engine.groups.params import ScoredTable
from tracker.errors import InputError
from tracker.kinds.landscape.spec.table_type import path_origin
from tracker.kinds.landscape.store.datasets import find_samples
from tracker.models.conversations import as_stored, messages_of
from tracker.specs.files import locate
from tracker.specs.planning import Planning
from tracker.specs.tables.memory import MemoryTable

if TYPE_CHECKING:
    from tracker.specs.tables.reader import UserTable

_OTHER_COLUMNS = "other_columns"  # among a stored table's texts: a JSON object for each prompt


def table_of(given: Any, key: str, planning: Planning, whole: bool = False) -> ScoredTable:
    """Read `model.prompts` or `model.real` once, and add it to the plan's inputs.

    With `whole`, each prompt keeps the values in the table's other columns.
    """
    if (key, given, whole) not in planning.cache:
        table = (
            find_samples(planning.address, given[1], f"model.{key}.data")
            if isinstance(given, tuple)
            else _read(given, key, planning, whole)
        )
        if ("text" if key == "real" else "prompt") not in table.texts:
            raise InputError(f"model.{key} names a stored table that has no such texts")
        planning.cache[key, given, whole] = planning.inputs.setdefault(table.digest, table)
    return planning.cache[key, given, whole]


def other_columns(table: ScoredTable) -> dict[str, list[Any]]:
    """The columns that a table of prompts has besides `prompt`. A missing cell is None."""
    rows = [json.loads(row) for row in table.texts.get(_OTHER_COLUMNS, ())]
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}


def _read(given: Any, key: str, planning: Planning, whole: bool) -> ScoredTable:
    from tracker.kinds.landscape.spec.samples import digest_of
    from tracker.specs.tables.reader import Format, read_table

    source = given if isinstance(given, MemoryTable) else locate(planning.folder, given)
    needed = ["text" if key == "real" else "prompt"]
    table = read_table(source, needed, lambda name: whole or name == "prompt", Format())
    planning.usage.columns(
        str(source), table.header, table.others(table.columns), "Only texts are read from it."
    )
    exact = enumerate(table.texts("prompt", exact=True))
    cells = [as_stored(cell, table.place(n, "prompt")) for n, cell in exact]
    places = {prompt: n for n, prompt in enumerate(dict.fromkeys(cells))}
    texts = {"prompt": list(places)} if "prompt" in table.columns else {}
    if key == "real":
        texts["text"] = [
            _reply(cell, table.place(n, "text")) for n, cell in enumerate(table.texts("text"))
        ]
    elif len(places) < len(cells):
        planning.usage.remark(
            f"{source} repeats {count(len(cells) - len(places), 'prompt')}. Each is used once."
        )
    if whole and len(table.columns) > 1:
        texts[_OTHER_COLUMNS] = _other_cells(table, cells)
    numbers = {
        "prompt": np.array([places[cell] for cell in (cells if key == "real" else places)], float)
    }
    origin = {"file_name": getattr(source, "name", key), **path_origin(source, planning.folder)}
    return ScoredTable(digest_of(numbers, texts), numbers, texts, origin)


def _listed(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else plain(value)


def _reply(cell: str, where: str) -> str:
    """A real example's text, which may be given as one message of the assistant."""
    if (messages := messages_of(as_stored(cell, where))) is None:
        return cell
    if [message["role"] for message in messages] != ["assistant"]:
        raise InputError(
            f"{where}: a real example is one reply of the assistant. Put the messages before it "
            "in the column `prompt`"
        )
    return messages[0]["content"].strip()


def _other_cells(table: "UserTable", prompts: Sequence[str]) -> list[str]:
    """The other cells of each distinct prompt's row, as JSON."""
    from tracker.specs.tables.grids import header_key
    from tracker.specs.tables.typed import typed_rows

    found: dict[str, str] = {}
    for n, (prompt, row) in enumerate(zip(prompts, typed_rows(table), strict=True)):
        cells = {name: cell for name, cell in row.items() if header_key(name) != "prompt"}
        own = json.dumps(dict(sorted(cells.items())), default=_listed)
        if found.setdefault(prompt, own) != own:
            raise InputError(
                f"{table.place(n, 'prompt')} repeats an earlier prompt with other values beside "
                "it, so a reward function could be given either. Keep one row for each prompt"
            )
    return list(found.values())
