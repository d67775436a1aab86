"""The votes that one point of a spec names: read from its files, or found in the history."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tracker.core.messages import say, waiting
from tracker.core.rows import Row
from tracker.core.text import count, digest, suggest
from tracker.errors import InputError
from tracker.kinds.landscape.spec.table_type import path_origin
from tracker.kinds.landscape.store.datasets import find_input
from tracker.kinds.landscape.store.vote_table import VoteTable
from tracker.kinds.landscape.votes.grouping import group_votes
from tracker.kinds.landscape.votes.joins import source_of
from tracker.kinds.landscape.votes.keys import VoteGroup, VoteKeys
from tracker.kinds.landscape.votes.reading import RawVotes, read_votes
from tracker.specs.planning import Planning
from tracker.specs.tables.memory import MemoryTable

_FOR_STORED_VOTES = {"type", "data", "higher_is_better", "clustered"}
_IN_A_LABEL = ("sheet", "min_raters", "min_votes", "exclude")
_NOT_IN_A_LABEL = ("data", "higher_is_better")
_A_KEY = re.compile(rf"\blandscape\.(?=({'|'.join(VoteKeys.model_fields)})\b)")


def votes_for(keys: VoteKeys, groups: Mapping[str, VoteGroup], planning: Planning) -> VoteTable:
    """The votes, which are read and described to the user once however many points use them."""
    values = [(name, group.values) for name, group in groups.items()]
    given = [x if isinstance(x, MemoryTable) else repr(x) for x in (*vars(keys).values(), values)]
    if (request := (VoteTable, *given)) not in planning.cache:
        try:
            find = _stored if isinstance(keys.data, str) and keys.path is None else _read
            table = find(keys, groups, planning)
        except InputError as error:
            raise InputError(_A_KEY.sub(f"{planning.table}.", str(error))) from None
        if planning.inputs.setdefault(table.digest, table) is table:
            say(_described(table))
        planning.cache[request] = table
    return planning.cache[request]


def resolved_keys(keys: VoteKeys, table: VoteTable) -> Row:
    """The votes' table in a resolved spec."""
    clustered = table.origin["clustered"] if keys.clustered is None else keys.clustered
    return {"type": "votes", "data": table.digest} | ({"clustered": True} if clustered else {})


def label_of(table: VoteTable) -> str:
    """The votes' part of a run's name."""
    return table.origin["label"] + " higher_is_better=false" * (not table.higher_is_better)


def _described(table: VoteTable) -> str:
    votes = table.recorded
    sizes = (
        f"{count(votes.value.size, 'vote')} by {count(votes.group.size, 'rater')} on "
        f"{count(votes.prompt.size, 'item')}, in {count(len(table.group_names), 'group')}."
    )
    return " ".join([f"{table.origin['label']}: {sizes}", *table.notes()])


def _stored(keys: VoteKeys, groups: Mapping[str, VoteGroup], planning: Planning) -> VoteTable:
    chosen = [f"landscape.{key}" for key in sorted(keys.model_fields_set - _FOR_STORED_VOTES)]
    chosen += [f"groups.{name}.values" for name, group in groups.items() if group.values]
    if chosen:
        raise InputError(
            f"{chosen[0]} cannot be set for stored votes, which keep only the raters, groups and "
            "columns that were used. Launch the spec that names the file instead"
        )
    table = find_input(planning.address, str(keys.data), f"{planning.table}.data")
    if not isinstance(table, VoteTable):
        raise InputError('landscape.data names a table of scores, which needs type = "table"')
    for name in groups:
        if name not in table.group_names:
            known = suggest(name, table.group_names, "Their groups are")
            raise InputError(f"groups.{name}: the stored votes have no such group. {known}")
    origin: Row = table.origin | {"checksums": {}}  # only a file can correct another
    turned = "higher_is_better" in keys.model_fields_set
    better = keys.higher_is_better if turned else table.higher_is_better
    return replace(table, higher_is_better=better, origin=origin)


def _read(keys: VoteKeys, groups: Mapping[str, VoteGroup], planning: Planning) -> VoteTable:
    with waiting("the votes to be read"):
        raw = read_votes(keys, planning.folder, planning.usage, planning.table)
        table = group_votes(raw, keys, groups)
    source = source_of(keys.data or str(keys.path), planning.folder)
    if not isinstance(source, Path):
        name, checksums = f"votes-{table.digest[:8]}", {}
    else:  # files of one name in several folders are told apart by their paths
        is_first = planning.cache.setdefault(source.name, keys.path) == keys.path
        name = source.name if is_first else str(keys.path)
        checksums = _checksums(raw, table, keys, groups)
    origin = {"file_name": name, "sheet": keys.sheet, "label": _label(name, keys, planning)}
    table.origin.update(origin | path_origin(source, planning.folder), checksums=checksums)
    return table


def _label(file_name: str, keys: VoteKeys, planning: Planning) -> str:
    """The votes in a few words. Other keys are named where they tell a sweep's points apart."""

    def settings(names: Iterable[str]) -> list[str]:
        return [f"{key}={_in_words(getattr(keys, key))}" for key in names]

    words = [file_name, not keys.vote_values and keys.vote_column]
    words += [keys.group_column and f"by {keys.group_column}"]
    words += settings(keys.model_dump(include={*_IN_A_LABEL}, exclude_defaults=True))
    words += ["prompts pooled"] * (keys.prompt_column == "")
    label = " ".join(word for word in words if word)
    first = planning.cache.setdefault((VoteKeys, label), keys)
    own = vars(keys).items()
    changed = (k for k, x in own if k not in _NOT_IN_A_LABEL and x != getattr(first, k))
    return " ".join([label, *settings(changed)])


def _in_words(value: Any) -> str:
    if isinstance(value, dict):
        words = ",".join(f"{key}:{_in_words(x)}" for key, x in value.items())
        return words if len(words) <= 40 else f"{words[:30]}...#{digest(value)[:6]}"
    if isinstance(value, tuple):
        return "|".join(value)
    return f"{value:g}" if isinstance(value, float) else str(value)


def _checksums(
    raw: RawVotes, table: VoteTable, keys: VoteKeys, groups: Mapping[str, VoteGroup]
) -> dict[str, str]:
    """Hashes of what the file gave, each under a hash of the keys that asked for it.

    If one differs between two readings of a path, the file has changed. The first is for the same
    keys, and the others notice changed votes or groups whatever the other keys are.
    """

    def hash_of(*names: str) -> str:
        return digest([repr(getattr(keys, name)) for name in names])

    def totals(codes: Any, texts: list[str]) -> str:
        voted = ~np.isnan(raw.value)
        n, sums = (np.bincount(codes[voted], x) for x in (None, raw.value[voted]))
        return digest([(texts[i], int(n[i]), f"{sums[i]:z.6f}") for i in np.flatnonzero(n)])

    every_key = hash_of(*(key for key in VoteKeys.model_fields if key != "path"))
    values = sorted(group.values or (name,) for name, group in groups.items())
    cast = (*keys.vote_columns(), "vote_column", "vote_values", "item_columns", "ignore_columns")
    found = {
        digest([every_key, values]): table.digest,
        hash_of(*cast, "items"): totals(raw.ids.codes[raw.item[0]], raw.ids.texts),
    }
    if raw.label:
        by_group = totals(raw.label.codes[raw.rater], raw.label.texts)
        found[hash_of(*cast, "items", "raters", "group_column")] = by_group
    return found
