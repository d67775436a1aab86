"""The picture of `compare soundness`."""

from typing import Any

from tracker.analysis import style
from tracker.analysis.arrays import columns
from tracker.kinds.retraining.compare.seeds import distinguishing_names
from tracker.kinds.retraining.compare.soundness import COLUMNS, SoundnessAnswer

_MOST_SETTINGS, _MOST_IF_SMALL = 6, 3
_FEW = 0.1  # a share's axis reaches at least this, so that noise about 0 looks like noise


def draw(answer: SoundnessAnswer) -> style.Pictures:
    """Draw a panel for each measure, with a line for each setting and its range over seeds."""
    every = answer.settings()
    if not (shown := every[: _MOST_IF_SMALL if style.is_small() else _MOST_SETTINGS]):
        return
    measures = [name for name in COLUMNS if any(rows[-1][name] is not None for rows in shown)]
    measures = measures[:2] if style.is_small() else measures
    across = style.across(min(len(measures), 3))
    down = -(-len(measures) // across)
    picture = style.figure(0.9 + 1.7 * down)
    panels: list[Any] = [picture.add_subplot(down, across, n + 1) for n in range(len(measures))]
    shared, labels = distinguishing_names([rows[0]["name"] for rows in every])
    for axes, name in zip(panels, measures, strict=True):
        for n, (rows, label) in enumerate(zip(shown, labels, strict=False)):
            t, mean, low, high = columns(rows, "t", name, f"{name}_least", f"{name}_greatest")
            colour, failed = style.COLOURS[n], " (not sound)" * bool(rows[-1]["n_not_sound"])
            marks = {"marker": style.MARKERS[n], "markersize": 3.5, "markevery": t.size // 15 + 1}
            axes.plot(t, mean, color=colour, label=style.words(label, 44) + failed, **marks)
            axes.fill_between(t, low, high, color=colour, alpha=0.18, linewidth=0)
        axes.set(xlabel="round", ylabel=COLUMNS[name][0])
        axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1, nbins=5)
        if name.startswith("share"):
            axes.set_ylim(top=max(axes.get_ylim()[1], _FEW))
            axes.yaxis.get_major_locator().set_params(steps=[1, 2, 5, 10])
            axes.yaxis.set_major_formatter("{x:z.0%}")
    ranges = ", with ranges over seeds" * any(rows[0]["seeds"] > 1 for rows in shown)
    model = style.words(shared.partition(" ")[0], 50)
    picture.suptitle(f"Soundness{f' of {model}' * bool(model)}{ranges}")
    style.legend(picture, panels[0], 3)
    others = len(every) - len(shown)
    yield "soundness", style.left_out(picture, style.counted(others, "other setting"))
