"""The picture of `compare forecast`."""

from typing import Any

import numpy as np

from tracker.analysis import style
from tracker.analysis.arrays import columns
from tracker.core.text import count
from tracker.kinds.retraining.compare.forecast import Forecasts
from tracker.kinds.retraining.compare.ideal_line import SettingRounds, by_miss
from tracker.kinds.retraining.compare.seeds import distinguishing_names
from tracker.kinds.retraining.pictures import bands

_MOST_PANELS, _MOST_GROUPS, _FEW_SEEDS = 4, 8, 10
_VARIETY = {
    "distinct\nsamples": ("n_distinct", "distinct_least", "distinct_greatest"),
    "length\nentropy": ("length_entropy", "entropy_least", "entropy_greatest"),
}


def draw(answer: Forecasts) -> style.Pictures:
    """Draw the bands, if any were stored, and the ideal line."""
    yield from bands.draw(answer)
    yield from _ideal_line(answer)


def _ideal_line(answer: Forecasts) -> style.Pictures:
    """Draw some settings' masses beside their forecasts, and below them the samples' variety."""
    if not (every := answer.curves()):
        return
    most = 1 if style.is_small() else style.across(_MOST_PANELS)
    shown = by_miss(every, most) if len(every) > most else every
    with_texts = any(each.variety[0]["length_entropy"] is not None for each in shown)
    picture = style.figure(5.0 + with_texts)
    heights = [2.2, 1, 1][: 1 if style.is_small() else 2 + with_texts]
    grid = picture.subplots(
        len(heights), len(shown), sharex="col", sharey="row", squeeze=False, height_ratios=heights
    )
    shared, titles = distinguishing_names([each.name for each in shown])
    names = list(dict.fromkeys(row["group_name"] for each in shown for row in each.groups))
    names = names[:_MOST_GROUPS]
    for panels, setting, title in zip(grid.T, shown, titles, strict=True):
        _masses(panels[0], setting, names)
        heading = f"{style.words(title, 84 // len(shown))}\n{count(setting.seeds, 'seed')}"
        panels[0].set_title(heading.strip(), size=8)
        for axes, band in zip(panels[1:], _VARIETY.values(), strict=False):
            t, middle, low, high = columns(setting.variety, "t", *band)
            axes.plot(t, middle, color=style.BLACK, linewidth=1.2)
            axes.fill_between(t, low, high, color=style.GREY, alpha=0.3, linewidth=0)
        panels[-1].set_xlabel("round")
        panels[-1].xaxis.get_major_locator().set_params(integer=True)
    grid[0, 0].set(ylabel="mass", ylim=(-0.03, 1.03))
    for axes, label in zip(grid[1:, 0], _VARIETY, strict=False):
        axes.set(ylabel=label, ylim=(0, None))
    many_seeds = any(each.seeds > _FEW_SEEDS for each in shown)
    _explain(grid[0, 0], names, many_seeds, any(each.passed_horizon is not None for each in shown))
    title = f"Measured and forecast: {style.words(shared.partition(' ')[0], 50)}".removesuffix(": ")
    if len(every) > len(shown):
        title += ", from the largest miss to the smallest" if shown[1:] else ", the worst miss"
    picture.suptitle(title)
    style.left_out(
        picture, count(rest, "other setting") if (rest := len(every) - len(shown)) else ""
    )
    style.legend(picture, grid[0, 0], 4)
    yield "forecast", picture


def _masses(axes: Any, setting: SettingRounds, names: list[str]) -> None:
    for n, name in enumerate(names):
        if not (rows := [row for row in setting.groups if row["group_name"] == name]):
            continue
        t, mass, low, high = columns(rows, "t", "mass", "mass_least", "mass_greatest")
        variance, forecast, one_step = columns(
            rows, "mass_variance", "forecast_mass", "one_step_mass"
        )
        if setting.seeds > _FEW_SEEDS:
            sd = np.sqrt(variance)
            low, high = np.maximum(low, mass - sd), np.minimum(high, mass + sd)
        colour = style.COLOURS[n]
        markers = {"marker": style.MARKERS[n], "markevery": 1 if t.size <= 15 else 10}
        axes.plot(t, mass, color=colour, linewidth=1.4, markersize=3.5, **markers)
        axes.fill_between(t, low, high, color=colour, alpha=0.18, linewidth=0)
        axes.plot(t, forecast, "--", color=colour, linewidth=1)
        axes.plot(t, one_step, ":", color=colour, linewidth=1)
    if (horizon := setting.passed_horizon) is not None:
        axes.axvline(horizon, color=style.GREY, linewidth=0.8, linestyle="-.", zorder=0)


def _explain(axes: Any, names: list[str], many_seeds: bool, has_horizon: bool) -> None:
    """Add the legend's entries."""
    for n, name in enumerate(names):
        axes.plot(
            [],
            [],
            color=style.COLOURS[n],
            marker=style.MARKERS[n],
            markersize=3.5,
            label=style.words(name, 24),
        )
    axes.plot([], [], "--", color=style.BLACK, linewidth=1, label="ideal line")
    axes.plot([], [], ":", color=style.BLACK, linewidth=1, label="one-step forecast")
    axes.fill_between(
        [],
        [],
        color=style.GREY,
        alpha=0.3,
        label="masses: 1 SD over seeds" if many_seeds else "range over seeds",
    )
    if has_horizon:
        axes.plot([], [], "-.", color=style.GREY, linewidth=0.8, label="horizon")
