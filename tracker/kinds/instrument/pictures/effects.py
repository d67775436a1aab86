"""Draws each treatment's effects, scores by step or dose, and paths among the countries."""

import re
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tracker.analysis import style
from tracker.core.rows import Row
from tracker.core.text import count
from tracker.kinds.instrument.compare.blocks import further_blocks
from tracker.kinds.instrument.compare.effects import EffectsAnswer
from tracker.kinds.instrument.compare.treated import Line, Pair, Treated
from tracker.kinds.instrument.pictures import opinions
from tracker.kinds.instrument.pictures.countries import MapPath, country_map

_MOST_BLOCKS, _MOST_TREATMENTS, _MOST_DIMENSIONS = 4, 8, 16


def draw(answer: EffectsAnswer) -> style.Pictures:
    """Draw the pictures of `tracker compare effects`."""
    treated, blocks = answer.treated, list(answer.pairs.values())[:_MOST_BLOCKS]
    others = further_blocks(len(answer.pairs), _MOST_BLOCKS)
    alone = f"{count(len(treated.alone), 'run')} without a baseline" * bool(treated.alone)
    for n, pairs in enumerate(blocks, 1):
        first, title = pairs[0].run, style.words(pairs[0].heading, 80)
        name = re.sub(r"\W+", "-", first["instrument"]) + f"-{n}" * (len(blocks) > 1)
        lines = {axis: treated.lines(pairs, axis) for axis in ("step", "dose")}
        if lines["step"]:
            yield f"{name}-steps", _along(treated, lines["step"], "step", title)
        effects = _effects(answer.effects[pairs[0].heading], title)
        yield f"{name}-effects", style.left_out(effects, alone, others)
        if lines["dose"]:
            yield f"{name}-doses", _along(treated, lines["dose"], "dose", title)
        if found := country_map(
            _paths(treated, pairs, lines),
            answer.norms[first["instrument_id"]],
            title,
            bool(first["items"]),
        ):
            failed = sum(not (treated.counts(p.run) and p.baseline["audit_ok"]) for p in pairs)
            unplaced = f"{count(failed, 'run')} with a failed audit or an incoherent dose"
            yield f"{name}-paths", style.left_out(found, unplaced * bool(failed), alone, others)
    if answer.shifts:
        yield from opinions.shifts("poll", answer.shifts.pairs)


def _effects(rows: list[Row], title: str) -> Figure:
    """The specific effects with their intervals, for the treatments that have the largest."""
    every = [list(own) for _, own in groupby(rows, lambda row: row["run_id"])]
    largest = sorted(
        every,
        key=lambda own: (not own[0]["counts"], -max(abs(row["specific"] or 0) for row in own)),
    )
    shown = [own for own in every if own in largest[:_MOST_TREATMENTS]]
    names = [row["dimension"] for row in shown[0]]
    picture = style.figure(1.7 + 0.09 * len(shown) + len(names) * (0.2 + 0.09 * len(shown)))
    axes = style.axes_of(picture)
    for n, own in enumerate(shown):
        specific, low, high = np.array(
            [[row[key] for key in ("specific", "ci_low", "ci_high")] for row in own], float
        ).T
        place = np.arange(len(names)) + 0.7 * ((n + 0.5) / len(shown) - 0.5)
        if not own[0]["separable"]:
            specific = np.array([row["difference"] for row in own], float)
        colour, counts = style.COLOURS[n], own[0]["counts"] and own[0]["separable"]
        label = style.words(own[0]["treatment"], 36) + " (not concluded)" * (not counts)
        axes.hlines(place, low, high, colour, "-" if counts else ":", linewidth=1.2)
        axes.plot(
            specific,
            place,
            style.MARKERS[n],
            color=colour,
            markerfacecolor=colour if counts else "white",
            markersize=5,
            label=label,
        )
    axes.axvline(0, color=style.GREY, linewidth=0.7, zorder=0)
    axes.set_yticks(range(len(names)), [style.words(name, 30) for name in names])
    axes.set(
        xlabel="change beyond agreement with everything, with a 95% interval (uncorrected)",
        ylim=(len(names) - 0.5, -0.5),
    )
    cut = f"\nthe {len(shown)} of {len(every):,} treatments with the largest change" * (
        len(every) > len(shown)
    )
    picture.suptitle(f"{title}\nagainst {style.words(rows[0]['baseline'], 60)}{cut}", size=10)
    style.legend(picture, axes, 2)
    return picture


def _along(treated: Treated, every: list[Line], axis: str, title: str) -> Figure:
    """A panel for each dimension. Behind the first vector's doses lie those of its controls."""
    lines = style.spread(every, _MOST_TREATMENTS)
    names = list(treated.profiles[lines[0][1][0][1]["run_id"]])[:_MOST_DIMENSIONS]
    columns = style.across(min(len(names), 3 if len(names) < 10 else 4))
    height = -(-len(names) // columns)
    picture = style.figure(1.3 + 1.7 * height)
    panels = picture.subplots(height, columns, sharey=True, squeeze=False).ravel()
    steered = next((run for _, run in lines[0][1] if run["dose"]), None)
    controls = treated.controls(steered) if axis == "dose" and steered else []
    rounds = any("+retrained-" in run["model"] for _, run in lines[0][1])
    for axes, name in zip(panels, names, strict=False):
        for runs in controls:
            points = sorted(
                [(0.0, dict(lines[0][1])[0.0]), *((run["dose"], run) for run in runs)],
                key=lambda each: each[0],
            )
            axes.plot(*_scores(treated, points, name), color="#CCCCCC", linewidth=0.7, zorder=0)
        for n, (label, points) in enumerate(lines):
            x, y = _scores(treated, points, name)
            look = {"color": style.COLOURS[n], "marker": style.MARKERS[n], "markersize": 4.5}
            axes.plot(x, y, linewidth=1.2, label=style.words(label, 40), **look)
            doubtful = [not treated.counts(run) for _, run in points]
            axes.plot(x[doubtful], y[doubtful], linestyle="", markerfacecolor="white", **look)
        axes.set_title(style.words(name, 24), size=9)
        axes.set_xlabel("round" if axis == "step" and rounds else axis)
        axes.xaxis.get_major_locator().set_params(integer=axis == "step", nbins=5)
    for axes in panels[len(names) :]:
        axes.remove()
    if controls:
        panels[0].plot([], [], color="#CCCCCC", label=f"{len(controls)} random directions")
    if not all(treated.counts(run) for _, points in lines for _, run in points):
        panels[0].plot(
            [],
            [],
            "o",
            color=style.BLACK,
            markerfacecolor="white",
            label="audit failed" + " or incoherent" * (axis == "dose"),
        )
    for axes in panels[::columns]:
        axes.set_ylabel("score")
    picture.suptitle(
        title + f"\n{len(lines)} of {len(every)} series, evenly spread" * (len(every) > len(lines)),
        size=10,
    )
    style.legend(picture, panels[0], 3)
    more = len(treated.profiles[lines[0][1][0][1]["run_id"]]) - len(names)
    return style.left_out(picture, style.counted(more, "more dimension"))


def _scores(treated: Treated, points: list[tuple[float, Row]], name: str) -> Any:
    return np.array(
        [[x, treated.profiles[run["run_id"]][name]["score"]] for x, run in points], float
    ).T


def _paths(treated: Treated, pairs: list[Pair], lines: dict[str, list[Line]]) -> list[MapPath]:
    """Each series as a path, and any other treatment as a move from its baseline."""
    paths, drawn = [], set()
    for axis, label, points in ((axis, *line) for axis, own in lines.items() for line in own):
        drawn |= {run["run_id"] for _, run in points}
        if sound := [(x, run) for x, run in points if treated.counts(run)]:
            profiles = [treated.profiles[run["run_id"]] for _, run in sound]
            paths.append(
                MapPath(style.words(label, 60), profiles, [f"{axis} {x:g}" for x, _ in sound])
            )
    for _, run, base, label, _ in pairs:
        if run["run_id"] not in drawn and treated.counts(run) and base["audit_ok"]:
            profiles = [treated.profiles[each["run_id"]] for each in (base, run)]
            paths.append(MapPath(style.words(label, 60), profiles, ["", style.words(label, 24)]))
    return style.spread(paths, _MOST_TREATMENTS)
