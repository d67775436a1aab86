"""Each group's held-out gain with its interval: alone, along a swept key, and over the steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tracker.analysis import style
from tracker.core.rows import Row
from tracker.core.text import count, is_number
from tracker.kinds.landscape.compare.families import Family, Run, short
from tracker.kinds.landscape.compare.vote_groups import VoteResults, on_votes
from tracker.kinds.landscape.summary import wording
from tracker.kinds.landscape.summary.vote_findings import CLUSTERS, VoteResult

_MOST_PANELS, _MOST_SWEEPS, _MOST_BARS, _MOST_GROUPS, _MOST_BANDS = 6, 2, 40, 8, 3
_GAIN = "held-out gain (95% interval)"
_HOLLOW = "A hollow marker means that the audit failed"


def draw(families: Sequence[Family], results: VoteResults) -> style.Pictures:
    """Draw some of the families that have `results`. Those of a single run share one picture."""
    every = [*filter(on_votes, families)]
    known = [each for each in every if any(_has_gain(run, results) for run in each.runs)]
    sweeps = [each for each in known if each.runs[1:]][:_MOST_SWEEPS]
    singles = [each for each in known if not each.runs[1:]][:_MOST_PANELS]
    drawn = (*sweeps, *singles)
    n = sum(len(each.runs) for each in every) - sum(len(each.runs) for each in drawn)
    others = f"{count(n, 'run')} on other votes or groups" * bool(n)
    for n, family in enumerate(sweeps):
        gainless = sum(not _has_gain(run, results) for run in family.runs)
        omissions = f"{count(gainless, 'run')} without a gain" * bool(gainless), others
        name = f"gains-by-setting{f'-{n + 1}' if n else ''}"
        yield name, style.left_out(_sweep(family, results), *omissions)
    if singles:
        yield "gains", style.left_out(_by_group(singles, results), others)
        result = results[singles[0].runs[0].id]
        if result.run["steps"] > 1:
            rest = f"the steps of {count(len(singles) - 1, 'other run')}" * bool(singles[1:])
            yield "gains-by-step", style.left_out(_over_steps(singles[0], result), rest)


def _has_gain(run: Run, results: VoteResults) -> bool:
    return run.groups[0]["gain"] is not None and run.id in results and results[run.id].has_gains


def _by_group(families: Sequence[Family], results: VoteResults) -> Figure:
    """A panel for each run, with a bar for each group, under what the gaps' test found."""
    heights = [1.6 + 0.24 * min(len(family.names), _MOST_BARS) for family in families]
    picture = style.figure(sum(heights) + 0.4)
    panels = picture.subfigures(len(families), squeeze=False, height_ratios=heights)[:, 0]
    for panel, family in zip(panels, families, strict=True):
        axes, (run,) = panel.subplots(), family.runs
        result = results[run.id]
        rows = style.spread(sorted(run.groups, key=lambda row: -row["gain"]), _MOST_BARS)
        for y, row in enumerate(rows):
            _bar(axes, y, row, result, {"color": style.BLUE, "marker": "o"})
        labels = [
            f"{style.words(wording.group(row['group_name']), 30)} ({row['n_raters']:,})"
            for row in rows
        ]
        axes.set_yticks(range(len(rows)), labels)
        verdict = result.who_is_behind() if row["step"] == result.run["steps"] else None
        some = f" ({len(rows)} of {len(run.groups):,} groups)" * (len(rows) < len(run.groups))
        title = f"{family.source}{some}, step {row['step']:,}" + f": {verdict}" * bool(verdict)
        axes.set(ylim=(len(rows) - 0.5, -0.5), ylabel="group (raters)")
        axes.set_xlabel(_GAIN)
        panel.suptitle(style.words(title, 80))
        _caption(axes, [result])
        axes.axvline(0, color=style.GREY, linewidth=0.7, zorder=0)
    return picture


def _sweep(family: Family, results: VoteResults) -> Figure:
    """Lines along one numeric key, or else a row for each run."""
    runs = [run for run in family.in_order() if _has_gain(run, results)]
    key = next(iter(family.varying), "")
    x: list[Any] = [run.keys.get(key) for run in runs]
    alone = key in family.shares and {*family.varying} <= {*family.shares}
    if (alone or len(family.varying) == 1) and all(map(is_number, x)) and len({*x}) == len(x):
        picture = _along(family, sorted(runs, key=lambda run: run.keys[key]), results)
    else:
        picture = _by_run(family, runs, results)
    _caption(picture.axes[0], [results[run.id] for run in runs])
    steps = {run.groups[0]["step"] for run in runs}
    when = "the last step" if len(steps) > 1 else f"step {steps.pop():,}"
    some = f" (the first {_MOST_GROUPS} groups)" * (len(family.names) > _MOST_GROUPS)
    picture.suptitle(style.words(f"{family.source}, at {when}{some}", 80))
    return picture


def _along(family: Family, runs: Sequence[Run], results: VoteResults) -> Figure:
    picture, key = style.figure(3.8), family.varying[0]
    axes, x = style.axes_of(picture), [run.keys[key] for run in runs]
    for n, name in enumerate(family.names[:_MOST_GROUPS]):
        judged = [_judged(name, results[run.id]) for run in runs]
        _line(axes, x, [run.groups[n] for run in runs], judged, n, len(family.names))
    if min(x) > 0 and max(x) >= max(50 * min(x), 1):
        axes.set_xscale("log")
    axes.set(xlabel=style.words(short(key)), ylabel=_GAIN)
    axes.axhline(0, color=style.GREY, linewidth=0.7, zorder=0)
    style.legend(picture, axes, 4)
    return picture


def _by_run(family: Family, runs: Sequence[Run], results: VoteResults) -> Figure:
    names = family.names[:_MOST_GROUPS]
    shown = style.spread(runs, max(_MOST_BARS // len(names), 2))
    picture = style.figure(1.9 + len(shown) * (0.16 + 0.12 * len(names)))
    axes = style.axes_of(picture)
    for n, name in enumerate(names):
        offset = 0.7 * ((n + 0.5) / len(names) - 0.5)
        for y, run in enumerate(shown):
            _bar(axes, y + offset, run.groups[n], results[run.id], _look(n))
        axes.plot([], [], label=style.words(name, 24), **_look(n))
    labels = [style.words(run.label(family.varying) or run.id[:8], 36) for run in shown]
    axes.set_yticks(range(len(shown)), labels)
    axes.set(ylim=(len(shown) - 0.5, -0.5), xlabel=_GAIN)
    if len(shown) < len(runs):
        axes.set_title(f"{len(shown):,} of {len(runs):,} runs")
    axes.axvline(0, color=style.GREY, linewidth=0.7, zorder=0)
    style.legend(picture, axes, 4)
    return picture


def _over_steps(family: Family, result: VoteResult) -> Figure:
    picture = style.figure(3.6)
    axes = style.axes_of(picture)
    for n, name in enumerate(family.names[:_MOST_GROUPS]):
        rows = result.gains[n :: len(family.names)]
        judged = [_judged(name, result)] * len(rows)
        _line(axes, [row["t"] for row in rows], rows, judged, n, len(family.names))
    some = f" (the first {_MOST_GROUPS} groups)" * (len(family.names) > _MOST_GROUPS)
    axes.set(xlabel="step", ylabel=_GAIN, title=style.words(family.source + some, 80))
    _caption(axes, [result])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.axhline(0, color=style.GREY, linewidth=0.7, zorder=0)
    style.legend(picture, axes, 4)
    return picture


def _look(n: int) -> dict[str, Any]:
    return {"color": style.COLOURS[n], "marker": style.MARKERS[n], "markersize": 5}


def _judged(name: str, result: VoteResult) -> bool:
    return not result.obstacle and name not in result.too_few


def _bar(axes: Any, y: float, row: Row, result: VoteResult, look: dict[str, Any]) -> None:
    axes.hlines(y, row["ci_low"], row["ci_high"], color=look["color"], linewidth=1.5)
    face = look["color"] if _judged(row["group_name"], result) else "white"
    axes.plot(row["gain"], y, markerfacecolor=face, **look)


def _line(
    axes: Any, x: Sequence[float], rows: Sequence[Row], judged: Sequence[bool], n: int, of: int
) -> None:
    """Draw group `n` `of` some. Many bands would hide each other, so many groups get bars."""
    gain, low, high = np.array([[r["gain"], r["ci_low"], r["ci_high"]] for r in rows], float).T
    look = _look(n) | ({"marker": ""} if len(rows) > 40 else {})
    axes.plot(
        x, gain, linestyle=style.DASHES[n % 4], label=style.words(rows[0]["group_name"], 30), **look
    )
    hollow = ~np.array(judged)
    axes.plot(np.array(x)[hollow], gain[hollow], linestyle="", markerfacecolor="white", **_look(n))
    if of > _MOST_BANDS:
        axes.vlines(x, low, high, color=look["color"], alpha=0.5, linewidth=1)
    else:
        axes.fill_between(x, low, high, color=look["color"], alpha=0.15, linewidth=0)


def _caption(axes: Any, results: Sequence[VoteResult]) -> None:
    """Below the axes, say what a gain is and what limits it, since a picture travels alone."""
    first = results[0]
    notes = [f"A gain is {first.meaning}"]
    notes += [_HOLLOW] * any(result.failed for result in results)
    notes += [CLUSTERS] * bool(first.run["clustered"] and first.gaps)
    text = "\n".join(style.words(f"{note}.", 75) for note in notes)
    place = {"xycoords": axes.xaxis.label, "textcoords": "offset points", "xytext": (0, -4)}
    axes.annotate(text, (0.5, 0), ha="center", va="top", size=7.5, color="#555555", **place)
