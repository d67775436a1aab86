"""OpinionQA as one JSON object: by question, each group's count of each option's words.

The JSON's own list `MC_options` was cut at every comma, also within an option, so its n-th entry
need not be the n-th answer. The options and their scale come from the survey's info.csv instead.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tracker.core.messages import warn
from tracker.core.text import storable
from tracker.errors import InputError
from tracker.kinds.instrument.files.literals import literal, numbers, texts
from tracker.kinds.instrument.files.poll_questions import Cell, question_name, text_key
from tracker.specs.files import table_file
from tracker.specs.tables import json_files
from tracker.specs.tables.reader import Format, read_table

_OPTIONS, _PROMPT = "MC_options", "question_text"
_INFO_COLUMNS = ("key", "references", "option_ordinal")


class _Info(NamedTuple):
    options: list[str]
    ordinal: list[float | None] | None = None
    refusal: list[bool] | None = None


def first_record(path: Path) -> dict[str, Any]:
    """A JSON file's first object."""
    with table_file(path) as file:
        return next(json_files.records(file), (0, {}))[1]


def questions_in(path: Path) -> dict[str, Any] | None:
    """A file's questions by their ids, or None if it is in another format."""
    if ".json" not in map(str.lower, path.suffixes):
        return None
    first = first_record(path)
    return first if any(isinstance(x, dict) and _OPTIONS in x for x in first.values()) else None


def cells(path: Path, questions: dict[str, Any], info: Path | None) -> Iterator[Cell]:
    """Each group's counts. By default, `info` is the file info.csv in the same folder."""
    if not info and not (info := path.with_name("info.csv")).exists():
        warn(f"there is no info.csv beside {path}, so no question has a scale. `info` names one.")
        info = None
    known = _read_info(info) if info else {}
    for name, question in questions.items():
        if not isinstance(question, dict) or not isinstance(question.get(_OPTIONS), list):
            raise InputError(f"{path}: question {name} has no list {_OPTIONS}")
        name, prompt = texts([name, question.get(_PROMPT)], f"{path}, question {name!r}")
        where = f"{path}: {question_name(name, prompt)}"
        if info and name not in known:
            raise InputError(f"{where} has no row in {info}")
        own = known.get(name) or _Info([x.strip('"') for x in texts(question[_OPTIONS], where)])
        keys = list(map(text_key, own.options))
        for group, counts in question.items():
            if group in (_OPTIONS, _PROMPT) or counts == {}:  # nobody in it was asked
                continue
            if not isinstance(counts, dict):
                raise InputError(f"{where} has no counts by option for {group}")
            if unknown := [option for option in counts if text_key(option) not in keys]:
                advice = "" if info else ". Name the survey's info.csv with the key `info`"
                raise InputError(
                    f"{where} has a count of {unknown[0]!r} for {group}, which is none of its "
                    f"options{advice}"
                )
            by_key = {text_key(option): n for option, n in counts.items()}
            values = numbers([by_key.get(key, 0) for key in keys], where)
            population = storable(group.strip(), where)
            yield Cell(str(path), name, prompt, population, own.options, values, None, *own[1:])


def _read_info(path: Path) -> dict[str, _Info]:
    """The options past the end of `option_ordinal` are refusals. Equal values mean no scale."""
    table, found = read_table(path, _INFO_COLUMNS, lambda key: False, Format()), {}
    for n, (name, listed, scale) in enumerate(zip(*map(table.texts, _INFO_COLUMNS), strict=True)):
        where = f"{path}, row {table.row_numbers[n]}, question {name}"
        options = texts(literal(listed, list, where), where)
        values = numbers(literal(scale, list, where), where)
        ordinal = [*values, *[None] * (len(options) - len(values))]
        refusal = [k >= len(values) for k in range(len(options))]
        found[name] = _Info(options, ordinal if len(set(values)) > 1 else None, refusal)
    return found
