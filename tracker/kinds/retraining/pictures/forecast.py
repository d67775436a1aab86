"""The picture of `compare forecast`."""

from typing import Any

import numpy as np

from tracker.analysis import style
from tracker.analysis.answer import Answer, ask_rows
from tracker.core.rows import Row
from tracker.core.text import count
from tracker.kinds.retraining.compare import forecast as forecasts
from tracker.kinds.retraining.compare.seeds import told_apart

_MOST_FAMILIES, _MOST_PANELS, _MOST_GROUPS, _POINTS = 2, 4, 8, 50
_FEW_SEEDS = 10


def draw(found_answer: Answer) -> style.Pictures:
    """Draw some settings: the masses beside their forecasts, and below them the samples'
    variety.
    """
    db, ask = found_answer.db, found_answer.ask
    masses = forecasts.by_setting(ask_rows(db, forecasts.by_group(ask, _POINTS)))
    if not (shown := forecasts.representative_settings(masses, style.across(_MOST_PANELS))):
        return
    variety = forecasts.by_setting(ask_rows(db, forecasts.variety(ask, _POINTS)))
    with_texts = any(variety[own][0]["length_entropy"] is not None for own in shown)
    picture = style.figure(5.0 + with_texts)
    heights = [2.2, 1, 1][: 2 + with_texts]
    grid = picture.subplots(
        len(heights), len(shown), sharex="col", sharey="row", squeeze=False, height_ratios=heights
    )
    shared, titles = told_apart([masses[own][0]["name"] for own in shown])
    names = list(dict.fromkeys(row["group_name"] for own in shown for row in masses[own]))[
        :_MOST_GROUPS
    ]
    for panels, own, title in zip(grid.T, shown, titles, strict=True):
        _masses(panels[0], masses[own], names)
        seeds = count(masses[own][0]["seeds"], "seed")
        panels[0].set_title(
            f"{style.words(title, 84 // len(shown))}\n{seeds}".strip(),
            size=8,
        )
        bands = (
            ("n_distinct", "distinct_least", "distinct_greatest"),
            ("length_entropy", "entropy_least", "entropy_greatest"),
        )
        for axes, columns in zip(panels[1:], bands, strict=False):
            t, middle, low, high = _columns(variety[own], "t", *columns)
            axes.plot(t, middle, color=style.BLACK, linewidth=1.2)
            axes.fill_between(t, low, high, color=style.GREY, alpha=0.3, linewidth=0)
        panels[-1].set_xlabel("round")
        panels[-1].xaxis.get_major_locator().set_params(integer=True)
    for axes, label in zip(
        grid[:, 0],
        ("share of samples in the basin", "distinct\nsamples", "length\nentropy"),
        strict=False,
    ):
        axes.set(ylabel=label, ylim=(-0.03, 1.03) if axes is grid[0, 0] else (0, None))
    many = any(masses[own][0]["seeds"] > _FEW_SEEDS for own in shown)
    _explain(
        grid[0, 0],
        names,
        many,
        any(masses[own][0]["horizon"] < masses[own][-1]["t"] for own in shown),
    )
    cut = (
        f"\n{len(shown)} of {len(masses)} settings, spread from the largest miss to the smallest"
        * (len(masses) > len(shown))
    )
    picture.suptitle(
        f"Measured and forecast: {style.words(shared.partition(' ')[0], 50)}".removesuffix(": ")
        + cut,
        size=10,
    )
    style.legend(picture, grid[0, 0], 4)
    yield "forecast", picture


def _masses(axes: Any, rows: list[Row], names: list[str]) -> None:
    for n, name in enumerate(names):
        if own := [row for row in rows if row["group_name"] == name]:
            t, mass, low, high, variance, foreseen, stepped = _columns(
                own,
                "t",
                "mass",
                "mass_least",
                "mass_greatest",
                "mass_variance",
                "forecast_mass",
                "one_step_mass",
            )
            if own[0]["seeds"] > _FEW_SEEDS:
                low, high = (
                    np.maximum(low, mass - np.sqrt(variance)),
                    np.minimum(high, mass + np.sqrt(variance)),
                )
            colour, few = style.COLOURS[n], t.size <= 15
            axes.plot(
                t,
                mass,
                color=colour,
                linewidth=1.4,
                marker=style.MARKERS[n],
                markersize=3.5,
                markevery=1 if few else 10,
            )
            axes.fill_between(t, low, high, color=colour, alpha=0.18, linewidth=0)
            axes.plot(t, foreseen, "--", color=colour, linewidth=1)
            axes.plot(t, stepped, ":", color=colour, linewidth=1)
    if rows[0]["horizon"] < rows[-1]["t"]:
        axes.axvline(rows[0]["horizon"], color=style.GREY, linewidth=0.8, linestyle="-.", zorder=0)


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
    axes.plot([], [], "--", color=style.BLACK, linewidth=1, label="forecast from the start")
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


def _columns(rows: list[Row], *names: str) -> Any:
    return np.array([[row[name] for name in names] for row in rows], float).T
