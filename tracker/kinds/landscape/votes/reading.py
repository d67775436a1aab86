"""Reading the votes, and joining to them the raters' groups and the items' prompts and texts."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tracker.core.rows import Row
from tracker.core.text import count
from tracker.engine.numerics import Floats, Ints, Mask
from tracker.errors import InputError
from tracker.kinds.landscape.votes import values
from tracker.kinds.landscape.votes.cells import Cells, cells_of, plain, stacked
from tracker.kinds.landscape.votes.joins import (
    Joined,
    Listing,
    among,
    holder_of,
    naming_the_key,
    one_each,
    side_table,
    source_of,
    within,
)
from tracker.kinds.landscape.votes.keys import VoteKeys
from tracker.kinds.landscape.votes.matrix import NOT_AN_ITEM, read_matrix, refuse_stray_column
from tracker.specs.tables.grids import header_key
from tracker.specs.tables.memory import MemoryTable
from tracker.specs.tables.reader import Format, read_table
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


class _Cast(NamedTuple):
    """The table of votes. `items` has the first item of every vote, and then any second."""

    joined: Joined
    items: Cells
    value: Floats
    item_columns: Collection[str] = ()
    votes: Cells | None = None  # the cells of ratings

    @property
    def sides(self) -> int:
        return self.items.codes.size // self.value.size


def read_votes(
    keys: VoteKeys, folder: Path, usage: Usage, spec_table: str = "landscape"
) -> RawVotes:
    """Read the tables that the keys name. Paths are relative to `folder`."""
    if (keys.path is None) == (keys.data is None) or isinstance(keys.data, str):
        raise InputError(
            "votes need either landscape.path, which names a file, or landscape.data, which takes "
            "a DataFrame, a dict of arrays or the id of stored votes"
        )
    columns = keys.vote_columns()
    usage.keys(keys.model_fields_set, keys.idle_keys(), spec_table)
    of_raters = [keys.group_column or "", *keys.exclude]
    of_items = [keys.prompt_name, keys.text_name, *keys.exclude]
    raters = side_table(keys, "raters", keys.rater_column, of_raters, folder)
    listed = side_table(keys, "items", keys.item_column, [*of_items, *_MODERATED_OUT], folder)
    source = source_of(keys.data or str(keys.path), folder)
    wanted = of_raters + of_items * (keys.layout != "matrix")
    cast = _read_cast(keys, source, wanted, listed.ids if listed else None)

    rater, voted = cast.joined.cells(keys.rater_column), ~np.isnan(cast.value)
    if not voted.any():
        raise InputError(f"{source}: no row has a vote")
    rater.refuse(rater.blank() & voted, "the vote has no rater")
    cast.items.refuse(cast.items.blank() & np.tile(voted, cast.sides), "the vote has no item")
    tables = [*([raters.joined_to(rater)] if raters else []), cast.joined]
    label = _groups(keys.group_column, tables, rater, raters) if keys.group_column else None
    items = _Items(keys, cast, listed)
    prompt, text = items.prompts(), items.texts(usage)

    tables += [items.joined] if items.joined else []
    for table, _ in tables:
        unused = table.others({*table.columns, *map(header_key, cast.item_columns)})
        usage.columns(str(table.path), table.header, unused, "Only what is used is stored.")
    origin = {
        **columns,
        "group_column": keys.group_column,
        "clustered": any(_has_polis_groups(each, keys.group_column) for each in tables),
        "prompt_column": keys.prompt_name if prompt else None,
        "text_column": (keys.text_a_column or keys.text_name) if text else None,
    }
    excluded = _excluded(keys, tables, items.joined, voted.size)
    if cast.votes:
        used = ~np.logical_or.reduce([~voted, *excluded.values()])
        _warn_of_a_code(cast.votes, cast.value, np.flatnonzero(used), usage)
    return RawVotes(
        str(source),
        rater.codes,
        items.number.reshape(cast.sides, -1),
        cast.value,
        label,
        cast.items.take(items.first),
        prompt,
        text,
        excluded,
        items.n_unvoted,
        origin,
    )


def _read_cast(
    keys: VoteKeys, source: Path | MemoryTable, wanted: Collection[str], listed: Cells | None
) -> _Cast:
    named = keys.vote_columns()
    if len(set(map(header_key, named.values()))) < len(named):
        raise InputError(f"{', '.join(named)} must each name a column of its own")
    names = list(named.values())
    if keys.layout == "matrix":
        with naming_the_key(named):
            found = read_matrix(source, keys, names, among(wanted), listed and listed.texts)
        _refuse_long_table(cells_of(found.raters, keys.rater_column), source)
        value = values.ratings(found.vote, keys.vote_values, found.raters.separator, NOT_AN_ITEM)
        if not keys.item_columns and not listed:
            refuse_stray_column(found, value)
        return _Cast(
            Joined(found.raters, found.row), found.item, value, found.item_columns, found.vote
        )

    if keys.layout != "ratings":
        named |= {k: name for k in ("text_a_column", "text_b_column") if (name := getattr(keys, k))}
    with naming_the_key(named):
        table = read_table(source, named.values(), among(wanted), Format(keys.sheet, keys.quotes))
    joined, cells = Joined(table, np.arange(len(table))), [cells_of(table, x) for x in names[1:]]
    if keys.layout == "ratings":
        value = values.ratings(cells[1], keys.vote_values, table.separator, "")
        return _Cast(joined, cells[0], value, votes=cells[1])
    items = stacked(cells[0], cells[1])
    if keys.layout == "chosen":
        return _Cast(joined, items, np.ones(len(table)))
    return _Cast(
        joined, items, values.winners(cells[2], items, (names[1], names[2]), keys.vote_values)
    )


def _warn_of_a_code(cells: Cells, value: Floats, rows: Ints, usage: Usage) -> None:
    """Name a rating so far off the scale that it may stand for a missing one, as 999 does."""
    if not rows.size:
        return
    low, high = np.quantile(value[rows], [0.05, 0.95])
    far = rows[np.maximum(value[rows] - high, low - value[rows]) > 10 * (high - low)]
    if high > low and far.size:
        code = cells.at(far[0])
        usage.remark(
            f"{cells.place(int(far[0]))}: the vote {code} is far from most, which run from "
            f"{low:.3g} to {high:.3g}, and it may decide the temperature and the gains. If it "
            f'stands for no vote, set vote_values = {{ "{code}" = "skip" }}.'
        )


def _refuse_long_table(rater: Cells, source: object) -> None:
    if 2 * len(rater.texts) <= rater.codes.size:
        raise InputError(
            f"{source}: raters have several rows each, so this is no matrix. If each row has one "
            "vote, name its columns with the keys landscape.item_column and landscape.vote_column"
        )


class _Items:
    """The items: the `number` of each vote's, and the `first` vote on each.

    An id that stands under several prompts, as a model's name may, is an item in each of them.
    """

    def __init__(self, keys: VoteKeys, cast: _Cast, listed: Listing | None) -> None:
        self._keys, self._cast, name = keys, cast, keys.prompt_name
        votes = Joined(cast.joined.table, np.tile(cast.joined.rows, cast.sides))
        self._tables = [] if keys.layout == "matrix" else [votes]
        self._own_prompt = votes.cells(name) if self._tables and votes.has(name) else None
        ids, codes = cast.items, cast.items.codes
        if self._own_prompt:
            codes = self._own_prompt.codes * len(ids.texts) + codes
        _, self.first, self.number = np.unique(codes, return_index=True, return_inverse=True)
        if listed and self._own_prompt and listed.has(name):
            ids = within(self._own_prompt, ids)
            listed = listed._replace(ids=within(cells_of(listed.table, name), listed.ids))
        self._listed, self.joined = listed, listed.joined_to(ids) if listed else None
        self._tables[:0] = [self.joined] if self.joined else []
        known = {*cast.item_columns, *(listed.ids.texts if listed else ())} - {""}
        self.n_unvoted = len(known.difference(ids.texts[n] for n in ids.codes[self.first]))

    def prompts(self) -> Cells | None:
        """Each item's prompt, if there are any."""
        name, cast, prompt = self._keys.prompt_name, self._cast, self._own_prompt
        if not self._keys.prompt_column and not any(each.has(name) for each in self._tables):
            return None
        holder = holder_of(self._tables, name, "prompt_column")
        prompt, voted = prompt or self._cells(holder, name, "prompts"), ~np.isnan(cast.value)
        if (lacking := prompt.blank() & np.tile(voted, cast.sides)).any():
            n = int(lacking.argmax())
            cause = f"the item {cast.items.at(n)!r:.60} has no prompt"
            if not self._own_prompt and holder.rows[n] < 0:
                cast.items.refuse(lacking, f"{cause}, as it is not in {holder.table.path}")
            prompt.refuse(lacking, cause)
        by_side = prompt.codes.reshape(cast.sides, -1)
        cast.items.refuse(
            (by_side[0] != by_side[-1]) & voted,
            "the two items have different prompts. To let all items compete, set "
            'landscape.prompt_column = ""',
        )
        return prompt.take(self.first)

    def texts(self, usage: Usage) -> Cells | None:
        """Each item's text, if there are any."""
        keys, table = self._keys, self._cast.joined.table
        if self._cast.sides == 2 and (keys.text_a_column or keys.text_b_column):
            if not (keys.text_a_column and keys.text_b_column):
                raise InputError("give both landscape.text_a_column and landscape.text_b_column")
            first, second = cells_of(table, keys.text_a_column), cells_of(table, keys.text_b_column)
            return self._one_text_each(stacked(first, second))
        if not keys.text_column and not any(each.has(keys.text_name) for each in self._tables):
            return None
        holder = holder_of(self._tables, keys.text_name, "text_column")
        try:
            found = self._one_text_each(self._cells(holder, keys.text_name, "texts"))
        except InputError as error:
            if keys.text_column:
                raise
            # A column that is merely named text may hold the raters' remarks.
            usage.remark(f"{error}. That column is not used.")
            return None
        if n := int(found.blank().sum()):
            usage.remark(f"{holder.table.path} has no text for {count(n, 'item')}. Ids stand in.")
        return found

    def _cells(self, holder: Joined, name: str, what: str) -> Cells:
        if self._listed and holder is self.joined:
            return self._listed.agreed(cells_of(holder.table, name), "item", what).take(holder.rows)
        return holder.cells(name)

    def _one_text_each(self, cells: Cells) -> Cells:
        rows = one_each(self._cast.items, cells, "item", "texts", self.number)
        return cells.take(rows[: self.first.size])


def _groups(name: str, tables: list[Joined], rater: Cells, listed: Listing | None) -> Cells:
    """Each rater's value of the group column. Values that differ only in case are one."""
    holder = holder_of(tables, name, "group_column")
    cells = cells_of(holder.table, name)
    spelling: dict[str, str] = {}
    for code in np.argsort(-np.bincount(cells.codes), kind="stable"):
        spelling.setdefault(plain(cells.texts[code]), cells.texts[code])
    cells = cells.respelled([spelling[plain(text)] for text in cells.texts])
    if listed and holder.table is listed.table:
        cells = listed.agreed(cells, "rater", "groups")
    cells = cells.take(holder.rows)
    return cells.take(one_each(rater, cells, "rater", "groups"))


def _has_polis_groups(joined: Joined, name: str | None) -> bool:
    """Whether the groups are those of a Polis export, which are clusters of its votes."""
    header = joined.table.header
    if header_key(name or "") != "group_id" or not joined.has("group_id"):
        return False
    return "group-id" in header or "n_agree" in map(header_key, header)


def _excluded(
    keys: VoteKeys, tables: list[Joined], items: Joined | None, n_votes: int
) -> dict[str, Mask]:
    """The votes that `exclude` rules out, by the reason."""
    rules = [
        (holder_of(tables, name, "exclude"), name, unwanted, f"{name} is {' or '.join(unwanted)}")
        for name, unwanted in keys.exclude.items()
    ]
    for name, unwanted in _MODERATED_OUT.items():
        if items and items.has(name) and not among(keys.exclude)(name):
            rules.append((items, name, unwanted, "the item was moderated out"))
    return {
        reason: np.logical_or.reduce(holder.cells(name).among(unwanted).reshape(-1, n_votes))
        for holder, name, unwanted, reason in rules
    }
