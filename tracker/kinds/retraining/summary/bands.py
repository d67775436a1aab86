"""A run's forecasts with bands, in words, as a table and as curves."""

import math
from collections.abc import Iterator, Sequence

from tracker.core.jobs import Record
from tracker.core.rows import Row
from tracker.core.summary import Point, Section
from tracker.core.text import count, interval_cell
from tracker.engine.numerics import Floats
from tracker.kinds.landscape.summary.wording import MOST_NAMED
from tracker.kinds.retraining.store.schema import forecast_band

_COLUMNS = forecast_band.columns.keys()[1:]
_KEYS = ("made_at", "t", "position")
_SHOWN_ROUNDS, _CURVE_POINTS = 5, 60
_NEARLY_EVEN = 0.1  # a chance's distance from a half


def as_rows(array: Floats, names: Sequence[str]) -> list[Row]:
    """An array of `forecast_band` as rows of the view `forecast_bands`."""
    rows = []
    for values in array.tolist():
        row: Row = {k: None if math.isnan(x) else x for k, x in zip(_COLUMNS, values, strict=True)}
        row |= {key: int(row[key]) for key in _KEYS}
        rows.append(row | {"group_name": names[row["position"] - 1]})
    return rows


def of_record(record: Record) -> list[Row]:
    """All rows of a stored run's forecasts."""
    array, groups = record.arrays.get(forecast_band.name), record.rows["group_result"]
    return [] if array is None else as_rows(array, [group["group_name"] for group in groups])


def outlook(rows: Sequence[Row]) -> list[Row]:
    """Each group's row for the last round of the latest forecast."""
    last = max(((row["made_at"], row["t"]) for row in rows), default=None)
    return [row for row in rows if (row["made_at"], row["t"]) == last]


def when(made_at: int) -> str:
    return f"after {count(made_at, 'round')}" if made_at else "before any training"


def band(row: Row, measure: str) -> str | None:
    """A median and its band, in one cell."""
    return interval_cell(*(row[f"{measure}_{name}"] for name in ("median", "low", "high")))


def chance(value: float | None) -> str | None:
    """A simulated chance, which is never given as certain."""
    if value is None:
        return None
    return "under 1%" if value < 0.01 else "over 99%" if value > 0.99 else f"{value:.0%}"


def forecast(rows: Sequence[Row]) -> str:
    """An `outlook` in words. Of many groups, it names those that are likeliest to be worse off."""
    shown = rows
    if others := len(rows[MOST_NAMED:]):
        shown = sorted(rows, key=lambda row: -(row["chance_worse_off"] or 0))[:MOST_NAMED]
    rest = f". No more at risk than these: {count(others, 'other group')}" if others else ""
    if any(abs((row["chance_worse_off"] or 0) - 0.5) < _NEARLY_EVEN for row in shown):
        rest += (
            ". A chance near 50% says that the direction is unknown: through sampling noise, a "
            "model that does not change gets that too"
        )
    return (
        f"the forecast for round {rows[0]['t']:,}, made {when(rows[0]['made_at'])}, with 90% "
        f"bands: {'; '.join(map(_of_a_group, shown))}{rest}"
    )


def _of_a_group(row: Row) -> str:
    def band_of(measure: str) -> str:
        return f"({row[f'{measure}_low']:z.2f} to {row[f'{measure}_high']:z.2f})"

    mass = f"{row['group_name']} has a mass of {row['mass_median']:.2f} {band_of('mass')}"
    if row["gain_median"] is None:
        return f"{mass} and a constant reward"
    return (
        f"{mass} and a gain of {row['gain_median']:+z.2f} SD {band_of('gain')}, and its chance "
        f"to be worse off than at the start is {chance(row['chance_worse_off'])}"
    )


def section(rows: Sequence[Row]) -> Section:
    """Some evenly spaced rounds of each forecast."""
    last = max((row["t"] for row in rows), default=0)
    shown = {math.ceil(last * (n + 1) / _SHOWN_ROUNDS) for n in range(_SHOWN_ROUNDS)}
    found = [
        {"made_at": row["made_at"], "group_name": row["group_name"], "t": row["t"]}
        | {measure: band(row, measure) for measure in ("mass", "gain")}
        | {"chance_worse_off": chance(row["chance_worse_off"])}
        for row in sorted(rows, key=lambda row: (row["made_at"], row["position"]))
        if row["t"] in shown
    ]
    return Section(found, remark="medians and 90% bands; the view forecast_bands has every round")


def points(row: Row) -> Iterator[Point]:
    """One row's numbers, under names that say that they are forecasts, and when they were made."""
    for column in _COLUMNS[len(_KEYS) :]:
        if row[column] is not None and not column.endswith("_ideal"):
            name = f"forecast.from_round_{row['made_at']}.{column}.{row['group_name']}"
            yield name, row[column], row["t"]


def curves(rows: Sequence[Row]) -> Iterator[Point]:
    """The `points` of enough rounds to draw each band."""
    last = max((row["t"] for row in rows), default=0)
    stride = math.ceil(last / _CURVE_POINTS)
    return (point for row in rows if (last - row["t"]) % stride == 0 for point in points(row))
