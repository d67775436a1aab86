"""Sorting runs with groups into families, and finding the keys that vary within each.

A family is the runs on one table or type of landscape whose groups have the same names.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

from tracker.core.rows import Row, Rows, dotted
from tracker.core.text import cell, is_number, stored_json, suggest
from tracker.errors import InputError
from tracker.kinds.landscape.compare.typed_keys import TypedKeys, is_content, is_origin
from tracker.kinds.landscape.spec.resolved import ResolvedCuration
from tracker.kinds.landscape.summary import wording
from tracker.store.database import Database


@dataclass(frozen=True)
class Run:
    """One run's rows of the comparison, a row for each group, and its spec as dotted keys."""

    groups: list[Row]
    keys: Row

    @property
    def id(self) -> str:
        return self.groups[0]["run_id"]

    @property
    def served(self) -> bool:
        """Whether every group keeps mass."""
        return all(row["kept"] for row in self.groups)

    def label(self, keys: Sequence[str]) -> str:
        """Its values of some keys, as in "rule = nash, kl = 1"."""
        values = ((key, self.keys.get(key)) for key in keys)
        return ", ".join(
            f"{short(key)} = {'default' if x is None else cell(rounded(x))}" for key, x in values
        )


@dataclass(frozen=True)
class Family:
    """Runs that can be set side by side. `against` is the key that the user chose, if any.

    The `implied` keys follow from others, as one of several shares that add up to 1 does.
    """

    source: str
    names: tuple[str, ...]
    runs: list[Run]
    against: str | None
    implied: Sequence[str] = ()

    @cached_property
    def varying(self) -> list[str]:
        """The keys that differ between its runs: the chosen one, then those with most values."""
        sizes = _sizes(self.runs)
        found = [key for key, size in sizes.items() if size > 1 and key not in self.implied]
        found = sorted(found, key=lambda key: (key == "seed", key not in self.shares, -sizes[key]))
        return list(dict.fromkeys([*filter(sizes.__contains__, [self.against or ""]), *found]))

    @cached_property
    def is_computed(self) -> bool:
        """Whether its results were computed on a landscape, and not measured in a training."""
        return stored_json(self.runs[0].groups[0]["spec"])["kind"] == "landscape"

    @property
    def shares(self) -> list[str]:
        return [f"groups.{name}.share" for name in self.names]

    @property
    def title(self) -> str:
        return f"{self.source}, with {wording.some(self.names)}"

    def in_order(self) -> list[Run]:
        """The runs, sorted by the other keys and then along the first."""
        keys = [*self.varying[1:], *self.varying[:1]]
        return sorted(self.runs, key=lambda run: [sortable(run.keys.get(key)) for key in keys])


def families(
    rows: Iterable[Row],
    against: str | None,
    over_seeds: bool = False,
    apart: Callable[[str, Run], bool] | None = None,
    *,
    db: Database,
) -> list[Family]:
    """Gather the rows of the comparison, which come run by run. The largest family is first.

    With `over_seeds`, each run stands for all that differ from it in the seed alone. `apart` tells
    whether a run's key must be the same throughout its family. By default a landscape's table
    must, unless `against` names a column or a file.
    """
    typed = TypedKeys(db)
    across = not apart and is_origin(f"any.{against}")
    by_file = across and str(against).endswith("path")
    found: dict[tuple[str, tuple[str, ...]], dict[str, list[Run]]] = {}
    for _, own in groupby(rows, lambda row: row["run_id"]):
        groups = list(own)
        spec = stored_json(groups[0]["spec"])
        spec = {key: value for key, value in spec.items() if key != "seed" or not over_seeds}
        stored = [group.to_json() for group in ResolvedCuration.model_validate(spec).each_group()]
        if len(groups) == len(stored):  # a limit on the rows may have cut the last run
            run = Run(groups, typed.of_run(spec, stored, groups))
            source = groups[0]["file_name"] or (spec.get("landscape") or spec["model"])["type"]
            source = "several files" if by_file and "path" in map(short, run.keys) else source
            source += "" if spec["kind"] == "landscape" or over_seeds else f" ({spec['kind']})"
            if apart:
                part = str([pair for pair in run.keys.items() if apart(pair[0], run)])
            else:  # on several files, the default step may differ
                part = str(groups[0].get("step") if across else run.keys.get("landscape.data"))
            names = tuple(row["group_name"] for row in groups)
            found.setdefault((source, names), {}).setdefault(part, []).append(run)
    every = []
    for (source, names), parts in found.items():
        suffixes = _suffixes(typed, list(parts.values()))
        for suffix, runs in zip(suffixes, parts.values(), strict=True):
            key = _full_key(against, runs)
            implied = [*_name_contents(typed, runs), *_use_typed_shares(typed, runs, key)]
            every.append(Family(source + suffix, names, runs, key, implied))
    if against and every and not any(family.against for family in every):
        known = (key for family in every for key in [*family.varying, *family.runs[0].keys])
        hint = suggest(against, (key for key in known if not is_content(key)))
        raise InputError(f"--against {against!r} is no key of these runs. {hint}")
    return sorted(every, key=lambda family: -len(family.runs))


def with_keys(rows: Rows, against: str | None, over_seeds: bool = False, *, db: Database) -> Rows:
    """Sort rows along the keys that vary, which get columns after `family` in place of the spec.

    A share's column has the share as it was typed. `typed_shares` tells whether those differ from
    the shares that add up to 1.
    """
    found = families(rows.dicts(), against, over_seeds, db=db)
    keys = list(dict.fromkeys(key for family in found for key in family.varying))
    own = [name for name in rows.columns if name not in ("spec", "file_name", "column_name", *keys)]
    return Rows(
        [*own[:2], "family", *keys, *own[2:], "typed_shares"],
        [
            [*(row[name] for name in own[:2]), family.title]
            + [run.keys.get(key) if key in family.varying else None for key in keys]
            + [*(row[name] for name in own[2:]), rescaled]
            for family, rescaled in zip(found, map(_has_rescaled_shares, found), strict=True)
            for run in family.in_order()
            for row in run.groups
        ],
    )


def shown_keys(row: Row) -> Row:
    """The keys that `with_keys` gave a row, for people. The shares have a column of their own."""
    names = list(row)
    keys = names[names.index("family") + 1 : names.index("group_name")]
    shown = (key for key in keys if row["typed_shares"] or not key.endswith(".share"))
    return {short(key): rounded(row[key]) for key in shown}


def short(key: str) -> str:
    """A dotted key without the name of its table."""
    return key.removeprefix("groups.").removeprefix("landscape.").removeprefix("model.")


def rounded(value: Any) -> Any:
    return float(f"{value:.4g}") if isinstance(value, float) else value


def _sizes(runs: Sequence[Run]) -> dict[str, int]:
    """The number of values that each key has."""
    every = dict.fromkeys(key for run in runs for key in run.keys)
    return {key: len({str(run.keys.get(key)) for run in runs}) for key in every}


def _has_rescaled_shares(family: Family) -> bool:
    pairs = ((run, key, n) for run in family.runs for n, key in enumerate(family.shares))
    return any(run.keys[key] != run.groups[n]["share"] for run, key, n in pairs)


def _suffixes(typed: TypedKeys, parts: list[list[Run]]) -> list[str]:
    """What to add to the source of some families that share it, so that they can be told apart."""
    firsts = [runs[0] for runs in parts]
    column = "landscape.group_column"
    by = [
        f" by {run.keys[column]}" if _sizes([run, runs[-1]]).get(column) == 1 else ""
        for run, runs in zip(firsts, parts, strict=True)
    ]
    if len(set(by)) == len(parts):
        return by
    within = {key for runs in parts for key, size in _sizes(runs).items() if size > 1}
    keys = [key for key, n in _sizes(firsts).items() if n > 1 and key not in (*within, column)]
    data = [key for key in keys if not is_content(key) and key not in ("steps", "rounds")]
    if origins := [key for key in data if is_origin(key)]:
        data = origins
    elif any(map(is_content, keys)):
        data = []
    if data and all(key.endswith(".column") for key in data):
        words = [", ".join(str(row["column_name"]) for row in run.groups) for run in firsts]
        words = [f"columns {each}" for each in words]
    else:
        words = [run.label(data) for run in firsts]
    for alike in {each for each in words if words.count(each) > 1}:
        places = {firsts[n].id: n for n, each in enumerate(words) if each == alike}
        for n, version in typed.versions(places).items():
            words[n] = ", ".join(filter(None, [alike, version]))
    return [f"{own} ({each})" if each else own for own, each in zip(by, words, strict=True)]


def _name_contents(typed: TypedKeys, runs: Sequence[Run]) -> list[str]:
    """Return the keys of content that files and columns identify, and number the others' values."""
    implied, sizes = [], _sizes(runs)
    origins = [key for key, size in sizes.items() if size > 1 and is_origin(key)]
    for key in (key for key, size in sizes.items() if size > 1 and is_content(key)):
        pairs = {(str([*map(run.keys.get, origins)]), run.keys.get(key)) for run in runs}
        if len(pairs) == len(dict(pairs)):
            implied.append(key)
        else:
            versions = typed.versions({run.id: run.keys.get(key) for run in runs})
            for run in runs:
                run.keys[key] = versions[run.keys.get(key)]
    return implied


def _use_typed_shares(typed: TypedKeys, runs: Sequence[Run], against: str | None) -> list[str]:
    """Give the runs their shares as typed, or else return the shares that follow from the others.

    Typed shares are on one scale only if some group has the same one in every run.
    """
    names = {f"groups.{row['group_name']}.share": row["group_name"] for row in runs[0].groups}
    moving = [key for key in names if len({run.keys[key] for run in runs}) > 1]
    written = typed.shares([run.id for run in runs]) if moving else {}
    values = {
        key: {written.get((run.id, name), {}).get("share") for run in runs}
        for key, name in names.items()
    }
    fixed = [key for key, own in values.items() if len(own) == 1 and any(own)]
    if fixed and against not in fixed and not any(None in own for own in values.values()):
        for run in runs:
            for name in names.values():
                for key in [key for key in run.keys if key.startswith(f"groups.{name}.schedule.")]:
                    del run.keys[key]
                own = {key: x for key, x in written[run.id, name].items() if key != "optimum"}
                run.keys.update(dotted(own, f"groups.{name}."))
        return []
    free = [key for key in moving if key != against]
    untyped = [key for key in free if values[key] == {None}]
    if untyped and len(untyped) < len(moving) and against not in moving:
        return untyped
    if written:  # the largest group's share is the least likely to be of interest
        free.sort(key=lambda key: sum(run.keys[key] for run in runs))
    return free[-1:]


def _full_key(typed: str | None, runs: Sequence[Run]) -> str | None:
    """The key that a user means: `d` is landscape.d, and `q` the first of two shares."""
    keys = dict.fromkeys(key for run in runs for key in run.keys) if typed else {}
    if typed == "q" and len(runs[0].groups) == 2:
        return f"groups.{runs[0].groups[0]['group_name']}.share"
    ends = [key for key in keys if key == typed] or [
        key for key in keys if key.endswith(f".{typed}")
    ]
    if ends[1:] and (swept := [key for key in ends if _sizes(runs)[key] > 1]):
        ends = swept
    if ends[1:]:
        raise InputError(
            f"--against {typed!r} fits several keys: {', '.join(ends)}. Give it in full"
        )
    return next(iter(ends), None)


def sortable(value: Any) -> tuple[bool, Any]:
    return (False, value) if is_number(value) else (True, str(value))
