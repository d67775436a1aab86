"""The windows of q against the swept parameter, with each run marked by its outcome."""

from typing import Any

import numpy as np

from tracker.analysis import style
from tracker.core.rows import Row
from tracker.kinds.landscape.compare import q_windows

_WINDOWS = {
    "exact": ("exact window", style.SKY, 0.0, 1.0),
    "main": ("lemma, main form", style.ORANGE, -0.66, 0.3),
    "appendix": ("lemma, appendix form", style.GREY, 0.66, 0.3),
}
_OUTCOMES = {
    "both": ("both groups keep mass", "o", style.BLACK),
    "first_only": ("first group only", "^", style.PURPLE),
    "second_only": ("second group only", "v", style.PURPLE),
    "partly_outside": ("partly outside", "P", style.RED),
    "outside": ("all mass outside", "X", style.RED),
    "unsettled": ("unsettled (finite K)", "d", style.GREEN),
    None: ("undefined", "s", style.GREY),
}


def draw(answer: q_windows.WindowsAnswer) -> style.Pictures:
    """Draw the windows along the one number that varies, or else with a row for each landscape."""
    if not answer.selection:
        return
    rows, runs, swept, total, by_disagreement = answer.selection
    places = np.array([row[swept] for row in rows] if swept else range(len(rows)), float)
    picture = style.figure(4.2 if swept else 1.6 + 0.36 * len(rows))
    axes = style.axes_of(picture)
    gaps = np.diff(np.unique(places))
    thickness = min(0.4 * gaps.min(), np.ptp(places) / 25) if swept and gaps.size else 0.42
    for name, (label, colour, offset, size) in _WINDOWS.items():
        ends = np.array([(row[f"{name}_low"], row[f"{name}_high"]) for row in rows], float)
        if (kept := ends[:, 0] < ends[:, 1]).any():
            where, (low, high) = places[kept] + offset * thickness, ends[kept].T
            (axes.bar if swept else axes.barh)(
                where, high - low, size * thickness, low, color=colour, label=label
            )
    for outcome, (label, marker, colour) in _OUTCOMES.items():
        if points := [
            (places[run["landscape"]], run["q"]) for run in runs if run["outcome"] == outcome
        ]:
            x, y = np.array(points).T[:: 1 if swept else -1]
            look = {
                "s": 22 if len(runs) < 400 else 4,
                "linewidths": 0,
                "rasterized": len(runs) > 2000,
            }
            axes.scatter(x, y, marker=marker, color=colour, label=label, zorder=3, **look)
    _label(axes, rows, swept)
    how = "on the landscapes where the lemma errs most" if by_disagreement else "evenly spread"
    cut = f"\n{len(runs):,} of {total:,} runs, {how}" if len(runs) < total else ""
    picture.suptitle(f"For which $q$ both groups keep mass{cut}")
    style.legend(picture, axes, 3)
    yield "q-windows", picture


def _label(axes: Any, rows: list[Row], swept: str | None) -> None:
    share = "$q$, the first group's share of the curation"
    if swept:
        others = style.words(q_windows.label(rows[0] | {swept: None}))
        axes.set(xlabel=f"{swept} ({others})", ylabel=share, ylim=(-0.03, 1.03))
    else:
        axes.set_yticks(
            range(len(rows)), [style.words(q_windows.label(row), 42) for row in rows], size=8
        )
        axes.set(xlabel=share, xlim=(-0.03, 1.03), ylim=(len(rows) - 0.4, -0.6))
