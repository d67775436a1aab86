"""The map of a poll's populations, on which a model is a point and a training is a path."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tracker.analysis import style
from tracker.core.text import count
from tracker.engine.numerics import Floats
from tracker.engine.polls.layout import layout
from tracker.kinds.instrument.compare.opinions import OpinionsAnswer
from tracker.kinds.instrument.compare.poll_rankings import Ranked
from tracker.kinds.instrument.compare.poll_runs import score
from tracker.kinds.instrument.compare.poll_shifts import Moved
from tracker.kinds.instrument.pictures.countries import name_points

_MOST_MODELS = 7


def population_map(
    answer: OpinionsAnswer, block: Sequence[Ranked], series: Sequence[Moved]
) -> Figure | None:
    """Draw the runs among the populations, if there are three or more to make a map."""
    data, first = answer.data, block[0].model
    poll = data.polls[block[0].run["instrument_id"]]
    if (found := layout(poll)) is None:
        return None
    in_series = {run["run_id"] for each in series for _, run in each.runs}
    paths = [(each.head["treatment"], each.runs) for each in series] + [
        (each.model["model"], [(0.0, each.run)])
        for each in block
        if each.model["audit"] != "AUDIT FAILED" and each.run["run_id"] not in in_series
    ]
    shown = style.spread(paths, _MOST_MODELS)
    small = style.is_small()
    picture = style.figure(2.2 if small else 5.6 + 0.17 * len(shown))
    axes = style.axes_of(picture)
    asked = np.bincount(poll.population)[found.populations]
    label = "_" * small + "a population, larger with more questions"
    axes.scatter(
        *found.places.T,
        (4 + 26 * asked / asked.max()) / (1 + 2 * small),
        style.GREY,
        lw=0,
        label=label,
    )
    answered = np.isfinite([data.answers[each.run["run_id"]] for each in block]).any(axis=0)
    uniform = found.place(np.where(answered, poll.uniform, np.nan))
    axes.plot(*uniform, "x", color=style.BLACK, markersize=8, label="a uniform guess")
    for n, (name, points) in enumerate(shown):
        model = answer.ranking_of(points[-1][1]).model
        note = f"{score(model['similarity'])}; uniform {score(model['uniform'])}"
        note += "; the audit cannot tell" * bool(model["audit"])
        places = {step: found.place(data.answers[run["run_id"]]) for step, run in points}
        _path(axes, n, places, f"{style.words(name, 50)} ({note})", not model["audit"])
    axes.set(xlabel="first principal component", ylabel="second component")
    axes.set(xticks=[], yticks=[])
    axes.margins(0.1)
    lines = [
        style.words(first["heading"], 80),
        "a model's place shows which way it leans, and not whether it is close",
    ]
    picture.suptitle(
        "\n".join(
            [*(["Which way a model leans"] if small else lines), f"in brackets: {first['measure']}"]
        )
    )
    failed = sum(each.model["audit"] == "AUDIT FAILED" for each in block)
    hidden, unmapped = len(paths) - len(shown), len(poll.populations) - found.populations.size
    style.left_out(
        picture,
        f"{count(failed, 'run')} whose audit failed" * (failed > 0),
        style.counted(hidden, "more run"),
        f"{count(unmapped, 'population')} with too few shared questions" * (unmapped > 0),
    )
    style.legend(picture, axes, 1)
    most_asked_first = np.argsort(-asked, kind="stable")[: 8 if small else None]
    names = {poll.populations[found.populations[n]]: found.places[n] for n in most_asked_first}
    name_points(picture, axes, names)
    return picture


def _path(axes: Any, n: int, places: dict[float, Floats], label: str, sound: bool) -> None:
    """One place, or several by step with the first and the last step written beside them."""
    steps, colour = list(places), style.COLOURS[n]
    axes.plot(
        *np.array(list(places.values())).T,
        linestyle="-" if steps[1:] else "",
        color=colour,
        marker=style.MARKERS[n],
        markerfacecolor=colour if sound else "none",
        markersize=5 if steps[1:] else 8,
        label=label,
        zorder=4,
    )
    for step in (steps[0], steps[-1]) if steps[1:] else ():
        look = {"textcoords": "offset points", "size": 8, "color": colour, "weight": "bold"}
        axes.annotate(f"{step:g}", places[step], (4, 4), **look)
