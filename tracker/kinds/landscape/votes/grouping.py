"""Choosing the groups, and the raters, items and votes that a study keeps."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tracker import settings
from tracker.core.text import count, listing, storable, suggest
from tracker.engine.numerics import Floats, Ints, Mask
from tracker.engine.votes.ordering import fingerprints
from tracker.engine.votes.params import FOLDS, Votes
from tracker.errors import InputError
from tracker.kinds.landscape.spec.groups import normalised
from tracker.kinds.landscape.store.vote_table import LeftOut, VoteTable
from tracker.kinds.landscape.votes.cells import MISSING, Cells, plain
from tracker.kinds.landscape.votes.keys import VoteGroup, VoteKeys
from tracker.kinds.landscape.votes.reading import RawVotes

EVERYONE = "all"  # the one group of votes without a group column
_ONE_PROMPT = 'To let all items compete, set landscape.prompt_column = ""'


class _Sieve:
    """The votes that are still in, and a count of what each step has left out."""

    def __init__(self, raw: RawVotes) -> None:
        self._raw, self.kept = raw, np.ones(raw.value.size, bool)
        self.n_raters, self.n_items = int(raw.rater.max()) + 1, raw.ids.codes.size
        self.left_out: dict[str, Ints] = {}
        if raw.n_unvoted:
            self.left_out["no votes"] = np.array([0, raw.n_unvoted, 0])

    def raters(self) -> Mask:
        return np.bincount(self._raw.rater[self.kept], minlength=self.n_raters) > 0

    def items(self) -> Mask:
        return np.bincount(self._raw.item[:, self.kept].ravel(), minlength=self.n_items) > 0

    def drop(self, votes: Mask, reason: str, advice: str = "") -> bool:
        """Leave these votes out, and say whether any of them was still in."""
        if not (votes & self.kept).any():
            return False
        before = self._sizes()
        self.kept &= ~votes
        if not self.kept.any():
            raise InputError(f"{self._raw.source}: no vote is left ({reason}). {advice}".strip())
        self.left_out[reason] = self.left_out.get(reason, 0) + before - self._sizes()
        return True

    def _sizes(self) -> Ints:
        return np.array([self.raters().sum(), self.items().sum(), self.kept.sum()])


def group_votes(raw: RawVotes, keys: VoteKeys, groups: Mapping[str, VoteGroup]) -> VoteTable:
    """Keep the votes of the groups' raters, on the items that have enough of them.

    Without `groups`, each value of the group column that has enough raters is a group. The same
    holds beside a single named group, which would otherwise have nothing to be compared with.
    """
    sieve = _Sieve(raw)
    sieve.drop(np.isnan(raw.value), "the vote is empty or skipped")
    if len(raw.item) == 2:
        sieve.drop(raw.item[0] == raw.item[1], "an item is compared with itself")
    for reason, votes in raw.excluded.items():
        sieve.drop(votes, reason)
    names, group = _assign(raw, keys, groups, sieve)
    while True:
        _drop_small_groups(raw, keys, names, len(groups), group, sieve)
        _drop_thin_items(raw, keys.min_votes, sieve)
        if not _drop_small_groups(raw, keys, names, len(groups), group, sieve):
            break
    sizes = np.bincount(group[raw.rater[sieve.kept]], minlength=len(names))
    found = [g for g in np.argsort(-sizes, kind="stable").tolist() if g >= len(groups) and sizes[g]]
    order = [*range(len(groups)), *found]
    settings.GROUPS.check(len(order), f"{raw.source}, the values of {keys.group_column!r}")
    cells = len(order) * int(sieve.items().sum()) * FOLDS
    settings.ATOMS.check(cells, f"{raw.source}, its items times its groups times {FOLDS} folds")
    place = np.zeros(len(names), np.int64)
    place[order] = np.arange(len(order))
    return _table(raw, keys, sieve, [names[g] for g in order], place[group])


def shares_of(table: VoteTable, groups: Mapping[str, VoteGroup]) -> tuple[float, ...]:
    """Each group's share of the curation. Groups without one divide the rest by their votes."""
    given = [groups[name].share if name in groups else None for name in table.group_names]
    total = sum(share or 0.0 for share in given)
    votes = [n * (share is None) for n, share in zip(table.votes_by_group(), given, strict=True)]
    if any(votes) and total > 1 + 1e-12:
        lacking = [repr(name) for name, n in zip(table.group_names, votes, strict=True) if n]
        raise InputError(
            f"the groups' shares add up to {total:g}, which leaves none for {listing(lacking)}. "
            "Give each group a share, or shares below 1"
        )
    if not any(votes) and not total:
        raise InputError("the groups' shares are all zero, so nobody would curate")
    rest = max(round(1 - total, 14), 0.0)
    pairs = zip(given, votes, strict=True)
    return normalised([rest * (n / sum(votes)) if x is None else x for x, n in pairs])


def _assign(
    raw: RawVotes, keys: VoteKeys, groups: Mapping[str, VoteGroup], sieve: _Sieve
) -> tuple[list[str], Ints]:
    """The possible groups, with the named ones first, and each rater's."""
    if raw.label is None:
        if groups:
            raise InputError(
                "the key 'landscape.group_column' is missing: it says who is in which of [groups]"
            )
        return [EVERYONE], np.zeros(sieve.n_raters, np.int64)
    texts, names = raw.label.texts, list(groups)
    code = {plain(text): n for n, text in enumerate(texts)}
    of_value = np.full(len(texts), -1)
    for g, (name, spec) in enumerate(groups.items()):
        for value in spec.values or [name]:
            if (n := code.get(plain(value))) is None:
                raise InputError(
                    f"groups.{name}: no rater has {value!r} in the column {keys.group_column!r}. "
                    + suggest(value, filter(None, texts), "Its values are")
                )
            if of_value[n] not in (-1, g):
                raise InputError(f"{value!r} is in two groups: {names[of_value[n]]} and {name}")
            of_value[n] = g
    is_missing = np.array([plain(text) in MISSING for text in texts]) & (of_value < 0)
    label = raw.label.codes[raw.rater]
    sieve.drop(is_missing[label], f"the rater has no {keys.group_column}")
    others = np.flatnonzero((of_value < 0) & ~is_missing)
    if len(groups) > 1:
        shown = listing([repr(texts[n][:60]) for n in np.intersect1d(others, label[sieve.kept])])
        sieve.drop(of_value[label] < 0, f"no group has {shown}")
    else:
        if clash := [texts[n] for n in others if texts[n] in groups]:
            raise InputError(f"groups.{clash[0]} has the name of a value that it does not include")
        of_value[others] = len(names) + np.arange(others.size)
        names += [texts[n] for n in others]
    return names, np.maximum(of_value, 0)[raw.label.codes]


def _drop_small_groups(
    raw: RawVotes, keys: VoteKeys, names: list[str], n_named: int, group: Ints, sieve: _Sieve
) -> bool:
    """Leave out the groups with too few raters, or refuse them if the user asked for them."""
    raters = np.bincount(group[sieve.raters()[: group.size].nonzero()], minlength=len(names))
    asked = np.arange(len(names)) < (n_named if raw.label else 1)
    for g in np.flatnonzero(asked & (raters < FOLDS)):
        raise InputError(
            f"{raw.source}: too few raters. The group {names[g]!r} has {raters[g]} with usable "
            f"votes, and needs at least {FOLDS}, one for each fold"
        )
    small = ~asked & (raters < keys.min_raters)
    if raw.label and (~small).sum() < 2 and (small.any() or not n_named):
        largest = np.argsort(-raters, kind="stable")
        raise InputError(
            f"{raw.source}: too few raters. A comparison needs two values of {keys.group_column!r} "
            f"with {count(keys.min_raters, 'rater')} each, and the numbers with usable votes are: "
            f"{listing([f'{raters[g]:,} for {names[g]!r:.60}' for g in largest])}. Join values "
            f"with the key `values` of [groups.NAME], or lower landscape.min_raters (to {FOLDS} "
            "at the least)"
        )
    shown = listing([repr(names[g][:60]) for g in np.flatnonzero(small & (raters > 0))])
    return sieve.drop(small[group[raw.rater]], f"fewer than {keys.min_raters} raters in {shown}")


def _drop_thin_items(raw: RawVotes, min_votes: int, sieve: _Sieve) -> None:
    """An item needs one rater's vote for its reward, and another's to be scored by."""
    seen = np.sort(raw.item[:, sieve.kept] * sieve.n_raters + raw.rater[sieve.kept], axis=None)
    seen = seen[np.diff(seen, prepend=-1) > 0]
    thin = np.bincount(seen // sieve.n_raters, minlength=sieve.n_items) < min_votes
    sieve.drop(
        np.logical_or.reduce(thin[raw.item]),
        f"fewer than {min_votes} raters voted on the item",
        "Held-out gains need items that several raters have seen. The key landscape.min_votes "
        "says how many",
    )
    if raw.prompt:
        prompt = raw.prompt.codes
        alone = np.bincount(prompt, sieve.items())[prompt] < 2
        sieve.drop(alone[raw.item[0]], "the item is the only one of its prompt", _ONE_PROMPT)
    elif sieve.items().sum() < 2:
        raise InputError(f"{raw.source}: only one item is left, so there is nothing to choose")


def _table(
    raw: RawVotes, keys: VoteKeys, sieve: _Sieve, names: list[str], group: Ints
) -> VoteTable:
    items = np.flatnonzero(sieve.items())
    prompts: list[str] = []
    prompt = np.zeros(items.size, np.int64)
    if raw.prompt:
        items = items[np.argsort(raw.prompt.codes[items], kind="stable")]
        _, first, prompt = np.unique(
            raw.prompt.codes[items], return_index=True, return_inverse=True
        )
        prompts = _stored(raw.prompt, items[first])
    place = np.zeros(sieve.n_items, np.int64)
    place[items] = np.arange(items.size)
    item, value = place[raw.item[:, sieve.kept]], raw.value[sieve.kept]
    value = np.where(item[0] > item[-1], 1 - value, value)  # a pair's lower number comes first
    item.sort(axis=0)
    raters = sieve.raters()
    rater, item, value = _averaged((np.cumsum(raters) - 1)[raw.rater[sieve.kept]], item, value)

    other = item[1] if len(item) == 2 else None
    votes = Votes(rater, item[0], value, group[np.flatnonzero(raters)], prompt, other)
    order = np.lexsort((fingerprints(votes), votes.group))
    rater = np.argsort(order)[rater]
    rows = np.argsort(rater, kind="stable")
    votes = replace(
        votes,
        rater=rater[rows],
        item=item[0, rows],
        value=value[rows],
        group=votes.group[order],
        other=None if other is None else other[rows],
    )
    return VoteTable(
        votes,
        keys.higher_is_better,
        [storable(name, f"{raw.source}, a group's name,") for name in names],
        _stored(raw.ids, items),
        _stored(raw.text, items) if raw.text else [],
        prompts,
        [LeftOut(reason, *sizes.tolist()) for reason, sizes in sieve.left_out.items()],
        int(sieve.kept.sum()) - value.size,
        raw.origin,
    )


def _averaged(rater: Ints, item: Ints, value: Floats) -> tuple[Ints, Ints, Floats]:
    """Sort the votes, and average a rater's on one item or pair, which no order of rows changes."""
    cell = rater * (item.max() + 1) + item[0]
    rows = np.lexsort((value, *item[1:], cell))
    starts = np.flatnonzero(np.diff(cell[rows], prepend=-1) | np.diff(item[-1, rows], prepend=-1))
    means = np.add.reduceat(value[rows], starts) / np.diff(starts, append=value.size)
    return rater[rows[starts]], item[:, rows[starts]], means + 0.0


def _stored(cells: Cells, rows: Ints) -> list[str]:
    texts = [cells.texts[code] for code in cells.codes[rows].tolist()]
    if "\x00" in "".join(texts):
        for row, text in zip(rows.tolist(), texts, strict=True):
            storable(text, cells.place(row))
    return texts
