"""JSON tables: a record on each line, an array of records, or one of the layouts of pandas.

The file's name does not say which, since tools call all of them .json. A nested key is a column
under its dotted path, such as `scores.help`.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

from tracker import settings
from tracker.errors import InputError
from tracker.specs.files import File
from tracker.specs.tables.grids import Columns, SparseLine, as_text

SUFFIXES = (".json", ".jsonl", ".ndjson")

JsonRecord = dict[str, Any]

_NOT_SPACE = re.compile(r"\S")


class _RepeatedKey(Exception):
    pass


def _object(pairs: list[tuple[str, Any]]) -> JsonRecord:
    if len(found := dict(pairs)) < len(pairs):
        raise _RepeatedKey(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return found


# Numbers stay as they were written, for the one parser of numbers to judge.
_decode = json.JSONDecoder(
    parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=_object
).raw_decode


def records(file: File) -> Iterator[tuple[int, JsonRecord]]:
    """Each object with its row: its line in JSON Lines, and its place in an array."""
    count = 0
    for line, value in _values(file):
        for record in value if isinstance(value, list) else [value]:
            count += 1
            number = count if isinstance(value, list) else line
            if not isinstance(record, dict):
                raise InputError(
                    f"{file}, row {number}: expected a JSON object, whose keys name the columns"
                )
            yield number, record


def columns(file: File) -> Iterator[Columns]:
    """Each way to read the file as a table, the likeliest first."""
    first = [value for _, value in islice(_values(file), 2)]
    if len(first) == 1 and isinstance(first[0], dict):
        for key, rows in first[0].items():
            if rows and _all(rows, dict):  # such as {"data": [{...}, {...}]}
                yield replace(_columns(file, partial(enumerate, rows, 1)), part=key)
        for rows in _layouts(file, first[0]):
            yield _columns(file, partial(enumerate, rows, 1))
    yield _columns(file, partial(records, file))


def _values(file: File) -> Iterator[tuple[int, Any]]:
    """Each JSON value of the file, with the line on which it starts."""
    with file.content.open(encoding="utf-8-sig") as lines:
        for number, text in enumerate(file.lines(lines), 1):
            start = end = 0
            while found := _NOT_SPACE.search(text, end):
                number, start = number + text.count("\n", start, found.start()), found.start()
                try:
                    value, end = _decode(text, start)
                except json.JSONDecodeError as error:
                    cut_short = not _NOT_SPACE.search(text, error.pos)
                    if cut_short and (rest := lines.read(settings.JSON_BYTES.value + 1)):
                        settings.JSON_BYTES.check(len(rest), str(file))
                        text += rest  # the value goes on past its line
                        continue
                    number += text.count("\n", start, error.pos)
                    raise InputError(
                        f"{file}, row {number}: not valid JSON ({error.msg})"
                    ) from None
                except _RepeatedKey as key:
                    raise InputError(f"{file}, row {number}: two keys are named '{key}'") from None
                except RecursionError:
                    raise InputError(f"{file}, row {number}: nested too deeply") from None
                yield number, value


def _layouts(file: File, table: JsonRecord) -> Iterator[list[JsonRecord]]:
    """The rows of one object that holds a whole table, in each layout of pandas that fits."""
    values = list(table.values())
    if _all(table.get("columns"), str) and _all(table.get("data"), list):
        for number, row in enumerate(table["data"], 1):
            if len(row) > (width := len(table["columns"])):
                raise InputError(f"{file}, row {number}: {len(row)} cells under {width} columns")
        yield [dict(zip(table["columns"], row, strict=False)) for row in table["data"]]
    elif _all(values, list):
        yield _transposed({name: dict(enumerate(cells)) for name, cells in table.items()})
    elif _all(values, dict):  # by column and then by row, or the other way round
        yield _transposed(table)
        yield values


def _all(values: Any, kind: type) -> bool:
    return isinstance(values, list) and all(isinstance(value, kind) for value in values)


def _transposed(by_column: dict[str, dict[Any, Any]]) -> list[JsonRecord]:
    rows: dict[Any, JsonRecord] = {}
    for name, cells in by_column.items():
        for row, cell in cells.items():
            rows.setdefault(row, {})[name] = cell
    return list(rows.values())


def _columns(file: File, rows: Callable[[], Iterable[tuple[int, JsonRecord]]]) -> Columns:
    names = list(dict.fromkeys(chain.from_iterable(_flat(file, record) for _, record in rows())))

    def read(places: Sequence[int]) -> Iterator[SparseLine]:
        for number, record in rows():
            cells = _flat(file, record)
            if any(cell not in (None, "") for cell in cells.values()):
                yield number, {place: as_text(cells.get(names[place])) for place in places}

    return Columns(names, read)


def _flat(file: File, record: JsonRecord, depth: int = 0) -> JsonRecord:
    if dict not in map(type, record.values()):
        return record
    settings.SPEC_DEPTH.check(depth, str(file))
    flat: JsonRecord = {}
    for key, value in record.items():
        inner = _flat(file, value, depth + 1) if isinstance(value, dict) else None
        flat |= {key: value} if inner is None else {f"{key}.{k}": v for k, v in inner.items()}
    return flat
