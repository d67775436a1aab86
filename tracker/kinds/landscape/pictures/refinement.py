"""How the change between grids shrinks as they get finer."""

from tracker.analysis import style
from tracker.kinds.landscape.compare.refinement import RefinementAnswer

_MOST_RUNS = 8
_ROUNDING = 1e-16


def draw(answer: RefinementAnswer) -> style.Pictures:
    """Draw a line for each of the runs with the largest grid error."""
    found = answer.worst_runs
    if not (runs := found[:_MOST_RUNS]):
        return
    picture = style.figure(3.2 + 0.16 * len(runs))
    axes = style.axes_of(picture)
    for n, run in enumerate(runs):
        changes = [max(run[key], _ROUNDING) for key in ("coarse_to_base", "base_to_fine")]
        look = {"color": style.COLOURS[n], "marker": style.MARKERS[n], "markersize": 5}
        axes.plot(
            ["coarse to base", "base to fine"], changes, label=style.words(run["name"], 90), **look
        )
    cut = f": the {_MOST_RUNS} largest errors" if found[_MOST_RUNS:] else ""
    axes.set(yscale="log", xlim=(-0.3, 1.3), ylabel="largest change in a mass")
    axes.set(title=f"Convergence over the grids{cut}")
    style.legend(picture, axes, 1)
    yield "refinement", picture
