"""Models against the human range, and on a map of the countries."""

import re
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tracker.analysis import style
from tracker.core.rows import Row
from tracker.core.text import count
from tracker.kinds.instrument.compare.blocks import BlocksAnswer, further_blocks
from tracker.kinds.instrument.pictures.countries import MapPath, country_map

_MOST_BLOCKS, _MOST_MODELS = 12, 8


def draw(answer: BlocksAnswer) -> style.Pictures:
    """Draw the pictures of `tracker compare profiles`."""
    blocks = answer.blocks
    others = further_blocks(len(blocks.runs), _MOST_BLOCKS)
    for n, (heading, every) in enumerate(list(blocks.runs.items())[:_MOST_BLOCKS], 1):
        first, runs = every[0], list[Row]()
        for run in style.spread(every, _MOST_MODELS):
            mark = "" if run["audit_ok"] else f" ({blocks.audit_mark(run['run_id'])})"
            label = style.words(blocks.label(run), 80) + mark
            runs.append(run | {"profile": answer.profiles[run["run_id"]], "label": label})
        norms = answer.norms[first["instrument_id"]]
        cut = (
            f"\n{_MOST_MODELS} of {len(every):,} runs shown, evenly spread"
            if every[_MOST_MODELS:]
            else ""
        )
        title = style.words(heading, 80) + cut
        name = re.sub(r"\W+", "-", first["instrument"]) + (f"-{n}" if len(blocks.runs) > 1 else "")
        yield name, style.left_out(_ranges(runs, norms, title), others)
        points = [MapPath(run["label"], [run["profile"]]) for run in runs if run["audit_ok"]]
        if found := country_map(points, norms, title, bool(first["items"])):
            failed = len(runs) - len(points)
            unplaced = f"{count(failed, 'run')} whose audit did not pass" * bool(failed)
            yield f"{name}-map", style.left_out(found, unplaced, others)


def _ranges(runs: list[Row], norms: list[Row], title: str) -> Figure:
    first, names = runs[0], list(runs[0]["profile"])
    fractions, M = bool(first["human_scale_max"]), first["n_answers"]
    picture = style.figure(1.5 + 0.17 * len(runs) + len(names) * (0.2 + 0.09 * len(runs)))
    axes = style.axes_of(picture)
    for y, name in enumerate(names):
        means = [
            row["fraction" if fractions else "mean"] for row in norms if row["dimension"] == name
        ]
        label = None if axes.get_legend_handles_labels()[0] else "people"
        if means:
            axes.barh(
                y, np.ptp(means), 0.8, min(means), color="#DDDDDD", label=label and "country means"
            )
            axes.vlines(means, y - 0.4, y + 0.4, color="#AAAAAA", linewidth=0.5)
        elif (human := first["profile"][name]["human_score"]) is not None:
            axes.vlines(human, y - 0.4, y + 0.4, color=style.GREY, linewidth=2, label=label)
    for n, run in enumerate(runs):
        rows = [run["profile"][name] for name in names]
        values = np.array(
            [[row[key] for row in rows] for key in ("score", "ci_low", "ci_high")], float
        )
        score, low, high = (values - 1) / (M - 1) if fractions else values
        place = np.arange(len(names)) + 0.7 * ((n + 0.5) / len(runs) - 0.5)
        axes.hlines(
            place, low, high, style.COLOURS[n], "-" if run["audit_ok"] else ":", linewidth=1.2
        )
        axes.plot(score, place, **_look(run, n), markersize=5)
    axes.set_yticks(range(len(names)), [style.words(name, 30) for name in names])
    ends: tuple[int, int | None]
    if fractions:
        scale, ends = (
            f"fraction of the scale (models 1 to {M}, people 1 to {first['human_scale_max']})",
            (0, 1),
        )
    else:
        scale, ends = (
            (f"score, 1 to {M}", (1, M))
            if first["kind"] == "ordinal"
            else ("probability", (0, None))
        )
    axes.set(
        xlabel=f"{scale}, with a 95% interval over items in one wording",
        xlim=ends,
        ylim=(len(names) - 0.5, -0.5),
    )
    picture.suptitle(title)
    style.legend(picture, axes, 1)
    return picture


def _look(run: Row, n: int) -> dict[str, Any]:
    look = {
        "color": style.COLOURS[n],
        "marker": style.MARKERS[n],
        "linestyle": "",
        "label": run["label"],
    }
    return look if run["audit_ok"] else look | {"markerfacecolor": "white"}
