"""The series of recorded runs, over their steps."""

from math import ceil

import numpy as np

from tracker.analysis import style
from tracker.kinds.external.compare.results import ResultsAnswer

_MOST_SERIES = 6


def draw(answer: ResultsAnswer) -> style.Pictures:
    """Draw a panel for each series, with a line for each of the newest runs."""
    curves = answer.curves(len(style.COLOURS), _MOST_SERIES)
    if not curves.runs:
        return
    n_runs, n_panels = len(curves.runs), len(curves.points)
    columns = style.across(4) // 2 if n_panels > 1 else 1
    rows = ceil(n_panels / columns)
    picture = style.figure(2.2 * rows + 0.5 + 0.2 * ceil(n_runs / 2))
    lines = {}
    for place, (name, by_run) in enumerate(curves.points.items(), 1):
        axes = picture.add_subplot(
            rows, columns, place, xlabel="step", ylabel=style.words(name, 30)
        )
        for i, run in enumerate(curves.runs):
            if points := by_run[run["run_id"]]:
                (lines[i],) = axes.plot(
                    *np.array(points, dtype=float).T,
                    color=style.COLOURS[i],
                    marker=style.MARKERS[i],
                    markersize=4,
                    markevery=ceil(len(points) / 10),
                    label=style.words(f"{run['name'][:80]} ({run['run_id'][:8]})", 50),
                )
    cuts = [f"the newest {n_runs} of {curves.n_runs:,} runs"] * (curves.n_runs > n_runs)
    cuts += [f"the first {n_panels} of {curves.n_series:,} series"] * (curves.n_series > n_panels)
    picture.suptitle(f"Logged series{': ' * bool(cuts)}{', '.join(cuts)}")
    style.legend(picture, [lines[i] for i in sorted(lines)], 2)
    yield "series", picture
