"""Each group's mass and gain: against a swept key, over the steps, and on a triangle of shares."""

from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tracker.analysis import style
from tracker.core.text import cell, is_number
from tracker.kinds.landscape.compare.families import Family, Run, short, sortable
from tracker.kinds.landscape.compare.groups import DrawnFamily, GroupsAnswer, on_a_sample
from tracker.kinds.landscape.pictures import vote_groups

_MOST_GROUPS, _MOST_SERIES = 8, 4
_GAIN = "gain, in standard deviations"


def draw(answer: GroupsAnswer) -> style.Pictures:
    """Draw the families with the most runs. Those on votes come first."""
    yield from vote_groups.draw(answer.on_votes, answer.votes())
    for n, drawn in enumerate(answer.drawn):
        family = drawn.family
        suffix = f"-{n + 1}" if n else ""
        on_triangle = len(family.names) == 3 and len({*family.shares} & {*family.varying}) == 2
        pictures = [("groups", _against)] * bool(family.varying and not _fills_triangle(family))
        pictures += [("shares", _triangle)] * on_triangle
        for name, picture in pictures:
            yield name + suffix, picture(family)
        yield f"steps{suffix}", _over_steps(drawn)


def _fills_triangle(family: Family) -> bool:
    """Whether the shares of three groups vary in two directions, and the user chose no key."""
    shares = np.array([[row["share"] for row in run.groups] for run in family.runs])
    return (
        len(family.names) == 3 and not family.against and np.linalg.matrix_rank(shares, 1e-9) == 3
    )


def _against(family: Family) -> Figure:
    """The limit or the last step against the first key that varies; on a sample, gains alone."""
    key, *others = family.varying
    others = [other for other in others if not (key in family.shares and other in family.shares)]
    runs = sorted(family.in_order(), key=lambda run: [sortable(run.keys.get(k)) for k in others])
    series = [list(own) for _, own in groupby(runs, lambda run: [run.keys.get(k) for k in others])]
    values = [run.keys.get(key) for run in runs]
    labels = [] if all(map(is_number, values)) else list(dict.fromkeys(map(cell, values)))
    rows = [row for run in runs for row in run.groups]
    when = "limit" if all(row["mass_limit"] is not None for row in rows) else "final"
    sample, step = on_a_sample(family), next((row["step"] for row in rows if row["step"]), None)
    gain = "gain" if sample or step else f"gain_{when}"

    picture = style.figure(3.6)
    panels = [style.axes_of(picture)] if sample else list(style.axes_of(picture, 2))
    masses, gains = panels[0], panels[-1]
    for s, own in enumerate(series):
        x = np.array(
            [labels.index(cell(v)) if labels else v for v in (run.keys.get(key) for run in own)],
            float,
        )
        order = np.argsort(x, kind="stable")
        joined = len(series) <= _MOST_SERIES and not labels and len(set(x)) == len(x)
        for n, name in enumerate(family.names[:_MOST_GROUPS]):
            look = _line_style(n, len(own) <= 40 or not joined) | {
                "linestyle": style.DASHES[s % 4] if joined else ""
            }
            mass, middle, low, high = np.array(
                [
                    [run.groups[n][c] for c in (f"mass_{when}", gain, "ci_low", "ci_high")]
                    for run in own
                ],
                float,
            )[order].T
            label = "" if s else style.words(name, 24)
            gains.plot(x[order], middle, label=label, **look)
            if sample:  # an interval that is open on one side is drawn on the other
                low, high = (np.where(np.isinf(end), middle, end) for end in (low, high))
                gains.vlines(x[order], low, high, color=look["color"], alpha=0.5, linewidth=1)
            else:
                masses.plot(x[order], mass, label=label, **look)
        if joined and others:
            words = ", ".join(f"{short(k)} = {cell(own[0].keys.get(k))}" for k in others)
            masses.plot([], [], style.DASHES[s % 4], color=style.GREY, label=style.words(words, 30))
    end = "in the limit" if when == "limit" else "at the last step"
    if not sample:
        masses.set(ylabel="mass in the group's basin", ylim=(-0.03, 1.03), title=f"Mass {end}")
    at = f"at step {step:,}" if step else end
    at += " (95% intervals)" * any(row["ci_low"] is not None for row in rows)
    at += ", from one choice among these rows" * (sample and not any(r["horizon"] for r in rows))
    gains.set(ylabel=_GAIN, title=f"Gain {at}")
    gains.axhline(0, color=style.GREY, linewidth=0.7, zorder=0)
    for axes in panels:
        axes.set_xlabel(style.words(short(key)))
        if labels:
            axes.set_xticks(range(len(labels)), [style.words(label, 14) for label in labels])
    also = f"; {', '.join(map(short, others))} also varies" if len(series) > _MOST_SERIES else ""
    picture.suptitle(style.words(f"{family.source}{_omitted_groups(family)}{also}", 90))
    style.legend(picture, masses, 4)
    return picture


def _over_steps(drawn: DrawnFamily) -> Figure:
    """The run that serves its worst-off group best. Past a sample's horizon, the plot is shaded."""
    family, head, rows = drawn.family, drawn.best_run.groups[0], drawn.trace
    picture = style.figure(3.6)
    masses, gains = style.axes_of(picture, 2)
    for n, name in enumerate(family.names[:_MOST_GROUPS]):
        t, mass, gain = np.array(
            [[r["t"], r["mass"], r["gain"]] for r in rows if r["group_name"] == name], float
        ).T
        look = _line_style(n, t.size <= 12) | {"linestyle": style.DASHES[n % 4]}
        masses.plot(t, mass, label=style.words(name, 24), **look)
        gains.plot(t, gain, **look)
    for axes in masses, gains:
        if head["horizon"] is not None and head["horizon"] < t[-1]:
            axes.axvspan(
                head["horizon"], t[-1], color="#EEEEEE", zorder=0, label="past the sample's horizon"
            )
        if t[-1] > 50:
            axes.set_xscale("symlog", linthresh=1, linscale=0.3)
            axes.xaxis.set_major_formatter("{x:g}")
        axes.set(xlabel="step", xlim=(0, max(t[-1], 1)))
    masses.set(ylabel="mass in the group's basin", ylim=(-0.03, 1.03))
    gains.set(ylabel=_GAIN)
    why = f"\nOf {len(family.runs):,} runs, the one that serves its worst-off group best"
    why *= len(family.runs) > 1
    picture.suptitle(style.words(head["name"] + _omitted_groups(family), 75) + why, size=10)
    style.legend(picture, masses, 4)
    return picture


def _triangle(family: Family) -> Figure:
    """Each run at its three shares, marked by the groups that keep mass, or on a sample gain."""
    corners = np.array([[0.5, 0.75**0.5], [0, 0], [1, 0]])
    picture = style.figure(4.6)
    axes = style.axes_of(picture)
    axes.fill(*corners.T, fill=False, color=style.GREY, linewidth=0.8)
    for share in 0.25, 0.5, 0.75:
        for n in range(3):
            ends = share * corners[n] + (1 - share) * np.delete(corners, n, axis=0)
            axes.plot(*ends.T, color="#E4E4E4", linewidth=0.6, zorder=0)
    points: dict[tuple[float, ...], set[str]] = {}
    for run in family.runs:
        points.setdefault(tuple(round(row["share"], 9) for row in run.groups), set()).add(
            _groups_served(run)
        )
    others = ", ".join(short(key) for key in family.varying if key not in family.shares)
    outcomes = {
        at: found.pop() if len(found) == 1 else f"depends on {others}"
        for at, found in points.items()
    }
    for n, words in enumerate(sorted(set(outcomes.values()), key=lambda w: (w != "all three", w))):
        x, y = (np.array([at for at, own in outcomes.items() if own == words]) @ corners).T
        look = {"marker": style.MARKERS[n % 8], "color": style.COLOURS[n % 8], "linewidths": 0}
        axes.scatter(x, y, 45 if len(points) < 300 else 10, label=style.words(words, 36), **look)
    for name, (x, y) in zip(family.names, corners, strict=True):
        axes.text(
            x,
            y + (0.035 if y else -0.035),
            f"all to {style.words(name, 24)}",
            ha="center",
            va="bottom" if y else "top",
        )
    axes.set(aspect="equal", xlim=(-0.15, 1.15), ylim=(-0.1, 0.97))
    axes.axis("off")
    what = "keep mass"
    if on_a_sample(family):
        what = f"clearly gain by step {max(run.groups[0]['step'] or 0 for run in family.runs):,}"
    picture.suptitle(
        f"Which groups {what}, by their shares of the curation\n{style.words(family.source)}",
        size=10,
    )
    style.legend(picture, axes, 3)
    return picture


def _groups_served(run: Run) -> str:
    if run.groups[0]["horizon"] is not None:
        if all(row["ci_low"] is None for row in run.groups):
            return "no forecast"
        names = [row["group_name"] for row in run.groups if (row["ci_low"] or 0) > 0]
    elif any(row["kept"] is None for row in run.groups):
        return "depends on the path"
    else:
        names = [row["group_name"] for row in run.groups if row["kept"]]
    return "all three" if names[2:] else " and ".join(names) + " only" * (len(names) == 1) or "none"


def _line_style(n: int, marked: bool) -> dict[str, Any]:
    return {
        "color": style.COLOURS[n],
        "marker": style.MARKERS[n] if marked else "",
        "markersize": 4,
        "linewidth": 1.3,
    }


def _omitted_groups(family: Family) -> str:
    return f" (the first {_MOST_GROUPS} of {len(family.names)} groups)" * (
        len(family.names) > _MOST_GROUPS
    )
