"""The layouts of a poll's table, which its columns tell apart.

    long         a row for each question, option and population
    lists        a row for each question and population, with lists of options and shares
    selections   a row for each question, with a dict of shares by population (GlobalOpinionQA)

OpinionQA's JSON is no table, and has a reader of its own.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tracker.core.messages import warn
from tracker.errors import InputError
from tracker.kinds.instrument.files import opinionqa
from tracker.kinds.instrument.files.literals import literal, numbers, texts
from tracker.kinds.instrument.files.poll_questions import Cell, made_id, question_name, text_key
from tracker.specs.tables.grids import header_key
from tracker.specs.tables.memory import MemoryTable
from tracker.specs.tables.numbers import read_numbers
from tracker.specs.tables.reader import Format, MissingColumn, UserTable, read_table
from tracker.specs.usage import unused_columns

# What a column can stand for, with the other names under which it is found.
ROLES = {
    "id": ("question_id", "item_id", "key"),
    "prompt": ("question", "question_text"),
    "option": ("answer",),
    "options": (),
    "population": ("country", "group", "attribute"),
    "share": ("percent", "percentage", "count"),
    "shares": ("gold_distribution", "distribution", "percentages", "counts"),
    "selections": (),
    "n": (),
    "ordinal": (),
    "refusal": (),
}
_OPTIONAL = ("id", "n", "ordinal", "refusal")
_LAYOUTS = {
    "option": ("prompt", "population", "share"),
    "selections": ("prompt", "options"),
    "options": ("prompt", "population", "shares"),
}
# A question that was saved as a whole prompt. Its options would be listed twice, and in one order.
_WHOLE_PROMPT = re.compile(r"(?:Question:)?(.*)\sOptions:\s+\(?A[.)]\s.*\s\(?B[.)]\s.*", re.DOTALL)
_MARKS = dict.fromkeys(["1", "1.0", "true", "t", "yes", "y", "x"], True) | dict.fromkeys(
    ["0", "0.0", "false", "f", "no", "n"], False
)


def read_cells(
    path: Path | MemoryTable, format: Format, named: Mapping[str, str], info: Path | None
) -> list[Cell]:
    """Each population's answers to each question. `named` is the poll's `[columns]`."""
    if isinstance(path, Path) and (questions := opinionqa.questions_in(path)):
        if named:
            warn(f"{path}: [columns] has no effect on OpinionQA's format.")
        return list(opinionqa.cells(path, questions, info))
    if info:
        warn(f"the key info has no effect, since {path} is not in OpinionQA's format.")
    table = _with_roles(_table(path, format, named), named)
    if "option" in table.columns:
        return _with_ids(list(_long(table)))
    if "selections" in table.columns:
        return list(_selections(table))
    return _with_ids(list(_lists(table)))


def bare_prompt(text: str) -> str:
    """A question's own words."""
    return whole[1].strip() if (whole := _WHOLE_PROMPT.fullmatch(text)) else text


def _names(role: str, named: Mapping[str, str]) -> list[str]:
    return [header_key(named[role])] if role in named else [role, *ROLES[role]]


def _table(path: Path | MemoryTable, format: Format, named: Mapping[str, str]) -> UserTable:
    """All columns, under the first header that names the questions and their options."""
    prompts = _names("prompt", named)
    options = [*_names("option", named), *_names("options", named)]
    pairs, seen = list(product(prompts, options)), set[str]()
    while pairs:
        try:
            return read_table(path, pairs.pop(0), lambda key: True, format)
        except MissingColumn as error:
            seen |= set(map(header_key, error.header))
            pairs.sort(key=lambda pair: -len(seen.intersection(pair)))  # the likeliest next
    raise _lacks(path, "option" if seen.intersection(prompts) else "prompt", named)


def _lacks(path: object, role: str, named: Mapping[str, str]) -> InputError:
    return InputError(
        f"{path}: there is no column {named.get(role, role)!r}. A poll's table has the columns "
        "prompt, option, population and share, or lists in options and shares. In an "
        f'instrument\'s .toml file, {role} = "NAME" under [columns] names another'
    )


def _with_selections_joined(table: UserTable) -> UserTable:
    """JSON and Parquet can hold a real dict, of which each key is read as a column."""
    nested = [name for name in table.header if header_key(name).startswith("selections.")]
    if not nested:
        return table
    populations = [json.dumps(name.partition(".")[2]) for name in nested]
    cells = [
        "{" + ",".join(f"{name}:{x}" for name, x in zip(populations, row, strict=True) if x) + "}"
        for row in zip(*(table.texts(header_key(name)) for name in nested), strict=True)
    ]
    columns = table.columns | {"selections": pa.chunked_array([cells])}
    return replace(table, columns=columns, header=[x for x in table.header if x not in nested])


def _with_roles(table: UserTable, named: Mapping[str, str]) -> UserTable:
    """The table with the columns of its layout alone, under their roles."""
    keys: dict[str, str] = {}
    table = _with_selections_joined(table)
    taken = set(map(header_key, named.values()))
    for role in ROLES:
        own = [key for key in _names(role, named) if key in table.columns]
        if own := [key for key in own if role in named or key not in taken]:
            keys[role] = own[0]
        elif named.get(role):
            raise _lacks(table.path, role, named)
    if "options" in keys and "share" in keys:
        keys.setdefault("shares", keys["share"])
    layout = next(role for role in _LAYOUTS if role in keys)
    for role in _LAYOUTS[layout]:
        if role not in keys:
            raise _lacks(table.path, role, named)
    roles = {layout, *_LAYOUTS[layout], *_OPTIONAL} - ({"n"} if layout == "selections" else set())
    keys = {role: key for role, key in keys.items() if role in roles}
    if unused := table.others({*keys.values(), *(role for role in named if not named[role])}):
        warn(unused_columns(table.path, unused))
    return replace(table, columns={role: table.columns[key] for role, key in keys.items()})


def _rows(table: UserTable, *columns: str) -> Iterator[tuple[Any, ...]]:
    """Each row's place, id and question, and then these cells."""
    places = (f"{table.path}, row {n}" for n in table.row_numbers)
    return zip(places, *map(table.texts, ("id", "prompt", *columns)), strict=True)


def _numbers(table: UserTable, *columns: str) -> list[list[float]]:
    """These columns as numbers, with NaN for an empty cell. An error names the row's question."""
    present = [name for name in columns if name in table.columns]
    try:
        found = read_numbers(table, present, may_be_empty=present)
    except InputError as error:
        rows = (row for row in _rows(table) if str(error).startswith(f"{row[0]},"))
        names = [f", in {question_name(*row[1:])}" for row in rows]
        raise InputError(f"{error}{''.join(names[:1])}") from None
    return [found.get(name, np.full(len(table), np.nan)).tolist() for name in columns]


def _known(value: float) -> float | None:
    return None if math.isnan(value) else value


def _refuses(mark: str, place: str) -> bool | None:
    if mark and text_key(mark) not in _MARKS:
        raise InputError(f"{place}: `refusal` is {mark!r:.40}. Write 1 for a refusal, or else 0")
    return _MARKS.get(text_key(mark))


def _long(table: UserTable) -> Iterator[Cell]:
    """A question's words, and a population's n, need to stand in only one of their rows."""
    by_cell: dict[tuple[str, str], list[tuple[Any, ...]]] = {}
    prompts: dict[str, str] = {}
    rows = _rows(table, "population", "option", "refusal")
    for row, *values in zip(rows, *_numbers(table, "share", "n", "ordinal"), strict=True):
        place, name, prompt, population = row[:4]
        if "id" in table.columns and not name:
            raise InputError(f"{place}: {question_name('', prompt)} has no id")
        if prompt and name and text_key(prompts.setdefault(name, prompt)) != text_key(prompt):
            raise InputError(
                f"{place}: {question_name(name, prompts[name])} is worded differently here: "
                f"{prompt!r:.100}"
            )
        key = name or text_key(prompt), text_key(population)
        by_cell.setdefault(key, []).append((*row, *values))
    for own in by_cell.values():
        places, names, words, populations, options, marks, shares, sizes, ordinal = zip(
            *own, strict=True
        )
        n = set(map(_known, sizes)) - {None}
        cell = Cell(
            places[0],
            names[0],
            prompts.get(names[0], words[0]),
            populations[0],
            options,
            shares,
            next(iter(n), None),
            list(map(_known, ordinal)) if "ordinal" in table.columns else None,
            list(map(_refuses, marks, places)) if "refusal" in table.columns else None,
        )
        if len(n) > 1:
            raise cell.error(
                f"has several values of n for {cell.population}. n is the number of people who "
                'were asked. If these are the counts of each option, write n = "" under [columns]'
            )
        yield cell


def _listed(table: UserTable, *columns: str) -> Iterator[tuple[Any, ...]]:
    """Each row as a cell that lacks its answers, with its place in words and these cells."""
    for place, name, prompt, options, ordinal, refusal, *rest in _rows(
        table, "options", "ordinal", "refusal", *columns
    ):
        where = f"{place}, {question_name(name, bare_prompt(prompt))}"
        cell = Cell(place, name, prompt, "", texts(literal(options, list, where), where), ())
        if ordinal:
            values = numbers(literal(ordinal, list, where), where)
            cell = cell._replace(ordinal=list(map(_known, values)))
        if refusal:
            marks = texts(literal(refusal, list, where), where)
            cell = cell._replace(refusal=[_refuses(mark, where) for mark in marks])
        yield cell, where, *rest


def _lists(table: UserTable) -> Iterator[Cell]:
    rows = zip(_listed(table, "population", "shares"), *_numbers(table, "n"), strict=True)
    for (cell, where, population, shares), n in rows:
        values = numbers(literal(shares, list, where), where)
        yield cell._replace(population=population, values=values, n=_known(n))


def _selections(table: UserTable) -> Iterator[Cell]:
    """GlobalOpinionQA has a row without words, and countries that have no share of any option."""
    wordless, unasked = [], []
    for cell, where, selections in _listed(table, "selections"):
        if not cell.prompt:
            wordless.append(cell.place)
            continue
        prompt = bare_prompt(cell.prompt)
        cell = cell._replace(id=cell.id or made_id(prompt, cell.options), prompt=prompt)
        by_population = literal(selections, dict, where)
        names = texts(list(by_population), where)
        for population, shares in zip(names, by_population.values(), strict=True):
            if any(values := numbers(shares, where)):
                yield cell._replace(population=population, values=values)
            else:
                unasked.append(f"{where} for {population}")
        unasked += [] if by_population else [where]
    for left_out, what in (wordless, "rows with no question"), (unasked, "answers with no share"):
        if left_out:
            warn(f"{left_out[0]}: {what} are left out ({len(left_out):,} in all).")


def _with_ids(cells: Sequence[Cell]) -> list[Cell]:
    """Give each question an id where the table has none, or one that only numbers its rows."""
    asked = {(text_key(cell.prompt), text_key(cell.population)) for cell in cells}
    ids, prompts = {cell.id for cell in cells}, {prompt for prompt, _ in asked}
    if ids != {""} and not len(ids) == len(asked) == len(cells) > len(prompts):
        return [cell._replace(prompt=bare_prompt(cell.prompt)) for cell in cells]
    made: dict[str, str] = {}
    found = []
    for cell in cells:
        prompt = bare_prompt(cell.prompt)
        if (key := text_key(cell.prompt)) not in made:
            made[key] = made_id(prompt, cell.options)
        found.append(cell._replace(id=made[key], prompt=prompt))
    return found
