"""The picture of some runs' stored bands, with what each went on to measure."""

from collections.abc import Sequence
from typing import Any

from tracker.analysis import style
from tracker.analysis.arrays import columns
from tracker.core.rows import Row
from tracker.kinds.retraining.compare.forecast import Forecasts

_MOST_PANELS, _MOST_GROUPS = 3, 4
_LABELS = {"mass": "mass", "gain": "gain, in SD"}


def draw(answer: Forecasts) -> style.Pictures:
    """Draw a column for each of a few runs, from the largest miss to the smallest."""
    if not (every := answer.runs_with_bands()):
        return
    small = style.is_small()
    shown = every[:1] if small else style.spread(every, style.across(_MOST_PANELS))
    labels = {"mass": _LABELS["mass"]} if small else _LABELS
    bands, measured = answer.bands_of([run["run_id"] for run in shown])
    names = list(dict.fromkeys(row["group_name"] for row in bands))
    picture = style.figure(1.2 + 1.7 * len(labels))
    grid = picture.subplots(len(labels), len(shown), sharex="col", sharey="row", squeeze=False)
    for panels, run in zip(grid.T, shown, strict=True):
        for n, name in enumerate(names[:_MOST_GROUPS]):
            own, seen = (
                [row for row in rows if (row["run_id"], row["group_name"]) == (run["run_id"], name)]
                for rows in (bands, measured)
            )
            for axes, measure in zip(panels, labels, strict=True) if own else ():
                _group(axes, measure, n, own, seen)
        audit = " (audit not passed)" * (run["audit"] != "passed")
        title, gap = style.words(run["label"], 84 // len(shown)), ", " if small else "\n"
        panels[0].set_title(f"{title}{gap}seed {run['seed']}{audit}", size=8)
        panels[0].set_ylim(-0.03, 1.03)
        panels[-1].axhline(0, color=style.GREY, linewidth=0.6, zorder=0)
        panels[-1].set_xlabel("round")
        panels[-1].xaxis.get_major_locator().set_params(integer=True)
    for axes, label in zip(grid[:, 0], labels.values(), strict=True):
        axes.set_ylabel(label)
    _explain(grid[0, 0], names[:_MOST_GROUPS], any(row["made_at"] for row in bands))
    title = "Forecasts and their 90% bands"
    if "measured" in shown[0] and every[1:]:
        title += ", from the largest miss to the smallest" if shown[1:] else ": the worst miss"
    picture.suptitle(title)
    runs = style.counted(len(every) - len(shown), "other run")
    style.left_out(picture, runs, style.counted(len(names) - _MOST_GROUPS, "other group"))
    style.legend(picture, grid[0, 0], 5)
    yield "bands", picture


def _group(axes: Any, measure: str, n: int, bands: Sequence[Row], seen: Sequence[Row]) -> None:
    """Draw the latest band from the measurement that it was made at, and outline the first."""
    colour, (t, value) = style.COLOURS[n], columns(seen, "t", measure)
    ends = [f"{measure}_{name}" for name in ("low", "median", "high")]
    for own in {0, made_at := max(row["made_at"] for row in bands)}:
        origin = {"t": own} | dict.fromkeys(ends, value[own])
        ahead, low, median, high = columns(
            [origin, *(row for row in bands if row["made_at"] == own)], "t", *ends
        )
        if own == made_at:
            axes.fill_between(ahead, low, high, color=colour, alpha=0.18, linewidth=0)
            end = {"marker": style.MARKERS[n], "markevery": [-1], "fillstyle": "none"}
            axes.plot(ahead, median, "--", color=colour, linewidth=1, markersize=4, **end)
        else:
            axes.plot(ahead, low, ":", ahead, high, ":", color=colour, linewidth=0.7)
    marks = {"marker": style.MARKERS[n], "markevery": 1 + t.size // 25}
    axes.plot(t, value, color=colour, linewidth=1.4, markersize=3.5, **marks)


def _explain(axes: Any, names: Sequence[str], has_pilot: bool) -> None:
    """Add the legend's entries."""
    for n, name in enumerate(names):
        own = {"color": style.COLOURS[n], "marker": style.MARKERS[n], "markersize": 3.5}
        axes.plot([], [], label=style.words(name, 24), **own)
    axes.plot([], [], "--", color=style.BLACK, linewidth=1, label="median")
    label = "after the pilot" if has_pilot else "band"
    axes.fill_between([], [], color=style.GREY, alpha=0.3, linewidth=0, label=label)
    if has_pilot:
        axes.plot([], [], ":", color=style.BLACK, linewidth=0.7, label="before training")
