"""A user's table of samples scored by two rewards."""

import hashlib
import math
import re
from pathlib import Path

import numpy as np

from tracker.engine.landscapes.params import Samples
from tracker.engine.numerics import Floats
from tracker.errors import InputError
from tracker.specs.tables.memory import MemoryTable
from tracker.specs.tables.numbers import read_numbers, refuse
from tracker.specs.tables.reader import Format, MissingColumn, UserTable, header_key, read_table
from tracker.specs.usage import Usage

_ADVICE = "To use one as the start weights, name it with landscape.p0_column."
_SUMMARY = re.compile(r"(?i)(grand )?(totals?|sum|mean|average|avg):?")


def read_samples(
    path: Path | MemoryTable, named: dict[str, str | None], format: Format, usage: Usage
) -> tuple[Samples, dict[str, str]]:
    """The samples, and the name of the column that each role was read from.

    `named` gives the column for each role: None if it may be absent, "" to leave it out.
    """
    required = [name for name in named.values() if name]
    keys = {role: header_key(name) for role, name in named.items() if name}
    if keys["r1"] == keys["r2"] and named["r1"] != named["r2"]:
        raise InputError(f"{path}: {named['r1']!r} and {named['r2']!r} name the same column")
    usual = {role for role, name in named.items() if name is None and role not in keys.values()}
    try:
        table = read_table(path, required, usual.__contains__, format)
    except MissingColumn as error:
        key = next(role for role, name in named.items() if name == error.column)
        raise InputError(f"{error} (the key landscape.{key}_column names the column)") from None
    keys |= {role: role for role in usual if role in table.columns}
    try:
        numbers = read_numbers(table, list(dict.fromkeys(keys[r] for r in named if r in keys)))
    except InputError as error:
        role = next((role for role in usual if f", column {role}:" in str(error)), None)
        hint = f'. To leave that column out, set landscape.{role}_column = ""' if role else ""
        raise InputError(f"{error}{hint}") from None
    left_out = {role for role, name in named.items() if name == ""}
    usage.columns(str(path), table.header, table.others({*keys.values(), *left_out}), _ADVICE)
    columns = {role: numbers[key] for role, key in keys.items()}

    _refuse_summary_row(table, columns["r1"])
    for role in columns.keys() - {"r1", "r2"}:
        refuse(table, keys[role], np.abs(columns[role]) > 1e100, "is too large")
    if "volume" in columns:
        refuse(table, keys["volume"], columns["volume"] <= 0, "is not a positive volume")
    if "p0" in columns:
        weights = columns["p0"]
        refuse(table, keys["p0"], weights < 0, "is a negative weight")
        if not weights.any():
            raise InputError(f"{path}, column {keys['p0']}: every weight is zero")
        columns["p0"] = weights / math.fsum(weights)
        lost = (weights > 0) & (columns["p0"] == 0)
        refuse(table, keys["p0"], lost, "is too small beside the other weights")
    spelling = {header_key(name): name for name in table.header}
    return Samples(_digest(columns), **columns), {role: spelling[key] for role, key in keys.items()}


def _refuse_summary_row(table: UserTable, values: Floats) -> None:
    """Refuse a last row of totals or means, which could pass for the best sample of all."""
    label = next(filter(_SUMMARY.fullmatch, map(str.strip, table.last_row)), None)
    if label and values.size > 2:
        summaries = values[:-1].sum(), values[:-1].mean()
        if np.isclose(values[-1], summaries, rtol=0.01, atol=0.051).any():
            raise InputError(
                f"{table.path}, row {table.row_numbers[-1]}: {label!r} sums up the other rows, and "
                "is no sample. Remove it"
            )


def _digest(columns: dict[str, Floats]) -> str:
    found = hashlib.sha256()
    for role, values in sorted(columns.items()):
        found.update(f"{role}:{values.size}:".encode())
        found.update(np.ascontiguousarray(values, "<f8").data)
    return found.hexdigest()[:32]
