"""The runs of three groups on a triangle of their shares, marked by who is left behind."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tracker.analysis import style
from tracker.core.text import listing
from tracker.kinds.landscape.compare import losers
from tracker.kinds.landscape.compare.families import Family, Run, short
from tracker.kinds.landscape.compare.groups import on_a_sample

_CORNERS = np.array([[0.5, 0.75**0.5], [0, 0], [1, 0]])
_NOBODY = "no clear loser", "all three keep mass"
_MOST_NUMBERED = 40
_LABEL = np.array([0.09, 0.034])  # the room that a point's number takes

Shares = tuple[float, ...]


def triangle(family: Family, remark: str) -> Figure:
    """Mark each run by the groups that lose, and write its lowest gain beside it."""
    picture = style.figure(5.2)
    axes = style.axes_of(picture)
    _frame(axes, family.names)
    points: dict[Shares, list[Run]] = {}
    for run in family.runs:
        points.setdefault(tuple(round(row["share"], 9) for row in run.groups), []).append(run)
    losing = {
        run: [row["group_name"] for row in rows] for run, rows in losers.by_run(family).items()
    }
    others = ", ".join(short(key) for key in family.varying if key not in family.shares)
    found = {at: {_outcome(run, losing[run.id]) for run in runs} for at, runs in points.items()}
    outcomes = {
        at: f"depends on {others}" if len(own) > 1 else min(own) for at, own in found.items()
    }
    for n, words in enumerate(sorted(set(outcomes.values()), key=lambda w: (w not in _NOBODY, w))):
        x, y = (np.array([at for at, own in outcomes.items() if own == words]) @ _CORNERS).T
        look = {"marker": style.MARKERS[n % 8], "color": style.COLOURS[n % 8], "linewidths": 0}
        axes.scatter(x, y, 36 if len(points) < 300 else 10, label=style.words(words, 36), **look)
    title, step = "Which groups keep mass", max(run.groups[0]["step"] or 0 for run in family.runs)
    if on_a_sample(family):
        title = f"Who is worse off at step {step:,}"
    numbers = "\nNumbers: the lowest gain of a group, in SD" * _number(axes, points)
    picture.suptitle(
        f"{title}, by the shares of the curation\n{style.words(family.source)}{numbers}{remark}"
    )
    style.legend(picture, axes, 3)
    return picture


def _frame(axes: Any, names: tuple[str, ...]) -> None:
    """Draw the triangle, with each group's scale along the edge that leads to its corner."""
    axes.fill(*_CORNERS.T, fill=False, color=style.GREY, linewidth=0.8)
    for n, name in enumerate(names):
        corner, start, opposite = _CORNERS[n], _CORNERS[n - 1], _CORNERS[n - 2]
        for share in 0.25, 0.5, 0.75:
            near, far = (share * corner + (1 - share) * end for end in (start, opposite))
            outward = (near - far) / np.linalg.norm(near - far)
            line = np.array([near + 0.02 * outward, far])
            axes.plot(*line.T, color="#D8D8D8", linewidth=0.6, zorder=0)
            at = near + 0.06 * outward
            axes.text(*at, f"{share:.0%}", ha="center", va="center", size="small", color="#555555")
        middle = (corner + start) / 2
        at = middle + 0.13 * (middle - opposite) / np.linalg.norm(middle - opposite)
        label = f"share of {style.words(name, 24)}"
        axes.text(*at, label, ha="center", va="center", rotation=(-60, 60, 0)[n])
    axes.set(aspect="equal", xlim=(-0.06, 1.06), ylim=(-0.17, 0.9))
    axes.axis("off")


def _number(axes: Any, points: dict[Shares, list[Run]]) -> bool:
    """Write the points' lowest gains where there is room, the worst first. True if any was."""
    gains = {
        at: min(known)
        for at, runs in points.items()
        if (known := [r["gain"] for run in runs for r in run.groups if r["gain"] is not None])
    }
    markers, taken = np.array(list(points)) @ _CORNERS, np.zeros((0, 2))
    for at in sorted(gains, key=gains.__getitem__):
        for offset in (0, 0.03), (0, -0.033), (0.065, 0), (-0.065, 0):
            place = at @ _CORNERS + offset
            covers = len(points) <= _MOST_NUMBERED and _near(markers, place, (0.055, 0.026))
            if len(taken) < _MOST_NUMBERED and not covers and not _near(taken, place, _LABEL):
                axes.text(*place, f"{gains[at]:+z.2f}", ha="center", va="center", size="x-small")
                taken = np.vstack([taken, place])
                break
    return bool(len(taken))


def _near(places: Any, place: Any, room: Any) -> bool:
    return bool((abs(places - place) < room).all(axis=1).any())


def _outcome(run: Run, losing: list[str]) -> str:
    if run.groups[0]["horizon"] is not None:
        if all(row["ci_low"] is None for row in run.groups):
            return "no forecast"
        return f"{listing(losing)} worse off" if losing else _NOBODY[0]
    if any(row["kept"] is None for row in run.groups):
        return "depends on the path"
    lost = [row["group_name"] for row in run.groups if not row["kept"]]
    return f"{listing(lost)} lost" if lost else _NOBODY[1]
