"""Each group's mass and gain: against a swept key, over the steps, and on a triangle of shares."""

from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tracker.analysis import style
from tracker.core.text import cell, count, is_number
from tracker.kinds.landscape.compare.families import Family, short, sortable
from tracker.kinds.landscape.compare.groups import DrawnFamily, GroupsAnswer, on_a_sample
from tracker.kinds.landscape.pictures import vote_groups
from tracker.kinds.landscape.pictures.triangle import triangle

_MOST_GROUPS, _MOST_SERIES = 8, 4
_GAIN = "gain, in standard deviations"


def draw(answer: GroupsAnswer) -> style.Pictures:
    """Draw the families with the most runs. Those on votes come first."""
    yield from vote_groups.draw(answer.first_families()[0], answer.votes())
    for n, drawn in enumerate(answer.drawn):
        family = drawn.family
        suffix = f"-{n + 1}" if n else ""
        on_triangle = len(family.names) == 3 and len({*family.shares} & {*family.varying}) == 2
        pictures = [("groups", _against)] * bool(family.varying and not _fills_triangle(family))
        pictures += [
            ("shares", lambda family: triangle(family, _failed_audits(family)))
        ] * on_triangle
        for name, picture in pictures:
            yield name + suffix, style.left_out(picture(family), answer.not_drawn())
        yield f"steps{suffix}", style.left_out(_over_steps(drawn), answer.not_drawn())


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
    picture.suptitle(
        style.words(f"{family.source}{_omitted_groups(family)}{also}", 90) + _failed_audits(family)
    )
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
    why += "\nIts audit did not pass" * (not head["audit_ok"])
    picture.suptitle(style.words(head["name"] + _omitted_groups(family), 75) + why, size=10)
    style.legend(picture, masses, 4)
    return picture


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


def _failed_audits(family: Family) -> str:
    """A title's line on the runs that are drawn although their audit did not pass."""
    n = sum(not run.groups[0]["audit_ok"] for run in family.runs)
    return f"\nThe audit did not pass in {n:,} of these {count(len(family.runs), 'run')}" * bool(n)
