"""The look that all pictures share: print-sized figures in Okabe and Ito's colours.

Colour never carries a meaning alone.
"""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from textwrap import fill
from typing import Any, TypeVar

from matplotlib import rc_context
from matplotlib.figure import Figure

from tracker.core.text import printable

T = TypeVar("T")
Pictures = Iterator[tuple[str, Figure]]

BLUE, ORANGE, GREEN, RED, PURPLE, SKY, BLACK, GREY = (
    *("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#888888"),
)
COLOURS = (BLUE, RED, GREEN, PURPLE, ORANGE, BLACK, SKY, GREY)
MARKERS = ("o", "s", "^", "D", "v", "P", "*", "X")
DASHES = ("-", "--", "-.", ":")
WIDTH = 7.0  # inches: a page's text block

STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "text.usetex": False,
}


@contextmanager
def styled() -> Iterator[None]:
    """Draw in the shared style, and leave the user's own settings of matplotlib as they were."""
    with rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
        yield


class StyledFigure(Figure):
    """A figure that keeps the shared style when it is saved, or shown in a notebook, later."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with styled():
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(file := io.BytesIO(), format="png", dpi=110)
        return file.getvalue()


def figure(height: float) -> Figure:
    """Make a figure as wide as a page's text, with `height` in inches."""
    return StyledFigure((WIDTH, height), layout="constrained")


def words(text: str, width: int = 60) -> str:
    """Wrap and escape a user's text, so that matplotlib takes it for no formula or hidden label."""
    wrapped = fill(printable(text), width, max_lines=3, placeholder=" ...", break_on_hyphens=False)
    return wrapped.replace("$", r"\$").replace("_", " _", wrapped.startswith("_"))


def spread(items: Sequence[T], most: int) -> list[T]:
    """At most so many of the items, evenly spread from the first to the last."""
    if len(items) <= most:
        return list(items)
    return [items[round(n * (len(items) - 1) / (most - 1))] for n in range(most)]


def axes_of(picture: Figure, columns: int = 1) -> Any:
    """Add one set of axes to a figure, or several side by side that share x."""
    return picture.subplots(1, columns, sharex=True)


def legend(picture: Figure, axes: Any, columns: int) -> None:
    """Put the legend of these axes below the figure, if anything has a label."""
    handles, labels = axes.get_legend_handles_labels()
    if handles:
        picture.legend(handles, labels, loc="outside lower center", ncols=columns)
