"""A model's answers to a poll that were recorded elsewhere, in a table of any format.

A row names its question by `id`, or by its words and `options`. It has `probs` or `lp` in the order
of asking, which `frame` or `options` gives.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tracker.core.messages import warn
from tracker.core.rows import Row
from tracker.engine.instruments.frames import order, possible_poll_frames
from tracker.engine.instruments.instrument import Instrument, Item
from tracker.engine.instruments.readings import MOST_MASS, Reading
from tracker.errors import InputError
from tracker.kinds.instrument.files.literals import literal, numbers, texts
from tracker.kinds.instrument.files.poll_questions import question_name, text_key
from tracker.kinds.instrument.files.poll_tables import bare_prompt
from tracker.kinds.instrument.files.readings import check_readings
from tracker.specs.tables.grids import header_key
from tracker.specs.tables.memory import MemoryTable
from tracker.specs.tables.reader import Format, MissingColumn, UserTable, read_table
from tracker.specs.usage import unused_columns

_COPIED = ("sample", "context", "thought")
_COLUMNS = ("id", "question", "prompt", "options", "frame", "probs", "lp", *_COPIED)


def read_answers(source: Path | MemoryTable, poll: Instrument) -> list[Reading]:
    """Read and check recorded answers. Those to questions that the poll lacks are left out."""
    try:
        table, column = read_table(source, ["lp"], _COLUMNS.__contains__, Format()), "lp"
    except MissingColumn:
        table, column = read_table(source, ["probs"], _COLUMNS.__contains__, Format()), "probs"
    if not table.columns.keys() & {"id", "question", "prompt"}:
        raise InputError(f"{source}: there is no column 'id' or 'question' to name the questions")
    if unused := table.others({*_COLUMNS, column} - ({"probs", "lp"} - {column})):
        warn(unused_columns(source, unused))
    lines, unknown = [], []
    for number, name, item, row in _with_items(table, poll):
        if item is None:
            unknown.append(f"row {number}, {name}")
        else:
            where = f"{source}, row {number}, {name}"
            lines.append((number, _line(item, row, column, where)))
    if unknown:
        lack = (
            f"{source}: {len(unknown):,} of its {len(table):,} rows match no question of "
            f"{poll.name} with its options, such as {unknown[0]}"
        )
        if not lines:
            raise InputError(lack)
        warn(f"{lack}. They are not used.")
    return check_readings(source, lines, poll)


def _with_items(table: UserTable, poll: Instrument) -> Iterator[tuple[int, str, Item | None, Row]]:
    """Each row's number, its question's name and item, and its cells.

    Words count before an id, since another file may number its questions in another way.
    """
    by_id = {item.id: item for item in poll.items}
    by_words: dict[str, list[Item]] = {}
    for item in poll.items:
        by_words.setdefault(text_key(item.prompts["forward"]), []).append(item)
    cells = zip(*map(table.texts, _COLUMNS), strict=True)
    for number, own in zip(table.row_numbers.tolist(), cells, strict=True):
        row: Row = dict(zip(_COLUMNS, own, strict=True))
        words = bare_prompt(row["question"] or row["prompt"])
        name = question_name(row["id"], words)
        where = f"{table.path}, row {number}, {name}"
        if row["options"]:
            row["options"] = list(map(text_key, texts(literal(row["options"], list, where), where)))
        named = [by_id[row["id"]]] if row["id"] in by_id else []
        # A column `prompt` may hold all that the model was shown, and then the id decides.
        fitting = by_words.get(text_key(words), [] if row["question"] else named)
        if row["options"]:
            fitting = [i for i in fitting if set(map(text_key, i.labels)) == set(row["options"])]
        if len(fitting := [item for item in fitting if item in named] or fitting) > 1:
            raise InputError(
                f"{where}: the questions {fitting[0].id} and {fitting[1].id} both have these "
                "words. Name one in a column `id`"
            )
        yield number, name, fitting[0] if fitting else None, row


def _line(item: Item, row: Row, column: str, where: str) -> dict[str, Any]:
    values = numbers(literal(row[column], list, where), where)
    if column == "probs":
        if any(p < 0 for p in values) or sum(p for p in values if p > 0) > MOST_MASS:
            raise InputError(
                f"{where}: `probs` takes probabilities, which are not negative and add up to at "
                "most 1. Their logarithms go in a column `lp`"
            )
        values = [math.log(p) if p else -math.inf for p in values]
    copied = {key: row[key] for key in _COPIED if row[key]}
    return {"id": item.id, "frame": _frame(item, row, where), "lp": values} | copied


def _frame(item: Item, row: Row, where: str) -> str:
    if not row["options"]:
        return row["frame"] or "forward"
    orders = {
        frame: [text_key(item.labels[k]) for k in order(item, frame)]
        for frame in possible_poll_frames(item)
    }
    for frame, options in orders.items():
        if options == row["options"] and header_key(row["frame"]) in ("", frame):
            return frame
    frames = row["frame"] or " or ".join(orders)
    raise InputError(
        f"{where}: its options are not in the order of the frame {frames}. "
        "`tracker instrument prompts` lists each frame's order"
    )
