"""The map of the countries, on which profiles are points and a series of treatments is a path."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from tracker.analysis import style
from tracker.core.rows import Row
from tracker.engine.numerics import Floats


class MapPath(NamedTuple):
    """One profile, or several in order with a note for each. A profile is its rows by dimension."""

    label: str
    profiles: Sequence[dict[str, Row]]
    notes: Sequence[str] = ()


def principal_axes(countries: Floats) -> tuple[Floats, Floats, Floats]:
    """The countries' mean, their first two components as rows, and the variance share of each."""
    centre = countries.mean(axis=0)
    _, sizes, axes = np.linalg.svd(countries - centre, full_matrices=False)
    signs = np.sign(axes[[0, 1], np.abs(axes[:2]).argmax(axis=1)])
    return centre, axes[:2] * signs[:, None], sizes[:2] ** 2 / (sizes**2).sum()


def country_map(
    paths: Sequence[MapPath], norms: list[Row], title: str, partial: bool
) -> Figure | None:
    """Draw profiles among the countries.

    The axes come from the countries alone, so adding a model moves no point. With `partial`, the
    models were asked only some of the items.
    """
    asked = paths[0].profiles[0] if paths else {}
    names = sorted({row["dimension"] for row in norms} & asked.keys())
    table: dict[str, dict[str, float]] = {}
    for row in norms:
        table.setdefault(row["country"], {})[row["dimension"]] = row["fraction"]
    whole = {
        country: [row[name] for name in names]
        for country, row in table.items()
        if row.keys() >= {*names}
    }
    countries = np.array(list(whole.values()))
    if len(names) < 2 or len(whole) < 3 or not np.ptp(countries, axis=0).any():
        return None
    centre, components, shares = principal_axes(countries)
    picture = style.figure(5.4 + 0.17 * len(paths))
    axes = style.axes_of(picture)
    points = (countries - centre) @ components.T
    axes.scatter(*points.T, s=12, color=style.GREY, label="country means")
    for n, (label, profiles, notes) in enumerate(paths):
        offsets = (
            np.array([[profile[name]["fraction"] for name in names] for profile in profiles])
            - centre
        )
        at = offsets @ components.T
        away = np.linalg.norm(offsets - at @ components, axis=1).max()
        look = {
            "color": style.COLOURS[n],
            "marker": style.MARKERS[n],
            "markersize": 5 if notes else 8,
            "linewidth": 1.2,
        }
        axes.plot(
            *at.T, label=f"{label} ({'up to ' * bool(notes)}{away:.2f} off this plane)", **look
        )
        for place in {0, len(notes) - 1} if notes else ():
            axes.annotate(
                notes[place],
                at[place],
                (4, 4),
                textcoords="offset points",
                size=7,
                color=style.COLOURS[n],
            )
    for n, axis in enumerate((axes.xaxis, axes.yaxis)):
        heavy = (
            f"{components[n, k]:+z.2f} {names[k]}" for k in np.argsort(-np.abs(components[n]))[:3]
        )
        axis.set_label_text(
            f"PC{n + 1}, {shares[n]:.0%} of the variance between "
            f"countries\n{style.words(', '.join(heavy), 75)}"
        )
    title += "\nthe models had a part of the items, and people all" * partial
    picture.suptitle(f"{title}\nin fractions of the scale; failed audits are left out")
    style.legend(picture, axes, 1)
    outermost_first = sorted(zip(whole, points, strict=True), key=lambda each: -np.hypot(*each[1]))
    name_points(picture, axes, dict(outermost_first))
    return picture


def name_points(picture: Figure, axes: Any, points: dict[str, Floats]) -> None:
    """Write each name in turn on the first side of its point where it covers no other.

    It points towards the middle if it can, since it would be cut off beyond the axes.
    """
    picture.draw_without_rendering()
    taken: list[Any] = []
    for name in list(points)[:150]:
        x, y = axes.transLimits.transform(points[name])
        across, up = (-3, 3) if x > 0.7 else (3, -3), (-2, 2) if y > 0.8 else (2, -2)
        for dx, dy in ((dx, dy) for dx in across for dy in up):
            side = {
                "ha": "left" if dx > 0 else "right",
                "va": "baseline" if dy > 0 else "top",
                "textcoords": "offset points",
                "in_layout": False,
            }
            text = axes.annotate(style.words(name, 24), points[name], (dx, dy), size=6.5, **side)
            if not (box := text.get_window_extent()).count_overlaps(taken):
                taken.append(box)
                break
            text.remove()
