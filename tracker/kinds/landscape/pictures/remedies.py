"""The worst-off group's gain against the KL from the start, and its differences from a baseline."""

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

_MOST_FAMILIES, _MOST_ROWS = 2, 20

Series = dict[str, list[Setting]]  # by label


def draw(answer: Remedies) -> style.Pictures:
    """Draw the first families that have settings to compare."""
    shown = list(islice((each for each in answer.compared() if each.settings[1:]), _MOST_FAMILIES))
    rest = sum(len(each.family.runs) for each in answer.compared() if each not in shown)
    others = f"{count(rest, 'setting')} on other data" * bool(rest)
    for n, each in enumerate(shown):
        omissions = [f"{count(k, 'run')} {why}" for why, k in each.left_out.items() if k]
        if short := len(each.family.runs) - len(each.settings):
            omissions.append(f"{count(short, 'setting')} without gains there")
        name = f"remedies-{n + 1}" if n else "remedies"
        yield name, style.left_out(picture_of(each), *omissions, others)


def picture_of(compared: ComparedSettings) -> Figure:
    """Above, the gains against KL if that is known. Below, a row for each setting."""
    series, rows = _series(compared), _rows(compared)
    has_kl = len(compared.divergences) == len(compared.settings)
    height = 0.8 + 0.2 * sum(_label(compared, each).count("\n") + 1 for each in rows)
    heights = [3.0 if has_kl else height, height]
    picture = style.figure(sum(heights) + 0.5)
    upper, lower = picture.subfigures(2, 1, squeeze=False, height_ratios=heights)[:, 0]
    above, below = upper.subplots(), lower.subplots()
    gain = f"the worst-off group's gain, in {unit(compared)}"
    if has_kl:
        _against_kl(above, compared, series)
        above.set(xlabel="KL divergence from the start", ylabel=style.words(gain, 30))
        upper.legend(loc="outside lower center", ncols=style.across(min(len(series) + 1, 4)))
    else:
        _by_setting(above, compared, series, rows, [each.worst_off for each in rows])
        above.set_xlabel(gain)
    found = (compared.differences.get(each.run.id) for each in rows)
    differences = [own.worst_off if own else Interval(0, 0, 0) for own in found]
    _by_setting(below, compared, series, rows, differences)
    paired = " (paired, simultaneous)" * (compared.head["evidence"] != "exact")
    cut = f", the {len(rows) - 1} largest of {len(compared.settings) - 1:,}" * (
        len(rows) < len(compared.settings)
    )
    below.set_xlabel(style.words(f"its difference from the baseline{paired}{cut}", 60))
    at = f"{compared.source.step_name} {compared.step:,}"
    at += " (95% intervals)" * bool(paired)
    picture.suptitle(
        f"What helps the worst-off group at {at}\n{style.words(compared.family.title, 80)}"
    )
    return picture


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
    return {"color": style.COLOURS[n], "marker": style.MARKERS[n], "markersize": 5}


def _ends(intervals: Sequence[Interval]) -> Any:
    """Values, lower ends and upper ends. An interval is not drawn on a side where it is open."""
    value, low, high = np.array(intervals).T
    return value, *(np.where(np.isinf(end), value, end) for end in (low, high))


def _against_kl(axes: Any, compared: ComparedSettings, series: Series) -> None:
    if path := compared.path(compared.settings[0]):
        along = np.linspace(0, 1, 60) ** 2 * max(kl for kl, _ in path)
        least = [at_divergence(path, kl).estimate.value.min() for kl in along]
        axes.plot(along, least, ":", color=style.GREY, label="the baseline, stopped earlier")
    for n, (label, own) in enumerate(series.items()):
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


def _by_setting(
    axes: Any,
    compared: ComparedSettings,
    series: Series,
    rows: Sequence[Setting],
    intervals: Sequence[Interval],
) -> None:
    places = {each.run.id: n for n, own in enumerate(series.values()) for each in own}
    for y, (each, value, low, high) in enumerate(zip(rows, *_ends(intervals), strict=True)):
        look = _look(places[each.run.id])
        axes.hlines(y, low, high, color=look["color"], linewidth=1.2)
        axes.plot(value, y, **look)
    axes.axvline(0, color=style.GREY, linewidth=0.7, zorder=0)
    axes.set_yticks(range(len(rows)), [_label(compared, each) for each in rows], size=8)
    axes.set_ylim(len(rows) - 0.4, -0.6)
