"""Each group's gain under each setting, and the worst-off group's against the KL from the start."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tracker.analysis import style
from tracker.core.text import count
from tracker.engine.remedies import Interval, at_divergence
from tracker.kinds.landscape.compare.remedies import Remedies
from tracker.kinds.landscape.compare.remedy_findings import unit
from tracker.kinds.landscape.compare.settings import ComparedSettings, Setting

_MOST_FAMILIES, _MOST_ROWS, _MOST_GROUPS = 2, 20, 4

Series = dict[str, list[Setting]]  # by label


def draw(answer: Remedies) -> style.Pictures:
    """Draw the first families that have settings to compare."""
    shown = list(islice((each for each in answer.compared() if each.settings[1:]), _MOST_FAMILIES))
    rest = sum(len(each.family.runs) for each in answer.compared() if each not in shown)
    for n, each in enumerate(shown):
        omissions = [f"{count(k, 'run')} {why}" for why, k in each.left_out.items() if k]
        if short := len(each.family.runs) - len(each.settings):
            omissions.append(f"{count(short, 'setting')} without gains there")
        omissions.append(f"{count(rest, 'setting')} on other data" * bool(rest))
        suffix = f"-{n + 1}" if n else ""
        yield f"remedies{suffix}", _by_setting(each, omissions)
        if len(each.divergences) == len(each.settings):
            yield f"kl{suffix}", style.left_out(_against_kl(each), *omissions)


def _by_setting(compared: ComparedSettings, omissions: Sequence[str]) -> Figure:
    """A row for each setting: the groups' gains, and beside them the change in the lowest."""
    rows, baseline = _rows(compared), compared.settings[0]
    places = range(len(compared.names))
    groups = sorted(sorted(places, key=lambda n: baseline.gains[n].value)[:_MOST_GROUPS])
    labels = [_label(compared, each) for each in rows]
    lines = max(max(label.count("\n") + 1 for label in labels), 0.75 * len(groups))
    picture = style.figure(1.5 + 0.2 * lines * len(rows))
    gains, changes = picture.subplots(1, 2, sharey=True, width_ratios=[3, 2])
    for n, place in enumerate(groups):
        y = np.arange(len(rows)) + 0.6 * ((n + 0.5) / len(groups) - 0.5)
        look = _look(n) | {"label": style.words(compared.names[place], 30)}
        _bars(gains, y, [each.gains[place] for each in rows], look)
    differences = [compared.differences[each.run.id].worst_off for each in rows[1:]]
    _bars(changes, np.arange(1, len(rows)), differences, _look(style.COLOURS.index(style.BLACK)))
    for axes in gains, changes:
        axes.axvline(0, color=style.GREY, linewidth=0.7, zorder=0)
        for row in range(0, len(rows), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="#F3F3F3", linewidth=0, zorder=-1)
    gains.set_yticks(range(len(rows)), labels)
    gains.set(ylim=(len(rows) - 0.5, -0.5), xlabel=f"gain, in {unit(compared)}")
    changes.set(xlabel="change for\nthe worst-off")
    changes.tick_params(axis="y", length=0)
    picture.suptitle(_title(compared, "Who gains, and what helps the worst-off group,"))
    style.legend(picture, gains, 4)
    n_settings, n_groups = len(compared.settings) - len(rows), len(places) - len(groups)
    return style.left_out(
        picture,
        *omissions,
        f"the {count(n_settings, 'setting')} that help least" * bool(n_settings),
        f"the {count(n_groups, 'group')} that gain most" * bool(n_groups),
    )


def _title(compared: ComparedSettings, subject: str) -> str:
    at = f"{compared.source.step_name} {compared.step:,}"
    at += " (95% intervals)" * (compared.head["evidence"] != "exact")
    source = "" if style.is_small() else style.words(compared.family.title, 80)
    return f"{subject} at {at}\n{source}".strip()


def _series(compared: ComparedSettings) -> Series:
    """A series for each setting if they are few, or else for each rule or other values."""
    keys = compared.family.varying
    if len(compared.settings) > len(style.COLOURS) or "rule" in keys:
        keys = ["rule"] if "rule" in keys else keys[1:]
    found: Series = {}
    for each in compared.settings:
        found.setdefault(each.run.label(keys), []).append(each)
    return found if len(found) <= len(style.COLOURS) else {"": compared.settings}


def _rows(compared: ComparedSettings) -> list[Setting]:
    """The baseline, and the settings with the largest differences in their own order."""
    ranked = sorted(
        compared.differences, key=lambda run: -compared.differences[run].worst_off.value
    )
    shown = set(ranked[: _MOST_ROWS - 1])
    return compared.settings[:1] + [each for each in compared.settings if each.run.id in shown]


def _label(compared: ComparedSettings, setting: Setting) -> str:
    return style.words(
        compared.label(setting) + " (baseline)" * (setting is compared.settings[0]), 44
    )


def _look(n: int) -> dict[str, Any]:
    return {
        "color": style.COLOURS[n],
        "marker": style.MARKERS[n],
        "markersize": 3.5 if style.is_small() else 5,
    }


def _ends(intervals: Sequence[Interval]) -> Any:
    """Values, lower ends and upper ends. An interval is not drawn on a side where it is open."""
    value, low, high = np.array(intervals).T
    return value, *(np.where(np.isinf(end), value, end) for end in (low, high))


def _against_kl(compared: ComparedSettings) -> Figure:
    """Shows whether a setting helps only by moving the model less."""
    picture = style.figure(3.8)
    axes = style.axes_of(picture)
    if path := compared.path(compared.settings[0]):
        along = np.linspace(0, 1, 60) ** 2 * max(kl for kl, _ in path)
        least = [at_divergence(path, kl).estimate.value.min() for kl in along]
        axes.plot(along, least, ":", color=style.GREY, label="the baseline, stopped earlier")
    for n, (label, own) in enumerate(_series(compared).items()):
        own = sorted(own, key=lambda each: compared.divergences[each.run.id])
        kl = [compared.divergences[each.run.id] for each in own]
        value, low, high = _ends([each.worst_off for each in own])
        axes.vlines(kl, low, high, color=style.COLOURS[n], alpha=0.5, linewidth=1)
        joined = "kl" in compared.family.varying and len({s.run.keys["kl"] for s in own}) == len(
            own
        )
        line = "-" if joined else ""
        axes.plot(kl, value, linestyle=line, linewidth=1, label=style.words(label, 24), **_look(n))
    axes.axhline(0, color=style.GREY, linewidth=0.7, zorder=0)
    gain = f"the worst-off group's gain, in {unit(compared)}"
    axes.set(xlabel="KL divergence from the start", ylabel=style.words(gain, 30))
    picture.suptitle(_title(compared, "The lowest gain against how far the model has moved,"))
    style.legend(picture, axes, 4)
    return picture


def _bars(axes: Any, y: Any, intervals: Sequence[Interval], look: dict[str, Any]) -> None:
    value, low, high = _ends(intervals)
    axes.hlines(y, low, high, color=look["color"], linewidth=1.2)
    axes.plot(value, y, linestyle="", **look)
