"""Draws a poll's rankings, shifts and drifts, and the map of its populations."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tracker.analysis import style
from tracker.analysis.arrays import columns
from tracker.core.rows import Row
from tracker.core.text import count
from tracker.kinds.instrument.compare.opinions import OpinionsAnswer
from tracker.kinds.instrument.compare.poll_rankings import Ranked
from tracker.kinds.instrument.compare.poll_shifts import Moved
from tracker.kinds.instrument.pictures.populations import population_map

_MOST_BLOCKS, _MOST_PICTURES, _MOST_MODELS, _MOST_LINES = 4, 3, 24, 6


def draw(answer: OpinionsAnswer) -> style.Pictures:
    """Draw the pictures of `tracker compare opinions`."""
    blocks = list(answer.rankings.items())[:_MOST_BLOCKS]
    for n, (heading, block) in enumerate(blocks, 1):
        name = re.sub(r"\W+", "-", block[0].run["instrument"]) + f"-{n}" * (len(blocks) > 1)
        series, pairs = (
            [each for each in own if each.head["heading"] == heading]
            for own in (answer.shifts.series, answer.shifts.pairs)
        )
        for k, each in enumerate(series[:_MOST_PICTURES], 1):
            yield f"{name}-drift" + f"-{k}" * (k > 1), _drift(answer, each)
        between = {run["run_id"] for each in series for _, run in each.runs[1:-1]}
        ranked = [e for e in block if e.firsts and e.run["run_id"] not in between]
        for k, own in enumerate(ranked[:_MOST_PICTURES], 1):
            yield f"{name}-ranking" + f"-{k}" * (k > 1), _ranking(own)
        if scored := [each.model for each in block if each.model["n_items"]]:
            yield f"{name}-models", _models(scored)
        if found := population_map(answer, block, series):
            yield f"{name}-map", found
        yield from shifts(name, [each for each in pairs if each.head["run_id"] not in between])


def shifts(name: str, pairs: Sequence[Moved]) -> style.Pictures:
    """A picture for each of the first pairs of runs that passed their audits."""
    tested = [each for each in pairs if any(row["p"] is not None for row in each.rows[1:])]
    for k, each in enumerate(tested[:_MOST_PICTURES], 1):
        head = each.head
        rows, hidden = _ends([row for row in each.rows[1:] if row["ci_low"] is not None])
        picture = style.figure(1.7 + 0.19 * len(rows))
        axes = style.axes_of(picture)
        _intervals(axes, rows, bool(hidden), ("towards", "away"), "a move")
        _name_rows(axes, rows)
        axes.set_xlabel(f"relative change in {head['measure']}, with 95% interval")
        picture.suptitle(_title(head, f"{head['treatment']} against {head['baseline']}"))
        style.legend(picture, axes, 2)
        yield f"{name}-shift" + f"-{k}" * (k > 1), style.left_out(picture, hidden)


def _title(row: Row, words: str) -> str:
    """A small picture has no room for the way of asking."""
    heading = f"{style.words(row['heading'], 80)}\n" * (not style.is_small())
    return heading + style.words(words, 80)


def _room() -> tuple[int, int]:
    """How many of a long ranking's highest and lowest rows are drawn."""
    return (4, 1) if style.is_small() else (14, 6)


def _ends(rows: list[Row]) -> tuple[list[Row], str]:
    """The rows with the highest and the lowest relative values, and words for the rest."""
    rows = sorted(rows, key=lambda row: -row["relative"])
    highest, lowest = _room()
    if (between := len(rows) - highest - lowest) <= 0:
        return rows, ""
    return rows[:highest] + rows[-lowest:], f"{count(between, 'population')} at the dotted line"


def _intervals(
    axes: Any, rows: list[Row], is_cut: bool, verdicts: Sequence[str], meaning: str
) -> None:
    """Relative values with their intervals. Those with one of these verdicts are filled."""
    value, low, high = columns(rows, "relative", "ci_low", "ci_high")
    place, clear = np.arange(len(rows)), np.array([row["verdict"] in verdicts for row in rows])
    axes.hlines(place, low, high, style.BLUE, linewidth=1.2)
    for own, face, label in (clear, style.BLUE, meaning), (~clear, "white", "no verdict"):
        if own.any():
            look = {"color": style.BLUE, "markerfacecolor": face, "markersize": 4.5}
            axes.plot(value[own], place[own], "o", label=label, **look)
    axes.axvline(0, color=style.GREY, linewidth=0.7, zorder=0)
    if is_cut:
        axes.axhline(_room()[0] - 0.5, color=style.GREY, linestyle=":", linewidth=0.7)


def _name_rows(axes: Any, rows: list[Row]) -> None:
    names = [f"{style.words(row['population'], 34)} ({row['n_items']:,})" for row in rows]
    axes.set_yticks(range(len(rows)), names, size=8)
    axes.set(ylim=(len(rows) - 0.5, -0.5), ylabel="population (questions)" * (not style.is_small()))


def _beside_baselines(axes: Any, rows: Sequence[Row]) -> None:
    looks = {
        "uniform": ("a uniform guess", "x", style.RED),
        "others": ("the other populations", "|", style.BLACK),
        "similarity": ("the model", "s", style.GREEN),
    }
    for name, (label, marker, colour) in looks.items():
        (values,) = columns(rows, name)
        axes.plot(values, range(len(rows)), marker, color=colour, markersize=5, label=label)
    axes.set_xlabel(rows[0]["measure"])


def _ranking(ranked: Ranked) -> Figure:
    """The relative scores of the largest linked group, beside the plain ones."""
    own = [row for row in ranked.rows if row["rank"] and row["linked_group"] == 1]
    rows, hidden = _ends(own)
    picture = style.figure(2.0 + 0.19 * len(rows))
    if style.is_small():
        left = picture.subplots()
        left.set_xlabel(f"relative {rows[0]['measure']}")
    else:
        left, right = picture.subplots(1, 2, sharey=True, width_ratios=[3, 2])
        left.set_xlabel("relative to the others,\nwith 95% interval")
        _beside_baselines(right, rows)
        right.set_xlabel(rows[0]["measure"].replace(" (", "\n("))
    _intervals(left, rows, bool(hidden), ("closest", "closer", "further"), "differs")
    (shuffled,) = columns(rows, "shuffled")
    left.plot(shuffled, range(len(rows)), "+", color=style.GREY, label="shuffled answers")
    _name_rows(left, rows)
    model = ranked.model
    verdict = (
        f"closest to {model['closest']}" if model["closest"] else "no clear closest population"
    )
    picture.suptitle(_title(model, f"{model['model']}: {verdict}"))
    style.legend(
        picture, [x for axes in picture.axes for x in axes.get_legend_handles_labels()[0]], 3
    )
    unranked = len(ranked.rows) - len(own)
    return style.left_out(
        picture, hidden, f"{unranked} with too few shared questions" * (unranked > 0)
    )


def _models(every: list[Row]) -> Figure:
    """Each run's mean over all populations, whatever its audit, beside both baselines."""
    rows = style.spread(every, _MOST_MODELS)
    names = [f"{style.words(row['model'], 36)}\n{row['audit'] or ''}".strip() for row in rows]
    lines = max(name.count("\n") + 1 for name in names)
    picture = style.figure(1.5 + (0.12 + 0.13 * lines) * len(rows))
    axes = style.axes_of(picture)
    uniform, low, high = columns(rows, "uniform", "ci_low", "ci_high")
    axes.hlines(range(len(rows)), uniform + low, uniform + high, style.GREEN, linewidth=1.2)
    _beside_baselines(axes, rows)
    axes.set_yticks(range(len(rows)), names, size=8)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    picture.suptitle(_title(rows[0], "over all populations, with the 95% interval against uniform"))
    style.legend(picture, axes, 3)
    hidden = len(every) - len(rows)
    return style.left_out(picture, style.counted(hidden, "more run"))


def _drift(answer: OpinionsAnswer, series: Moved) -> Figure:
    """Each population's relative score by step. Those with the clearest drifts are named."""
    head, steps = series.head, [step for step, _ in series.runs]
    scores: dict[str, list[float]] = {}
    for n, (_, run) in enumerate(series.runs):
        for row in answer.ranking_of(run).rows:
            if row["rank"]:
                scores.setdefault(row["population"], [np.nan] * len(steps))[n] = row["relative"]
    named = [row for row in series.rows[1:] if row["population"] in scores][
        : 3 if style.is_small() else _MOST_LINES
    ]
    picture = style.figure(3.8)
    axes = style.axes_of(picture)
    for own in scores.values():
        axes.plot(steps, own, color=style.GREY, alpha=0.3, linewidth=0.6, zorder=0)
    for n, row in enumerate(named):
        moved = row["verdict"] in ("towards", "away")
        axes.plot(
            steps,
            scores[row["population"]],
            "-" if moved else ":",
            color=style.COLOURS[n],
            marker=style.MARKERS[n],
            markersize=4,
            label=style.words(row["population"], 30) + f" ({row['verdict']})" * moved,
        )
    axes.set(xlabel=head["baseline"].split()[0], ylabel=f"relative {head['measure']}")
    axes.xaxis.get_major_locator().set_params(integer=True)
    picture.suptitle(_title(head, f"{head['treatment']}; solid lines drift beyond noise"))
    style.legend(picture, axes, 3)
    return picture
