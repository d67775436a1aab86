"""Sorting runs with groups into families, and finding the keys that vary within each.

A family is the runs on one table or type of landscape whose groups have the same names.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

from tracker.core.output import is_number
from tracker.core.rows import Row, Rows, dotted
from tracker.core.text import digest, stored_json, suggest
from tracker.errors import InputError
from tracker.kinds.landscape.spec.groups import UNWRITTEN
from tracker.kinds.landscape.spec.resolved import ResolvedCuration
from tracker.kinds.landscape.summary import wording

_DEFAULTS: Row = {
    "real_share": 0.0,
    "choice": "bradley_terry",
    "k": "inf",
    "rule": "own",
    "kl": 0.0,
}
_NOT_KEYS = ("kind", "q", "groups", "audit_form", "k_method", "record_every", "refine", "draws")


@dataclass(frozen=True)
class Run:
    """One run's rows of the comparison, a row for each group, and its spec as dotted keys."""

    groups: list[Row]
    keys: Row

    @property
    def served(self) -> bool:
        """Whether every group keeps mass."""
        return all(row["kept"] for row in self.groups)


@dataclass(frozen=True)
class Family:
    """Runs that can be set side by side. `against` is the key that the user chose, if any."""

    source: str
    names: tuple[str, ...]
    runs: list[Run]
    against: str | None

    @cached_property
    def varying(self) -> list[str]:
        """The keys that differ between its runs: the chosen one first, then those with most values.

        The last share to vary is left out, since shares add up to 1.
        """
        every = dict.fromkeys(key for run in self.runs for key in run.keys)
        sizes = {key: len({str(run.keys.get(key)) for run in self.runs}) for key in every}
        shares = [key for key in self.shares if sizes[key] > 1]
        implied = [key for key in shares if key != self.against][-1:]
        found = [key for key, size in sizes.items() if size > 1 and key not in implied]
        found = sorted(found, key=lambda key: (key == "seed", key not in shares, -sizes[key]))
        return list(dict.fromkeys([*filter(every.__contains__, [self.against or ""]), *found]))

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


def families(rows: Iterable[Row], against: str | None, over_seeds: bool = False) -> list[Family]:
    """Gather the rows of the comparison, which come run by run. The largest family is first.

    With `over_seeds`, each run stands for all that differ from it in the seed alone.
    """
    found: dict[tuple[str, tuple[str, ...]], dict[str, list[Run]]] = {}
    for _, own in groupby(rows, lambda row: row["run_id"]):
        groups = list(own)
        spec = stored_json(groups[0]["spec"])
        spec = {key: value for key, value in spec.items() if key != "seed" or not over_seeds}
        stored = [group.to_json() for group in ResolvedCuration.model_validate(spec).each_group()]
        if len(groups) == len(stored):  # a limit on the rows may have cut the last run
            names = tuple(row["group_name"] for row in groups)
            source = groups[0]["file_name"] or (spec.get("landscape") or spec["model"])["type"]
            source += "" if spec["kind"] == "landscape" or over_seeds else f" ({spec['kind']})"
            keys = _keys(spec, dict(zip(names, stored, strict=True)))
            by_table = found.setdefault((source, names), {})
            by_table.setdefault(keys.get("landscape.data", ""), []).append(Run(groups, keys))
    every = [
        Family(source + suffix, names, runs, _full_key(against, runs))
        for (source, names), by_table in found.items()
        for suffix, runs in zip(_suffixes(by_table), by_table.values(), strict=True)
    ]
    if against and every and not any(family.against for family in every):
        known = (key for family in every for key in [*family.varying, *family.runs[0].keys])
        raise InputError(
            f"--against {against!r} is no key of these runs. {suggest(against, known)}"
        )
    return sorted(every, key=lambda family: -len(family.runs))


def with_keys(rows: Rows, against: str | None, over_seeds: bool = False) -> Rows:
    """Sort rows along the keys that vary, which get columns after `family` in place of the spec."""
    found = families(rows.dicts(), against, over_seeds)
    keys = list(dict.fromkeys(key for family in found for key in family.varying))
    own = [name for name in rows.columns if name not in ("spec", "file_name", "column_name", *keys)]
    return Rows(
        [*own[:2], "family", *keys, *own[2:]],
        [
            [*(row[name] for name in own[:2]), family.title]
            + [run.keys.get(key) if key in family.varying else None for key in keys]
            + [row[name] for name in own[2:]]
            for family in found
            for run in family.in_order()
            for row in run.groups
        ],
    )


def shown_keys(row: Row) -> Row:
    """The keys that `with_keys` gave a row, for people. The shares have a column of their own."""
    names = list(row)
    keys = names[names.index("family") + 1 : names.index("group_name")]
    return {short(key): rounded(row[key]) for key in keys if not key.endswith(".share")}


def short(key: str) -> str:
    """A dotted key without the name of its table."""
    return key.removeprefix("groups.").removeprefix("landscape.").removeprefix("model.")


def rounded(value: Any) -> Any:
    return float(f"{value:.4g}") if isinstance(value, float) else value


def _suffixes(by_table: dict[str, list[Run]]) -> list[str]:
    """Tell apart the tables from files of one name: by their columns, or else by their ids."""
    if len(by_table) == 1:
        return [""]
    columns = [
        ", ".join(str(g["column_name"]) for g in runs[0].groups) for runs in by_table.values()
    ]
    if len(set(columns)) == len(columns):
        return [f" (columns {each})" for each in columns]
    return [f" (table {table_id})" for table_id in by_table]


def _keys(spec: Row, groups: dict[str, Row]) -> Row:
    own = {key: value for key, value in spec.items() if key not in (*_NOT_KEYS, *UNWRITTEN)}
    if own.get("picks") == own.get("samples"):  # its default, which is no key of its own
        own.pop("picks", None)
    groups = {name: {"temperature": 1.0} | keys for name, keys in groups.items()}
    return _DEFAULTS | {
        key: _abbreviated(key, value) for key, value in dotted({"groups": groups} | own)
    }


def _abbreviated(key: str, value: Any) -> Any:
    """A hash, or a reward's code, as eight characters."""
    last = key.partition(".")[2].rpartition(".")[2]
    if last == "source":
        return digest(value)[:8]
    return value[:8] if last in ("data", "revision", "id") else value


def _full_key(typed: str | None, runs: Sequence[Run]) -> str | None:
    """The key that a user means: `d` is landscape.d, and `q` the first of two shares."""
    keys = dict.fromkeys(key for run in runs for key in run.keys) if typed else {}
    if typed == "q" and len(runs[0].groups) == 2:
        return f"groups.{runs[0].groups[0]['group_name']}.share"
    ends = [key for key in keys if key == typed] or [
        key for key in keys if key.endswith(f".{typed}")
    ]
    if ends[1:]:
        raise InputError(
            f"--against {typed!r} fits several keys: {', '.join(ends)}. Give it in full"
        )
    return next(iter(ends), None)


def sortable(value: Any) -> tuple[bool, Any]:
    return (False, value) if is_number(value) else (True, str(value))
