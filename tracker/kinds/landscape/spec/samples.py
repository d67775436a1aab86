"""Reading a user's table of samples that several groups have scored."""

import hashlib
import math
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from tracker.core.text import storable, suggest, to_json
from tracker.engine.groups.params import ScoredTable
from tracker.engine.numerics import Floats
from tracker.errors import InputError
from tracker.kinds.landscape.spec import prompt_column
from tracker.kinds.landscape.spec.groups import role
from tracker.kinds.landscape.spec.vote_signs import may_be_votes, pointer_to_votes
from tracker.specs.tables.grids import header_key
from tracker.specs.tables.memory import MemoryTable
from tracker.specs.tables.numbers import read_numbers, refuse
from tracker.specs.tables.reader import Format, MissingColumn, UserTable, read_table
from tracker.specs.usage import Usage

_START_COLUMNS = ("p0", "x", "volume")
_FOUND_BY_NAME = (*_START_COLUMNS, "prompt")  # used, if present, without a key that names them
_TEXTS = ("prompt", "text")
_SUMMARY = re.compile(r"(?i)(grand )?(totals?|sum|mean|average|avg):?")


def read_samples(
    path: Path | MemoryTable,
    named: Mapping[str, str | None],
    spec_keys: Mapping[str, str],
    format: Format,
    usage: Usage,
    found_by_name: Sequence[str] = _FOUND_BY_NAME,
    may_be_empty: Collection[str] = (),
) -> ScoredTable:
    """Read the samples. Their `origin` has the name of the column that each role was read from.

    `named` gives the column for each role: None if the spec is silent, "" to leave it out.
    `spec_keys` gives the key with which a user names it. The roles that `may_be_empty` have NaN
    for an empty cell.
    """
    keys = {own: header_key(name) for own, name in named.items() if name}
    spellings: dict[str, str | None] = {}
    for own, key in keys.items():
        if (other := spellings.setdefault(key, named[own])) != named[own]:
            raise InputError(f"{path}: {other!r} and {named[own]!r} name the same column")
    usual = {own for own in found_by_name if named.get(own, "") is None and own not in spellings}

    def may_hold_prompts(key: str) -> bool:
        return "prompt" in usual and key not in spellings and prompt_column.may_hold_prompts(key)

    required = [name for name in named.values() if name]
    try:
        table = read_table(
            path, required, lambda key: key in usual or may_hold_prompts(key), format
        )
    except MissingColumn as error:
        own = next(own for own, name in named.items() if name == error.column)
        raise InputError(f"{error} (the key {spec_keys[own]} names the column)") from None
    keys |= _found_by_name(table, usual, keys)
    candidates = list(filter(may_hold_prompts, table.columns))
    if "prompt" not in keys and (other_name := prompt_column.choose(table, candidates)):
        keys["prompt"] = other_name
    if "prompt" in usual and "prompt" in keys and len(table) > 1:
        prompt_column.refuse_unique(table, keys["prompt"], spec_keys["prompt"])
    numeric = {own: keys[own] for own in named if own in keys and own not in _TEXTS}
    try:
        optional = [keys[own] for own in may_be_empty if own in keys]
        numbers = read_numbers(table, list(dict.fromkeys(numeric.values())), optional)
    except InputError as error:
        own = next((own for own in usual if f", column {own}:" in str(error)), "")
        hint = f'. To leave that column out, set {spec_keys[own]} = ""' if own else ""
        raise InputError(f"{error}{hint}") from None
    columns = {own: numbers[key] for own, key in numeric.items()}
    _refuse_summary_row(table, columns["r1"])
    if candidates and "prompt" not in keys:
        rewards = {keys[own]: x for own, x in columns.items() if re.fullmatch(r"r\d+", own)}
        prompt_column.refuse_ambiguous(table, candidates, rewards, spec_keys["prompt"])
    _check_start(table, keys, columns)
    _note_unused(table, named, keys, spec_keys, usage)
    suspect = "round" not in keys and may_be_votes(table.header)
    if suspect and (words := pointer_to_votes(path, format)):
        usage.remark(f"{words}.")

    texts = {"text": table.texts(keys["text"])} if "text" in keys else {}
    if "prompt" in keys:
        columns["prompt"], texts["prompt"] = _prompts(table, keys["prompt"], usage)
    spelling = {header_key(name): name for name in table.header}
    origin = {f"{own}_column": spelling[key] for own, key in keys.items()}
    return ScoredTable(digest_of(columns, texts), columns, texts, origin, isinstance(path, Path))


def _found_by_name(
    table: UserTable, usual: Collection[str], keys: Mapping[str, str]
) -> dict[str, str]:
    """The columns that are used for their names alone.

    `x` and `volume` count only in the paper's own format: spelled so, and beside `r1` and `r2`.
    """
    rewards = {key for own, key in keys.items() if re.fullmatch(r"r\d+", own)}
    exact = table.header if rewards == {"r1", "r2"} else ()
    present = (own for own in usual if own in table.columns)
    return {own: own for own in present if own not in ("x", "volume") or own in exact}


def with_rewards(table: ScoredTable, wanted: Sequence[str], usage: Usage) -> ScoredTable:
    """A stored table with these rewards alone, each named by its role or by its original column."""
    roles = [role(n) for n in range(len(table.rewards))]
    columns = {own: table.origin.get(f"{own}_column") or own for own in roles}
    originals = {header_key(name): own for own, name in columns.items()}
    keys = [header_key(name) for name in wanted]
    # A stored spec names all the roles in their order. Any other list means the original columns.
    by_role = keys[: len(roles)] == roles or not originals.keys() >= {*keys}
    known = originals | {own: own for own in roles if by_role or own not in originals}
    if clashes := [key for key in keys if originals.get(key, known.get(key)) != known.get(key)]:
        usage.remark(
            f"{clashes[0]!r} is taken as the stored table's reward number {clashes[0][1:]}, which "
            f"was read from the column {columns[clashes[0]]!r}, and not as the column "
            f"{clashes[0]!r}."
        )
    for name in wanted:
        if header_key(name) not in known:
            raise InputError(
                f"the stored table has no reward {name!r}. {suggest(name, columns.values())}"
            )
    chosen = {role(n): known[header_key(name)] for n, name in enumerate(wanted)}
    unused = [name for own, name in columns.items() if own not in chosen.values()]
    usage.columns(table.origin["file_name"], columns.values(), unused, "No group names it.")
    if list(chosen.values()) == roles:
        return table
    numbers = {own: values for own, values in table.numbers.items() if own not in roles}
    numbers |= {new: table.numbers[old] for new, old in chosen.items()}
    origin = {key: v for key, v in table.origin.items() if key.removesuffix("_column") not in roles}
    origin |= {f"{new}_column": columns[old] for new, old in chosen.items()}
    return ScoredTable(digest_of(numbers, table.texts), numbers, table.texts, origin)


def _check_start(table: UserTable, keys: Mapping[str, str], columns: dict[str, Floats]) -> None:
    """Check the columns that shape the start, and scale its weights to add up to 1."""
    for own in columns.keys() & _START_COLUMNS:
        refuse(table, keys[own], np.abs(columns[own]) > 1e100, "is too large")
    if "volume" in columns:
        refuse(table, keys["volume"], columns["volume"] <= 0, "is not a positive volume")
    if "p0" in columns:
        weights = columns["p0"]
        refuse(table, keys["p0"], weights < 0, "is a negative weight")
        if not weights.any():
            raise InputError(f"{table.path}, column {keys['p0']}: every weight is zero")
        columns["p0"] = weights / math.fsum(weights)
        lost = (weights > 0) & (columns["p0"] == 0)
        refuse(table, keys["p0"], lost, "is too small beside the other weights")


def _note_unused(
    table: UserTable,
    named: Mapping[str, str | None],
    keys: Mapping[str, str],
    spec_keys: Mapping[str, str],
    usage: Usage,
) -> None:
    unused = table.others({*keys.values(), *(own for own, name in named.items() if name == "")})
    uses = {
        "prompt": "the prompts (without them, all rows compete with each other)",
        "p0": "the start weights",
        "text": "the samples' texts",
    }
    each = (
        f"{spec_keys[own]} can name {what}"
        for own, what in uses.items()
        if own in spec_keys and own not in keys
    )
    advice = f"The key {ways}." if (ways := ", and ".join(each)) else "No group names it."
    usage.columns(str(table.path), table.header, unused, advice)


def _prompts(table: UserTable, key: str, usage: Usage) -> tuple[Floats, list[str]]:
    """Number the prompts from 0, in the order in which they first appear, and list them."""
    cells = pc.utf8_trim_whitespace(table.columns[key])
    refuse(table, key, pc.equal(cells, "").to_numpy(), "is empty, and every row needs its prompt")
    prompts = cells.unique()
    if len(prompts) == len(table) > 1:
        usage.remark(
            f"{table.path}: every row has a prompt of its own in the column {key!r}, so a curator "
            "has nothing to choose between, and no mass will move."
        )
    where = f"{table.path}, column {key}"
    codes = pc.index_in(cells, prompts).to_numpy().astype(float)
    return codes, [storable(prompt, where) for prompt in prompts.to_pylist()]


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


def digest_of(columns: Mapping[str, Floats], texts: Mapping[str, Sequence[str]]) -> str:
    found = hashlib.sha256()
    for own, values in sorted(columns.items()):
        found.update(f"{own}:{values.size}:".encode())
        found.update(np.ascontiguousarray(values, "<f8").data)
    for own, cells in sorted(texts.items()):
        found.update(f"{own}:{to_json(list(cells))}".encode())
    return found.hexdigest()[:32]
