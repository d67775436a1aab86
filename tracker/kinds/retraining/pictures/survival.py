"""The picture of `compare survival`."""

from itertools import groupby
from typing import Any

import numpy as np

from tracker.analysis import style
from tracker.analysis.arrays import columns
from tracker.core.text import cell, count, is_number
from tracker.kinds.landscape.compare.families import Family, rounded, short, sortable
from tracker.kinds.retraining.compare.survival import Survival, forecast_keeps

_MOST_FAMILIES, _MOST_PANELS, _MOST_GROUPS = 2, 4, 8


def draw(answer: Survival) -> style.Pictures:
    """Draw each group's chance of being kept against the first key that varies."""
    found = answer.families()
    shown = ([f for f in found if f.against] or found)[:_MOST_FAMILIES]
    rest = sum(len(each.runs) for each in found) - sum(len(each.runs) for each in shown)
    others = f"{count(rest, 'setting')} of other models or groups" * bool(rest)
    for n, family in enumerate(shown):
        more = len(family.names) - _MOST_GROUPS
        omissions = answer.not_passed(), style.counted(more, "more group"), others
        yield f"survival-{n + 1}" if n else "survival", style.left_out(_chances(family), *omissions)


def _chances(family: Family) -> Any:
    key, *others = family.varying or [""]
    others = [other for other in others if not (key in family.shares and other in family.shares)]
    runs = sorted(family.in_order(), key=lambda run: [sortable(run.keys.get(k)) for k in others])
    every = [list(own) for _, own in groupby(runs, lambda run: [run.keys.get(k) for k in others])]
    values: list[Any] = [run.keys.get(key, "") for run in runs]
    labels = [] if all(map(is_number, values)) else list(dict.fromkeys(map(cell, values)))
    logarithmic = not labels and 0 < 20 * min(values) <= max(values)
    picture = style.figure(3.6)
    panels = picture.subplots(
        1, style.across(min(len(every), _MOST_PANELS)), sharey=True, squeeze=False
    )[0]
    for axes, own in zip(panels, every, strict=False):
        x = np.array(
            [
                labels.index(cell(v)) if labels else v
                for v in (run.keys.get(key, "") for run in own)
            ],
            float,
        )
        names = family.names[:_MOST_GROUPS]
        for n, name in enumerate(names):
            rows = [run.groups[n] for run in own]
            chance, low, high = columns(rows, "chance_kept", "ci_low", "ci_high")
            # So that equal chances do not hide each other.
            shift = 0.012 * (n - (len(names) - 1) / 2)
            at = x * (x.max() / x.min()) ** shift if logarithmic else x + shift * (np.ptp(x) or 8)
            look = {
                "color": style.COLOURS[n],
                "marker": style.MARKERS[n],
                "markersize": 4,
                "linewidth": 1.2,
            }
            axes.errorbar(
                at,
                chance,
                [chance - low, high - chance],
                label=style.words(name, 24),
                linestyle="" if labels else "-",
                **look,
            )
            lost = np.array([not forecast_keeps(row) for row in rows])
            if lost.any():
                axes.scatter(
                    at[lost], chance[lost], 90, facecolors="none", edgecolors=style.BLACK, zorder=3
                )
        if logarithmic:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:,g}")
        if labels:
            axes.set_xticks(range(len(labels)), [style.words(label, 14) for label in labels])
            axes.set_xlim(-0.5, len(labels) - 0.5)
        title = ", ".join(f"{short(k)} = {cell(rounded(own[0].keys.get(k)))}" for k in others)
        axes.set(xlabel=style.words(short(key)), ylim=(-0.04, 1.04))
        axes.set_title(style.words(title, 80 // len(panels)), size=9)
    ringed = any(not forecast_keeps(row) for run in runs for row in run.groups)
    if ringed:
        panels[0].scatter(
            [],
            [],
            90,
            facecolors="none",
            edgecolors=style.BLACK,
            label="the landscape loses it too",
        )
    panels[0].set_ylabel("chance of being kept (95% interval)")
    cut = f" (the first {len(panels)} of {len(every)} panels)" * (len(every) > len(panels))
    picture.suptitle(
        f"Which groups survive: {style.words(family.source)}{cut}"
        + "\nThe landscape keeps every group throughout" * (not ringed),
        size=10,
    )
    style.legend(picture, panels[0], 4)
    return picture
