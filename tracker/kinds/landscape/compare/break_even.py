"""Break-even values: where along a sweep a group's gain, or its chance, crosses a level."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracker.analysis.answer import AnswerTable
from tracker.analysis.audience import Note
from tracker.core.rows import Row, Rows
from tracker.core.text import count, listing
from tracker.engine.break_even import Crossing, crossings
from tracker.kinds.landscape.compare.families import Family, Run, short
from tracker.kinds.landscape.summary import wording

_KEYS = ("real_share", "kl", "samples")  # and the shares
_COLUMNS = """family key held_fixed group_name outcome break_even ci_low ci_high rises sweep_from
    sweep_to share_of_all"""
_MOST_SENTENCES = 3

# A run's estimate for the group at a place, with the ends of its 95% interval.
Estimates = Callable[[Run, int], Sequence[float]]


class Threshold(NamedTuple):
    """A level for a quantity, and the names of both."""

    quantity: str
    level: float
    level_name: str


def break_evens(family: Family, estimates: Estimates, threshold: Threshold) -> list[Row]:
    """A row for each swept key, combination of the other keys, group and crossing."""
    found = []
    for key in (key for key in family.varying if key in (*_KEYS, *family.shares)):
        others = [other for other in family.varying if other != key]
        sweeps: dict[str, dict[float, Run]] = {}
        for run in (run for run in family.in_order() if run.keys.get(key) is not None):
            sweeps.setdefault(str([*map(run.keys.get, others)]), {})[run.keys[key]] = run
        for runs in (runs for runs in sweeps.values() if len(runs) > 1):
            x = sorted(runs)
            head: Row = {"family": family.title, "key": key, "held_fixed": runs[x[0]].label(others)}
            head |= {"sweep_from": x[0], "sweep_to": x[-1]}
            for n, name in enumerate(family.names):
                y, low, high = np.array([estimates(runs[at], n) for at in x], float).T
                own = crossings(np.array(x, float), y, low, high, threshold.level)
                side = "stays above" if y.mean() >= threshold.level else "stays below"
                rows = [*map(_row, own)] or [_row(Crossing(*[None] * 4)) | {"outcome": side}]
                for row in rows:
                    row["share_of_all"] = _normalised(family, runs[x[-1]], key, row["break_even"])
                found += [head | {"group_name": name} | row for row in rows]
    return found


def _normalised(family: Family, run: Run, key: str, value: float | None) -> float | None:
    """A typed share as a part of all shares, if the typed ones do not add up to 1."""
    if value is None or key not in family.shares:
        return None
    if run.keys[key] == run.groups[family.shares.index(key)]["share"]:
        return None
    return value / (value + sum(run.keys[other] for other in family.shares if other != key))


def _row(crossing: Crossing) -> Row:
    row: Row = dict(zip(("break_even", "ci_low", "ci_high", "rises"), crossing, strict=True))
    outcome = "may cross" if None in crossing else "crosses"
    return row | {"outcome": "cannot tell" if crossing.value is None else outcome}


def table(rows: Callable[[], list[Row]], sql: str, threshold: Threshold) -> AnswerTable:
    """The table of the break-even values that were computed from the rows of `sql`."""

    def shown(row: Row) -> Row:
        has_interval = not row["outcome"].startswith("stays")
        return {
            "along": short(row["key"]),
            "with": row["held_fixed"] or None,
            "group": row["group_name"],
            "outcome": row["outcome"],
            "break-even": None if row["break_even"] is None else _number(row["break_even"]),
            "interval": _interval(row) if has_interval else None,
        }

    return AnswerTable(
        f"Where a group's {threshold.quantity} crosses {threshold.level_name}",
        sql,
        shown,
        lambda row: row["family"],
        whole=True,
        computed=lambda: Rows.of(rows(), _COLUMNS.split()),
    )


def findings(rows: Sequence[Row], threshold: Threshold) -> Iterator[str]:
    """Word the break-even values of one family."""
    quantity, _, level = threshold
    reached = [row for row in rows if not row["outcome"].startswith("stays")]
    reached.sort(key=lambda row: row["outcome"] != "crosses")
    worded = [row for row in reached if row["break_even"] is not None][:_MOST_SENTENCES]
    for row in worded or reached[:1]:
        key, subject = short(row["key"]), f"the {quantity} for {row['group_name']}"
        subject = f"With {row['held_fixed']}, {subject}" if row["held_fixed"] else f"T{subject[1:]}"
        if row["break_even"] is not None:
            is_open = row["outcome"] == "may cross"
            verb, side = ("rise", "above") if row["rises"] else ("fall", "below")
            words = (
                f"{subject} {f'may {verb}' if is_open else f'{verb}s'} {side} {level} at about "
                f"{key} = {_number(row['break_even'])} (interval: {_interval(row)})."
            )
            if row["share_of_all"] is not None:
                words += f" That is {row['share_of_all']:.0%} of the curation."
            yield words + " The interval goes beyond the sweep, which may not reach it." * is_open
        else:
            yield (
                f"{subject} shows no clear crossing of {level} along {key}, but its intervals "
                f"allow one ({_interval(row)})."
            )
    if rest := reached[len(worded) or 1 :]:
        yield Note(f"There are crossings, or possible ones, in {count(len(rest), 'more case')}.")
    for key in dict.fromkeys(row["key"] for row in rows):
        own = [row for row in rows if row["key"] == key]
        sides = {}
        for name in dict.fromkeys(row["group_name"] for row in own):
            outcomes = {row["outcome"] for row in own if row["group_name"] == name}
            if outcomes <= {"stays above", "stays below"}:
                sides[name] = (
                    "stays, by the setting, above or below" if len(outcomes) > 1 else outcomes.pop()
                )
        if sides:
            stays = [
                f"{side} {level} for {wording.some([g for g in sides if sides[g] == side])}"
                for side in dict.fromkeys(sides.values())
            ]
            first, last = min(r["sweep_from"] for r in own), max(r["sweep_to"] for r in own)
            whose = (
                "any" if len(sides) == len({row["group_name"] for row in own}) else "every group's"
            )
            yield (
                f"The sweep of {short(key)} from {_number(first)} to {_number(last)} does not "
                f"reach {whose} break-even value: the {quantity} {listing(stays)}."
            )


def _number(x: Any) -> str:
    return f"{x:,.0f}" if x >= 100 else f"{x:.3g}"


def _interval(row: Row) -> str:
    first = f"under {_number(row['sweep_from'])}" if row["sweep_from"] else "0"
    low = first if row["ci_low"] is None else _number(row["ci_low"])
    high = f"over {_number(row['sweep_to'])}" if row["ci_high"] is None else _number(row["ci_high"])
    return f"{low} to {high}"
