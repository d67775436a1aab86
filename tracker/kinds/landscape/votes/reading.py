"""Reading the votes, and joining to them the raters' groups and the items' prompts and texts."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tracker.core.rows import Row
from tracker.core.text import count, suggest
from tracker.engine.numerics import Floats, Ints, Mask
from tracker.errors import InputError
from tracker.kinds.landscape.votes import values
from tracker.kinds.landscape.votes.cells import Cells, cells_of, plain, stacked
from tracker.kinds.landscape.votes.keys import VoteKeys
from tracker.kinds.landscape.votes.matrix import NOT_AN_ITEM, read_matrix, refuse_stray_column
from tracker.specs.files import locate
from tracker.specs.tables.memory import MemoryTable
from tracker.specs.tables.reader import Format, MissingColumn, UserTable, header_key, read_table
from tracker.specs.usage import Usage

# Polis marks with this the comments that a moderator took out of the conversation.
_MODERATED_OUT = {"moderated": ("-1",)}


@dataclass(frozen=True, eq=False)
class RawVotes:
    """Every vote of the file, before any is left out. A `value` of NaN is no vote.

    `item` has a row for ratings, and two for pairs. `label` has a row for each rater, and `ids`,
    `prompt` and `text` have one for each item. `excluded` has the votes that a key rules out, by
    the reason. `n_unvoted` counts the items that are listed and have no vote.
    """

    source: str
    rater: Ints
    item: Ints
    value: Floats
    label: Cells | None
    ids: Cells
    prompt: Cells | None
    text: Cells | None
    excluded: Mapping[str, Mask]
    n_unvoted: int
    origin: Row


class _Joined(NamedTuple):
    """A table, and for each vote or each side of a pair its row in that table, or -1."""

    table: UserTable
    rows: Ints

    def has(self, name: str) -> bool:
        return header_key(name) in self.table.columns


class _Cast(NamedTuple):
    """The table of votes. `items` has the first item of every vote, and then any second."""

    joined: _Joined
    items: Cells
    value: Floats
    item_columns: Collection[str] = ()


def read_votes(keys: VoteKeys, folder: Path, usage: Usage) -> RawVotes:
    """Read the tables that the keys name. Paths are relative to `folder`."""
    if (keys.path is None) == (keys.data is None) or isinstance(keys.data, str):
        raise InputError(
            "votes need either landscape.path, which names a file, or landscape.data, which takes "
            "a DataFrame or a dict of arrays"
        )
    usage.keys(keys.model_fields_set, keys.idle_keys(), "landscape")
    prompt_name = "prompt" if keys.prompt_column is None else keys.prompt_column
    text_name = "text" if keys.text_column is None else keys.text_column
    of_raters = [keys.group_column or "", *keys.exclude]
    of_items = [prompt_name, text_name, *keys.exclude]

    raters = _side_table(keys, "raters", keys.rater_column, of_raters, folder)
    items = _side_table(keys, "items", keys.item_column, [*of_items, *_MODERATED_OUT], folder)
    source = _source(keys.data or str(keys.path), folder)
    wanted = of_raters + of_items * (keys.layout != "matrix")
    cast = _read_cast(keys, source, wanted, items[1] if items else None)
    votes, sides = cast.joined, cast.items.codes.size // cast.value.size
    rater = cells_of(votes.table, keys.rater_column).take(votes.rows)
    voted = ~np.isnan(cast.value)
    if not voted.any():
        raise InputError(f"{source}: no row has a vote")
    rater.refuse(rater.blank() & voted, "the vote has no rater")
    cast.items.refuse(cast.items.blank() & np.tile(voted, sides), "the vote has no item")

    # An id that stands under several prompts, as a model's name may, is an item in each.
    by_side = _Joined(votes.table, np.tile(votes.rows, sides))
    item, own_prompt = cast.items.codes, None
    if keys.layout != "matrix" and votes.has(prompt_name):
        own_prompt = cells_of(votes.table, prompt_name).take(by_side.rows)
        item = own_prompt.codes * len(cast.items.texts) + item
    _, first, item = np.unique(item, return_index=True, return_inverse=True)

    rater_tables, item_tables = [votes], [by_side] * (keys.layout != "matrix")
    label = prompt = text = None
    n_unvoted = len({*cast.item_columns}) - first.size if cast.item_columns else 0
    if raters:
        rater_tables.insert(0, _Joined(raters[0], _rows_of(rater, raters[1])))
    if items:
        ids, listed = cast.items, items[1]
        if own_prompt and header_key(prompt_name) in items[0].columns:
            ids = _within(own_prompt, ids)
            listed = _within(cells_of(items[0], prompt_name), listed)
        item_tables.insert(0, _Joined(items[0], _rows_of(ids, listed)))
        n_unvoted = max(
            n_unvoted, len({*listed.texts} - {""} - {ids.texts[n] for n in ids.codes[first]})
        )

    if keys.group_column:
        holder = _holder(rater_tables, keys.group_column, "group_column")
        is_joined = raters and holder.table is raters[0]
        label = _groups(
            holder, keys.group_column, rater, raters[1] if raters and is_joined else None
        )
    if keys.prompt_column or any(each.has(prompt_name) for each in item_tables):
        holder = _holder(item_tables, prompt_name, "prompt_column")
        if items and not own_prompt:
            _one_each(items[1], cells_of(items[0], prompt_name), "item", "prompts")
        prompt = own_prompt or cells_of(holder.table, prompt_name).take(holder.rows)
        _refuse_without_prompt(prompt, cast, None if own_prompt else holder, item, first)
        prompt = prompt.take(first)
    text, text_used = _texts(keys, cast, item_tables, text_name, item, first, usage)
    if items and text_used and item_tables[0].has(text_name):
        _one_each(listed, cells_of(items[0], text_name), "item", "texts")

    tables = [*rater_tables, *item_tables[:1] * bool(items)]
    excluded = _excluded(keys, tables, item_tables[0] if items else None, voted.size)
    for each in tables:
        used = {*each.table.columns, *map(header_key, cast.item_columns)}
        unused = each.table.others(used - ({header_key(text_name)} if not text_used else set()))
        usage.columns(
            str(each.table.path), each.table.header, unused, "Only what is used is stored."
        )
    origin = {"file_name": source.name if isinstance(source, Path) else None}
    origin |= keys.vote_columns() | {"group_column": keys.group_column}
    origin |= {
        "prompt_column": prompt and prompt_name,
        "text_column": text_name * text_used or None,
    }
    return RawVotes(
        str(source),
        rater.codes,
        item.reshape(sides, -1),
        cast.value,
        label,
        cast.items.take(first),
        prompt,
        text,
        excluded,
        n_unvoted,
        origin,
    )


def _source(given: str | MemoryTable, folder: Path) -> Path | MemoryTable:
    return given if isinstance(given, MemoryTable) else locate(folder, given)


def _among(names: Collection[str]) -> Callable[[str], bool]:
    return {header_key(name) for name in names if name}.__contains__


@contextmanager
def _naming_the_key(columns: Mapping[str, str]) -> Iterator[None]:
    try:
        yield
    except MissingColumn as error:
        key = next(key for key, name in columns.items() if name == error.column)
        raise InputError(f"{error} (the key landscape.{key} names the column)") from None


def _side_table(
    keys: VoteKeys, key: str, usual_id: str | None, wanted: Collection[str], folder: Path
) -> tuple[UserTable, Cells] | None:
    """The table of raters or of items with its ids, if the spec has one."""
    if (given := getattr(keys, key)) is None:
        return None
    if not (name := getattr(keys, f"{key}_id_column") or usual_id):
        raise InputError(
            "the key 'landscape.item_column' is missing: it names the ids in the table of items"
        )
    format = Format(getattr(keys, f"{key}_sheet"), keys.quotes)
    with _naming_the_key({f"{key}_id_column": name}):
        table = read_table(_source(given, folder), [name], _among(wanted), format)
    return table, cells_of(table, name)


def _read_cast(
    keys: VoteKeys, source: Path | MemoryTable, wanted: Collection[str], listed: Cells | None
) -> _Cast:
    named = keys.vote_columns()
    if len(set(map(header_key, named.values()))) < len(named):
        raise InputError(f"{', '.join(named)} must each name a column of its own")
    names = list(named.values())
    if keys.layout == "matrix":
        with _naming_the_key(named):
            found = read_matrix(source, keys, names, _among(wanted), listed and listed.texts)
        _refuse_long_table(cells_of(found.raters, keys.rater_column), source)
        value = values.ratings(found.vote, keys.vote_values, found.raters.separator, NOT_AN_ITEM)
        if not keys.item_columns and not listed:
            refuse_stray_column(found, value)
        return _Cast(_Joined(found.raters, found.row), found.item, value, found.item_columns)

    if keys.layout != "ratings":
        named |= {k: name for k in ("text_a_column", "text_b_column") if (name := getattr(keys, k))}
    with _naming_the_key(named):
        table = read_table(source, named.values(), _among(wanted), Format(keys.sheet, keys.quotes))
    joined, cells = _Joined(table, np.arange(len(table))), [cells_of(table, x) for x in names[1:]]
    if keys.layout == "ratings":
        return _Cast(
            joined, cells[0], values.ratings(cells[1], keys.vote_values, table.separator, "")
        )
    items = stacked(cells[0], cells[1])
    if keys.layout == "chosen":
        return _Cast(joined, items, np.ones(len(table)))
    return _Cast(
        joined, items, values.winners(cells[2], items, (names[1], names[2]), keys.vote_values)
    )


def _refuse_long_table(rater: Cells, source: object) -> None:
    if 2 * len(rater.texts) <= rater.codes.size:
        raise InputError(
            f"{source}: raters have several rows each, so this is no matrix. If each row has one "
            "vote, name its columns with the keys landscape.item_column and landscape.vote_column"
        )


def _within(prompt: Cells, ids: Cells) -> Cells:
    """Each id together with its prompt."""
    n = len(ids.texts)
    pairs, codes = np.unique(prompt.codes * n + ids.codes, return_inverse=True)
    texts = [f"{ids.texts[x % n]} ({prompt.texts[x // n]})" for x in pairs.tolist()]
    return Cells(codes, [], ids.place).respelled(texts)


def _rows_of(ids: Cells, listed: Cells) -> Ints:
    """For each of `ids`, the row of a joined table that has it, or -1."""
    row = {listed.texts[code]: n for n, code in enumerate(listed.codes.tolist())}
    rows = np.array([row.get(text, -1) if text else -1 for text in ids.texts])[ids.codes]
    if rows.max() < 0:
        raise InputError(
            f"{listed.place(0)}: the ids here, such as {listed.at(0)!r:.60}, match none of the "
            f"votes', such as {ids.at(0)!r:.60} ({ids.place(0)})"
        )
    return rows


def _holder(tables: list[_Joined], name: str, key: str) -> _Joined:
    """The first of the tables that has a column which the spec names."""
    for each in tables:
        if each.has(name):
            return each
    if not tables:
        raise InputError(f"landscape.{key} needs a table of items. Name it with landscape.items")
    files = " or ".join(dict.fromkeys(str(each.table.path) for each in tables))
    others = [x[:60] for each in tables for x in each.table.header]
    raise InputError(
        f"{files}: there is no column {name!r}. {suggest(name, others, 'The others are')} "
        f"(the key landscape.{key} names the column)"
    )


def _one_each(ids: Cells, cells: Cells, noun: str, what: str, owner: Ints | None = None) -> Ints:
    """For each id, or each `owner`, a row whose cell is filled, or -1. Its rows must agree."""
    owner = ids.codes if owner is None else owner
    filled = np.flatnonzero(~cells.blank() & ~ids.blank())
    owners, first = np.unique(owner[filled], return_index=True)
    rows = np.full(max(len(ids.texts), owner.max() + 1), -1)
    rows[owners] = filled[first]
    if (others := filled[cells.codes[filled] != cells.codes[rows[owner[filled]]]]).size:
        row = int(others[0])
        earlier = int(rows[owner[row]])
        raise InputError(
            f"{cells.place(row)}: the {noun} {ids.at(row)!r:.60} has two {what}: "
            f"{cells.at(row)!r:.60} here, and {cells.at(earlier)!r:.60} in {cells.place(earlier)}"
        )
    return rows


def _groups(holder: _Joined, name: str, rater: Cells, listed: Cells | None) -> Cells:
    """Each rater's value of the group column. Values that differ only in case are one."""
    cells = cells_of(holder.table, name)
    spelling: dict[str, str] = {}
    for code in np.argsort(-np.bincount(cells.codes), kind="stable"):
        spelling.setdefault(plain(cells.texts[code]), cells.texts[code])
    cells = cells.respelled([spelling[plain(text)] for text in cells.texts])
    if listed:
        cells = cells.take(_one_each(listed, cells, "rater", "groups")[listed.codes])
    cells = cells.take(holder.rows)
    return cells.take(_one_each(rater, cells, "rater", "groups"))


def _refuse_without_prompt(
    prompt: Cells, cast: _Cast, joined: _Joined | None, item: Ints, first: Ints
) -> None:
    sides = item.size // cast.value.size
    lacking = prompt.blank() & np.tile(~np.isnan(cast.value), sides)
    if lacking.any():
        n = int(lacking.argmax())
        cause = f"the item {cast.items.at(n)!r:.60} has no prompt"
        if joined and joined.rows[n] < 0:
            raise InputError(f"{cast.items.place(n)}: {cause}, as it is not in {joined.table.path}")
        raise InputError(f"{prompt.place(n)}: {cause}")
    by_side = prompt.codes.reshape(sides, -1)
    cast.items.refuse(
        (by_side[0] != by_side[-1]) & ~np.isnan(cast.value),
        "the two items have different prompts. To let all items compete, set "
        'landscape.prompt_column = ""',
    )


def _texts(
    keys: VoteKeys,
    cast: _Cast,
    tables: list[_Joined],
    name: str,
    item: Ints,
    first: Ints,
    usage: Usage,
) -> tuple[Cells | None, bool]:
    """Each item's text, if there are any, and whether they are from the column `name`."""
    is_pairs, table = item.size > cast.value.size, cast.joined.table
    if is_pairs and (keys.text_a_column or keys.text_b_column):
        if not (keys.text_a_column and keys.text_b_column):
            raise InputError("give both landscape.text_a_column and landscape.text_b_column")
        cells = stacked(cells_of(table, keys.text_a_column), cells_of(table, keys.text_b_column))
        return cells.take(_one_each(cast.items, cells, "item", "texts", item)[: first.size]), False
    if not keys.text_column and not any(each.has(name) for each in tables):
        return None, False
    holder = _holder(tables, name, "text_column")
    cells = cells_of(holder.table, name).take(holder.rows)
    try:
        found = cells.take(_one_each(cast.items, cells, "item", "texts", item)[: first.size])
    except InputError:
        if keys.text_column:
            raise
        return None, False  # a column that is merely named text may hold the raters' remarks
    if n := int(found.blank().sum()):
        usage.remark(f"{holder.table.path} has no text for {count(n, 'item')}. Ids stand in.")
    return found, True


def _excluded(
    keys: VoteKeys, tables: list[_Joined], items: _Joined | None, n_votes: int
) -> dict[str, Mask]:
    """The votes that `exclude` rules out, by the reason."""
    rules = [
        (_holder(tables, name, "exclude"), name, unwanted, f"{name} is {' or '.join(unwanted)}")
        for name, unwanted in keys.exclude.items()
    ]
    for name, unwanted in _MODERATED_OUT.items():
        if items and items.has(name) and not _among(keys.exclude)(name):
            rules.append((items, name, unwanted, "the item was moderated out"))
    return {
        reason: cells_of(holder.table, name)
        .take(holder.rows)
        .among(unwanted)
        .reshape(-1, n_votes)
        .any(axis=0)
        for holder, name, unwanted, reason in rules
    }
