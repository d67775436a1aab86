"""Recorded runs by setting: their series over the steps, and their single results."""

from collections.abc import Sequence
from itertools import chain
from math import ceil
from typing import Any

import numpy as np

from tracker.analysis import style
from tracker.core.summary import thinned
from tracker.core.text import count
from tracker.engine.numerics import Floats
from tracker.kinds.external.compare.over_seeds import RESULT, SERIES, Average, Band, band
from tracker.kinds.external.compare.recorded import Recorded
from tracker.kinds.external.compare.results import ResultsAnswer
from tracker.store.bulk import batches

_MOST_SERIES, _MOST_CHOSEN_SERIES, _MOST_RESULTS, _MOST_ROWS = 6, 24, 3, 24
_MOST_SMALL_LINES, _MOST_SMALL_ROWS = 4, 7
_OTHER = "another setting, the highest or lowest there"

Measures = Sequence[Sequence[Average]]  # for each panel, the average of each setting


def draw(answer: ResultsAnswer) -> style.Pictures:
    """Draw the series and the results that vary, or those that the user chose."""
    recorded = answer.recorded
    results = [own for own in recorded.telling(RESULT) if any(each.values for each in own)]
    series = recorded.telling(SERIES)[: _MOST_CHOSEN_SERIES if recorded.patterns else _MOST_SERIES]
    # One column of a paper has room for one panel, so each series then gets a picture.
    for n, panels in enumerate(batches(series, 1 if style.is_small() else _MOST_CHOSEN_SERIES), 1):
        yield f"series-{n}" if n > 1 else "series", _series(recorded, panels, results)
    if results and (len(recorded.settings) > 1 or any(len(own[0].values) > 1 for own in results)):
        yield "results", _results(recorded, results)


def _extremes(averages: Sequence[Average]) -> list[str]:
    """The settings with the highest and the lowest mean, one of which is the best."""
    ordered = sorted((each for each in averages if each.values), key=lambda each: each.mean)
    return [each.setting.label for each in ordered[-1:] + ordered[:1]]


def _chosen(panels: Measures, most: int, also: Measures = ()) -> list[str]:
    """Choose settings: the extremes of each measure, and then a spread of the others."""
    every = list(dict.fromkeys(each.setting.label for own in panels for each in own))
    first = (label for own in (panels[0], *also, *panels[1:]) for label in _extremes(own))
    ranked = sorted((each for each in panels[0] if each.values), key=lambda each: each.mean)
    spread = [each.setting.label for each in style.spread(ranked, most)]
    known = set(every)
    wanted = [label for label in dict.fromkeys(chain(first, spread, every)) if label in known]
    return [label for label in every if label in wanted[:most]]


def _series(recorded: Recorded, panels: Measures, results: Measures) -> Any:
    most = _MOST_SMALL_LINES if style.is_small() else len(style.COLOURS)
    labels = _chosen(panels, most, results[:1])
    columns = style.across(4) // 2 if panels[1:] else 1
    rows = ceil(len(panels) / columns)
    picture = style.figure(2.0 * rows + 0.8 + 0.2 * ceil(len(labels) / 2))
    handles: dict[int, Any] = {}
    drawn: list[Average] = []
    for place, averages in enumerate(panels, 1):
        axes = picture.add_subplot(rows, columns, place, xlabel="step")
        name_it = axes.set_title if panels[1:] else axes.set_ylabel  # a title has more room
        name_it(style.words(averages[0].name, 40), fontsize="medium")
        axes.locator_params("x", integer=True, nbins=5)
        extremes = _extremes(averages)
        for each in (each for each in averages if each.setting.label in (*labels, *extremes)):
            label = each.setting.label
            n = labels.index(label) if label in labels else len(labels)
            line = _curve(axes, band(recorded.db, each), _look(n))
            line.set_label(style.words(_named(each), 45) if label in labels else _OTHER)
            handles.setdefault(n, line)
            drawn.append(each)
    keys = {
        "Thin lines are single seeds.": any(each.step != each.longest for each in drawn),
        "Dotted seeds diverged at the cross.": any(each.diverged for each in drawn),
    }
    _entitle(picture, "Logged series", drawn, [text for text, used in keys.items() if used])
    style.legend(picture, [handles[n] for n in sorted(handles)], 2)
    return _with_omissions(picture, recorded, panels, drawn)


def _look(n: int) -> dict[str, Any]:
    if n >= len(style.COLOURS):
        return {"color": "#bbbbbb", "linestyle": "--", "marker": ""}
    return {"color": style.COLOURS[n], "linestyle": "-", "marker": style.MARKERS[n]}


def _curve(axes: Any, found: Band, look: dict[str, Any]) -> Any:
    """Draw one setting's series, and return a line for the legend."""
    colour = look["color"]
    for steps, values in found.beyond:
        kept, alone = _thin(values), "" if len(steps) > 1 else look["marker"]
        axes.plot(
            steps[kept], values[kept], color=colour, linewidth=0.6, marker=alone, markersize=3
        )
    if found.mean:
        steps, mean = found.steps[kept := _thin(found.mean.mean)], found.mean.mean[kept]
        low, high = found.mean.low[kept], found.mean.high[kept]
        if len(steps) > 1:
            axes.fill_between(steps, low, high, color=colour, alpha=0.18, linewidth=0)
        else:
            axes.vlines(steps, low, high, color=colour)
        axes.plot(steps, mean, **look, linewidth=1.3, markersize=4, markevery=ceil(len(steps) / 8))
    for steps, values in found.diverged:
        kept = _thin(values)
        axes.plot(steps[kept], values[kept], ":x", color=colour, linewidth=0.8, markevery=[-1])
    return axes.plot([], [], **look, markersize=4)[0]


def _thin(values: Floats) -> list[int]:
    return [place for place, _ in thinned(list(enumerate(values.tolist())))]


def _results(recorded: Recorded, results: Measures) -> Any:
    panels = results[: 1 if style.is_small() else style.across(_MOST_RESULTS)]
    most = _MOST_SMALL_ROWS if style.is_small() else _MOST_ROWS
    means = {each.setting.label: each.mean for each in panels[0] if each.values}
    labels = sorted(_chosen(panels, most), key=lambda label: -means.get(label, -np.inf))
    picture = style.figure(1.5 + 0.3 * len(labels))
    every_axes = picture.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    drawn: dict[str, Average] = {}
    for axes, averages in zip(every_axes, panels, strict=True):
        axes.set_xlabel(style.words(averages[0].name, 20 if panels[1:] else 50))
        axes.locator_params("x", nbins=4)
        for each in (each for each in averages if each.setting.label in labels):
            y, values = labels.index(each.setting.label), list(each.values.values())
            axes.plot(values, [y] * len(values), "|", color=style.GREY, markersize=6)
            axes.plot([each.low, each.high], [y, y], color=style.BLUE, linewidth=1.2)
            axes.plot(each.mean, y, "o", color=style.BLUE, markersize=4)
            drawn.setdefault(each.setting.label, each)
    names = [style.words(_named(drawn[label]), 36) for label in labels]
    every_axes[0].set_yticks(range(len(labels)), names)
    every_axes[0].set_ylim(len(labels) - 0.5, -0.5)
    shown = list(drawn.values())
    _entitle(picture, "Results", shown, ["Ticks are single seeds."] * _has_intervals(shown))
    return _with_omissions(picture, recorded, panels, shown)


def _has_intervals(drawn: Sequence[Average]) -> bool:
    return any(len(each.values) > 1 for each in drawn)


def _entitle(picture: Any, what: str, drawn: Sequence[Average], keys: Sequence[str]) -> None:
    title = f"{what}: means over seeds, with 95% intervals" if _has_intervals(drawn) else what
    picture.suptitle(f"{title}\n{' '.join(keys)}".strip())


def _with_omissions(
    picture: Any, recorded: Recorded, panels: Measures, drawn: Sequence[Average]
) -> Any:
    kind = drawn[0].kind
    every = [own for (of, _), own in recorded.measures().items() if of == kind]
    # A setting that lacks the measures that are drawn is not left out of their panels.
    n_settings = len({each.setting.label for own in panels for each in own})
    settings = n_settings - len({each.setting.label for each in drawn})
    measures = len(every) - len(panels)
    n_failed = len({row["run_id"] for row in recorded.failed})
    return style.left_out(
        picture,
        f"{settings:,} of {n_settings:,} settings (not the highest or lowest)" * bool(settings),
        f"{measures:,} of {len(every):,} {'results' if kind == RESULT else kind}" * bool(measures),
        f"{count(n_failed, 'run')} that ended in an error" * bool(n_failed),
    )


def _named(average: Average) -> str:
    """A setting's label, with its number of seeds and what went wrong in them."""
    setting, n = average.setting, len(average.values)
    lost = {"diverged": len(average.diverged), "failed": len(setting.failed)}
    unsound = sum(run.audit_ok is False for run in setting.runs.values())
    if setting.seeded:
        parts = [count(n, "seed"), *[f"{unsound:,} failed a check"] * bool(unsound)]
        parts += [f"{k:,} more {what}" for what, k in lost.items() if k]
    else:
        parts = ["failed a check"] * unsound + ["diverged"] * lost["diverged"]
    return f"{setting.label[:90]} ({', '.join(parts)})" if parts else setting.label
