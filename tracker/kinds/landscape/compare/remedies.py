"""`compare remedies`: which setting helps the worst-off group, and what does that cost the others?

Each kind of run that has gains names a `GainSource` in its manifest.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from threading import RLock
from typing import TypeVar

from tracker.analysis.answer import (
    Answer,
    AnswerTable,
    ComparisonRequest,
    UnmatchedOptionError,
    query_rows,
)
from tracker.analysis.audience import Note, advice
from tracker.core import catalog
from tracker.core.registry import load
from tracker.core.rows import Row, Rows
from tracker.core.text import count, listing
from tracker.engine.remedies import Interval
from tracker.errors import InputError
from tracker.kinds.landscape.compare import break_even, remedy_findings
from tracker.kinds.landscape.compare.families import families, rounded
from tracker.kinds.landscape.compare.gain_sources import GainSource
from tracker.kinds.landscape.compare.remedy_findings import number, with_interval
from tracker.kinds.landscape.compare.settings import ComparedSettings, is_of_data
from tracker.store.database import Database

_MOST_ROWS, _MOST_FAMILIES = 6000, 4
_ZERO = break_even.Threshold("gain", 0.0, "zero")
_NONE = Interval(math.nan, math.nan, math.nan)
_SHARED_COLUMNS = "run_id, name, group_name, share, evidence, last_step"
_ADVICE = "Sweep `rule` or `kl`, as `tracker launch remedies` does."
T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Remedies(Answer):
    """`compared` gives the families that have several settings, with the most telling first."""

    compared: Callable[[], list[ComparedSettings]]


def answer(db: Database, request: ComparisonRequest) -> Remedies:
    """Compare the settings of each family with its baseline, at one step."""
    paths = (each.sources.get("remedies") for each in catalog.manifests())
    sources: list[GainSource] = [load(path)(db, request) for path in paths if path]
    lock = RLock()  # the tables are read in threads, and share what they compute

    def once(compute: Callable[[], T]) -> Callable[[], T]:
        cached = cache(compute)

        def locked() -> T:
            with lock:
                return cached()

        return locked

    rows = once(lambda: [query_rows(db, f"{s.query()} LIMIT {_MOST_ROWS + 1}") for s in sources])
    compared = once(lambda: _compared(db, request, sources, rows()))

    @once
    def findings() -> list[str]:
        found: list[str] = []
        for each in compared()[:_MOST_FAMILIES]:
            found += remedy_findings.findings(each)
            found += break_even.findings(_break_evens(each), _ZERO)
        if rest := compared()[_MOST_FAMILIES:]:
            n = sum(len(each.family.runs) for each in rest)
            found.append(Note(f"These sentences leave out {count(n, 'setting')} on other data."))
        if found and any(len(own) > _MOST_ROWS for own in rows()):
            drawn = "There are too many runs, so some were drawn at random."
            found.append(Note(drawn + advice("Use a filter.")))
        return found

    def table(
        title: str, make: Callable[[ComparedSettings], Iterator[Row]], shown: Callable[[Row], Row]
    ) -> AnswerTable:
        def computed() -> Rows:
            found = [row for each in compared() for row in make(each)]
            columns = list(dict.fromkeys(key for row in found for key in row)) or ["run_id"]
            return Rows(columns, [[_stored(row.get(key)) for key in columns] for row in found])

        def heading(row: Row) -> str:
            return f"{row['family']}, at step {row['step']:,}"

        return AnswerTable(title, sql, shown, heading, whole=True, computed=once(computed))

    sql = "\nUNION ALL\n".join(
        f"SELECT {_SHARED_COLUMNS} FROM (\n{source.query()}\n) AS settings" for source in sources
    )
    crossings = once(lambda: [row for each in compared() for row in _break_evens(each)])
    tables = {
        "settings": table("Gains", _setting_rows, _shown_setting),
        "differences": table("Differences from the baseline", _group_rows, _shown_group),
        "break_even": break_even.table(crossings, sql, _ZERO),
    }
    about = "sweeps on one set of data and groups (`tracker compare groups` covers others)"
    return Remedies(about, lambda: iter(findings()), tables, advice=_ADVICE, compared=compared)


def _compared(
    db: Database, request: ComparisonRequest, sources: Sequence[GainSource], rows: list[list[Row]]
) -> list[ComparedSettings]:
    every = [
        ComparedSettings(source, family, request.options["step"])
        for source, own in zip(sources, rows, strict=True)
        for family in families(own[:_MOST_ROWS], None, source.over_seeds, is_of_data, db=db)
        if family.runs[1:]
    ]
    found = [each for each in every if each.n_launched > 1 and each.names]
    if (typed := request.options["baseline"]) is not None and found:
        if not isinstance(typed, str):
            raise InputError(f"baseline = {typed!r:.60}: give a text, such as 'rule=own,kl=0'")
        for each in found:
            each.wanted_baseline = each.matching(typed.strip())
        if not any(each.wanted_baseline for each in found):
            known = [run.label(found[0].family.varying) for run in found[0].family.in_order()]
            raise UnmatchedOptionError(
                "baseline",
                f"--baseline {typed!r} is none of these settings. Give a run's id, or values such "
                f"as {listing([repr(label.replace(' ', '')) for label in known[:3]])}",
            )
    return sorted(
        found,
        key=lambda each: (
            not each.wanted_baseline,
            not {"rule", "kl"} & {*each.family.varying},
            -len(each.family.runs),
        ),
    )


def _break_evens(compared: ComparedSettings) -> list[Row]:
    gains = {each.run.id: each.gains for each in compared.settings}
    runs = [each.run for each in compared.settings]
    family = replace(compared.family, runs=runs, names=tuple(compared.names))
    rows = break_even.break_evens(family, lambda run, n: gains[run.id][n], _ZERO)
    return [row | {"family": compared.family.title} for row in rows]


def _columns(prefix: str, own: Interval) -> Row:
    return {prefix: own.value, f"{prefix}_low": own.low, f"{prefix}_high": own.high}


def _interval(row: Row, prefix: str) -> str | None:
    ends = (row[f"{prefix}{end}"] for end in ("", "_low", "_high"))
    return None if row[prefix] is None else with_interval(Interval(*ends))


def _stored(value: object) -> object:
    return None if isinstance(value, float) and math.isnan(value) else value


def _heads(compared: ComparedSettings) -> Iterator[Row]:
    for each in compared.settings:
        head = {"run_id": each.run.id, "family": compared.family.title}
        head |= {"setting": compared.label(each)}
        yield (
            head
            | {key: each.run.keys.get(key) for key in compared.family.varying}
            | {"step": compared.step, "seeds": len(each.measured.by_seed) or None}
        )


def _setting_rows(compared: ComparedSettings) -> Iterator[Row]:
    for head, each in zip(_heads(compared), compared.settings, strict=True):
        own = compared.differences.get(each.run.id)
        gains = zip(compared.names, each.gains, strict=True)
        yield (
            head
            | {f"gain_{name}": gain.value for name, gain in gains}
            | {"worst_group": compared.names[each.worst_place]}
            | _columns("worst_gain", each.worst_off)
            | {"weighted_gain": each.weighted_gain}
            | {"kl_from_start": compared.divergences.get(each.run.id)}
            | _columns("worst_difference", own.worst_off if own else _NONE)
            | _columns("weighted_difference", own.weighted if own else _NONE)
            | {"verdict": compared.verdict(own.worst_off) if own else "baseline"}
        )


def _group_rows(compared: ComparedSettings) -> Iterator[Row]:
    for head, each in zip(_heads(compared), compared.settings, strict=True):
        own = compared.differences.get(each.run.id)
        for n, name in enumerate(compared.names):
            yield (
                head
                | {"group_name": name}
                | _columns("gain", each.gains[n])
                | _columns("difference", own.groups[n] if own else _NONE)
                | {"verdict": compared.verdict(own.groups[n]) if own else "baseline"}
            )


def _shown_setting(row: Row) -> Row:
    gains = {key: x for key, x in row.items() if key.startswith("gain_")}
    kl, change = row["kl_from_start"], (row["verdict"], _interval(row, "worst_difference"))
    return (
        {"setting": row["setting"], "seeds": row["seeds"]}
        | {f"gain of {key[5:]}": None if x is None else number(x) for key, x in gains.items()}
        | {
            "gains least": row["worst_group"],
            "mean gain": number(row["weighted_gain"]),
            "KL from start": None if kl is None else rounded(float(f"{kl:.3g}")),
            "change for the worst-off group": ": ".join(filter(None, change)),
        }
    )


def _shown_group(row: Row) -> Row:
    return {
        "setting": row["setting"],
        "group": row["group_name"],
        "gain": _interval(row, "gain"),
        "difference": _interval(row, "difference"),
        "verdict": row["verdict"],
    }
