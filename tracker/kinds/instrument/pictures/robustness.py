"""Each score in every way of asking, within the interval that covers them."""

import re

from tracker.analysis import style
from tracker.core.text import count
from tracker.kinds.instrument.compare.blocks import further_blocks
from tracker.kinds.instrument.compare.robustness import RobustnessAnswer

_MOST_BLOCKS, _MOST_MODELS = 4, 4


def draw(answer: RobustnessAnswer) -> style.Pictures:
    """Draw, for each instrument, the models that were asked in the most ways."""
    for heading, block in list(answer.by_instrument.items())[:_MOST_BLOCKS]:
        ways = {row["model"]: row["n_ways"] for row, _ in block}
        models = sorted(ways, key=lambda model: -ways[model])[:_MOST_MODELS]
        block = [each for each in block if each[0]["model"] in models]
        names = list(dict.fromkeys(row["dimension"] for row, _ in block))
        wordings = list(dict.fromkeys(cell["wording"] for _, cells in block for cell in cells))
        picture = style.figure(1.8 + len(names) * (0.15 + 0.22 * len(models)))
        axes = style.axes_of(picture)
        for row, cells in block:
            n = models.index(row["model"])
            y = names.index(row["dimension"]) + 0.8 * ((n + 0.5) / len(models) - 0.5)
            axes.barh(
                y,
                row["robust_high"] - row["robust_low"],
                0.7 / len(models),
                row["robust_low"],
                color=style.COLOURS[n],
                alpha=0.2,
            )
            for k, wording in enumerate(wordings):
                scores = [cell["score"] for cell in cells if cell["wording"] == wording]
                offset = 0.55 / len(models) * ((k + 0.5) / len(wordings) - 0.5)
                axes.plot(
                    scores,
                    [y + offset] * len(scores),
                    style.MARKERS[k % 8],
                    color=style.COLOURS[n],
                    markersize=3.5,
                )
        for n, model in enumerate(models):
            look = {"linewidth": 6, "alpha": 0.6, "solid_capstyle": "butt"}
            axes.plot([], [], color=style.COLOURS[n], label=style.words(model, 36), **look)
        for k, wording in enumerate(wordings):
            axes.plot(
                [],
                [],
                style.MARKERS[k % 8],
                color=style.BLACK,
                markersize=4,
                label=f"wording {wording}",
            )
        axes.set_yticks(range(len(names)), [style.words(name, 30) for name in names])
        axes.set(
            xlabel="score in each wording, style and frame; the bar is the covering interval",
            ylim=(len(names) - 0.5, -0.5),
        )
        axes.use_sticky_edges = False
        cut = f"\nthe {len(models)} of {len(ways):,} models that were asked in the most ways" * (
            len(ways) > len(models)
        )
        picture.suptitle(
            f"How much the way of asking matters: {style.words(heading)}{cut}", size=10
        )
        style.legend(picture, axes, 3)
        failed = f"{count(answer.n_failed, 'run')} whose audit did not pass" * bool(answer.n_failed)
        style.left_out(picture, failed, further_blocks(len(answer.by_instrument), _MOST_BLOCKS))
        yield re.sub(r"\W+", "-", heading) + "-robustness", picture
