"""Each claim's runs, by status."""

import numpy as np

from tracker.analysis import style
from tracker.kinds.landscape.compare.claims import ClaimsAnswer
from tracker.kinds.landscape.store.columns import STATUSES

_LOOKS = (
    (style.SKY, ""),
    (style.RED, "xxx"),
    (style.ORANGE, "///"),
    ("#DDDDDD", ""),
    (style.GREY, "..."),
)


def draw(answer: ClaimsAnswer) -> style.Pictures:
    """Draw a stacked bar for each claim."""
    if not (counts := answer.counts):
        return
    names = sorted({claim for claim, _ in counts})
    picture = style.figure(2.3)
    axes, left = style.axes_of(picture), np.zeros(len(names))
    for status, (colour, hatch) in zip(STATUSES, _LOOKS, strict=True):
        if any(sizes := [counts.get((name, status), 0) for name in names]):
            label = status.replace("_", " ")
            axes.barh(
                names, sizes, 0.65, left, color=colour, hatch=hatch, edgecolor="white", label=label
            )
            left += sizes
    axes.invert_yaxis()
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.set(xlabel="runs", title="The claims, by their status")
    style.legend(picture, axes, 5)
    yield "claims", picture
