"""The look that all pictures share.

The first four colours are far apart in lightness, so they survive grey print and colour blindness.
Even so, colour never carries a meaning alone.
"""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import product
from textwrap import fill
from typing import Any, TypeVar

from matplotlib import rc_context, rcParams
from matplotlib.figure import Figure

from tracker.core.text import count, listing, printable

T = TypeVar("T")
Pictures = Iterator[tuple[str, Figure]]

BLUE, ORANGE, GREEN, RED, PURPLE, SKY, BLACK, GREY = (
    *("#004488", "#E69F00", "#009E73", "#BB4455", "#CC79A7", "#56B4E9", "#000000", "#888888"),
)
COLOURS = (BLUE, ORANGE, RED, BLACK, GREEN, SKY, PURPLE, GREY)
MARKERS = ("o", "s", "^", "D", "v", "P", "*", "X")
DASHES = ("-", "--", "-.", ":")
WIDTH = 7.0  # inches: a page's text block
NARROW_WIDTH = 3.7
SMALL_WIDTH = 5.0  # anything less is for one column of a paper
NOT_SHOWN = "Not shown: "
_SOFT_BREAK = " \n"  # ends a line that may be joined to the next again

STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "figure.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "text.usetex": False,
}
_SMALL_STYLE: Any = {
    **dict.fromkeys(["font.size", "axes.titlesize", "figure.titlesize"], 7),
    **dict.fromkeys(["legend.fontsize", "xtick.labelsize", "ytick.labelsize"], 6.5),
    **dict.fromkeys(["xtick.major.size", "ytick.major.size", "axes.labelpad"], 2),
    **dict.fromkeys(["xtick.major.pad", "ytick.major.pad", "axes.titlepad"], 2),
    **dict.fromkeys(["legend.borderpad", "legend.borderaxespad", "legend.labelspacing"], 0.2),
    "legend.columnspacing": 1,
    "legend.handletextpad": 0.4,
    "legend.markerscale": 0.85,
    "axes.linewidth": 0.6,
}


_narrow = ContextVar("narrow", default=False)
_width: ContextVar[float | None] = ContextVar("width", default=None)


@contextmanager
def styled(narrow: bool = False, width: float | None = None) -> Iterator[None]:
    """Draw in the shared style, and leave the user's own settings of matplotlib as they were.

    A `narrow` picture is for a phone: half as wide, with its panels one above the other. A
    `width` in inches is the user's choice.
    """
    tokens = _narrow.set(narrow), _width.set(width)
    try:
        with rc_context(STYLE | (_SMALL_STYLE if is_small() else {})), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
            yield
    finally:
        _narrow.reset(tokens[0])
        _width.reset(tokens[1])


def is_small() -> bool:
    """Whether the picture is for one column of a paper, where there is room for little."""
    return (_width.get() or WIDTH) < SMALL_WIDTH


def type_size() -> float:
    """The size of the largest type, in points."""
    return float(rcParams["figure.titlesize"])


def across(panels: int) -> int:
    """How many of these panels to put side by side."""
    return min(panels, 2) if _narrow.get() or is_small() else panels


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
    width = _width.get() or (NARROW_WIDTH if _narrow.get() else WIDTH)
    return StyledFigure((width, height), layout="constrained")


def words(text: str, width: int = 60) -> str:
    """Wrap and escape a user's text, so that matplotlib draws it literally."""
    is_tight = _narrow.get() or is_small()
    width, lines = (max(width * 11 // 20, 14), 6) if is_tight else (width, 3)
    wrapped = fill(
        printable(text), width, max_lines=lines, placeholder=" ...", break_on_hyphens=False
    )
    if _width.get():
        wrapped = wrapped.replace("\n", _SOFT_BREAK)
    return wrapped.replace("$", r"\$").replace("_", " _", wrapped.startswith("_"))


def unwrapped(text: str) -> str:
    """Join the lines that `words` has wrapped for a picture of the user's size."""
    return text.replace(_SOFT_BREAK, " ")


def spread(items: Sequence[T], most: int) -> list[T]:
    """Choose at most `most` items, evenly spread from the first to the last."""
    if len(items) <= most:
        return list(items)
    return [items[round(n * (len(items) - 1) / (most - 1))] for n in range(most)]


def axes_of(picture: Figure, columns: int = 1) -> Any:
    """Add one set of axes to a figure, or several that share x: side by side, if there is room."""
    if _narrow.get():
        picture.set_figheight(picture.get_figheight() + 1.9 * (columns - 1))
        return picture.subplots(columns, 1, sharex=True)
    return picture.subplots(1, columns, sharex=True)


def legend(picture: Figure, axes: Any, columns: int) -> None:
    """Put the legend of these axes, or these lines, below the figure, in up to so many columns."""
    handles = axes if isinstance(axes, list) else axes.get_legend_handles_labels()[0]
    labels = [handle.get_label() for handle in handles]
    if not handles:
        return
    if is_small():
        _lowest_legend(picture, handles, labels)
        return
    longest = max(len(line) for label in labels for line in label.splitlines() or [""])
    fitting = max(min(columns, int(picture.get_figwidth() / (0.55 + 0.062 * longest))), 1)
    lines = sum(label.count("\n") + 1 for label in labels)
    if fitting < columns or _narrow.get():
        picture.set_figheight(
            picture.get_figheight() + 0.16 * (lines / fitting - len(labels) / columns)
        )
    picture.legend(handles, labels, loc="outside lower center", ncols=fitting)


def _lowest_legend(picture: Figure, handles: list[Any], labels: list[str]) -> None:
    """Add the legend that takes the least height, of those that fit the figure's width."""

    def size(texts: list[str], columns: int) -> tuple[bool, float]:
        box = (tried := picture.legend(handles, texts, ncols=columns)).get_window_extent()
        tried.remove()
        return (True, box.width) if box.width > 0.98 * picture.bbox.width else (False, box.height)

    layouts = product([[*map(unwrapped, labels)], labels], range(1, 6))
    texts, columns = min(layouts, key=lambda layout: size(*layout))
    picture.legend(handles, texts, loc="outside lower center", ncols=columns)


def counted(n: int, noun: str) -> str:
    """An omission for `left_out`, such as "2 more runs". It is empty if there are none."""
    return count(n, noun) if n > 0 else ""


def left_out(picture: Figure, *omissions: str) -> Figure:
    """Say under a figure's title what it does not show, since a picture travels alone."""
    if said := listing([each for each in omissions if each]):
        picture.suptitle(f"{picture.get_suptitle()}\n{words(NOT_SHOWN + said, 90)}".strip())
        picture.set_figheight(picture.get_figheight() + 0.17)
    return picture


def fit_titles(picture: Figure) -> None:
    """Wrap the titles and axis labels that are wider than the figure."""
    most, extra = int(picture.get_figwidth() * 12.5), 0
    labels = (text for axes in picture.axes for text in (axes.title, axes.xaxis.label))
    for text in [*picture.texts, *labels]:
        share = 1 if text in picture.texts else 0.8
        lines = [
            fill(line, int(most * share), break_long_words=False)
            for line in text.get_text().splitlines()
        ]
        extra += "\n".join(lines).count("\n") - text.get_text().count("\n")
        text.set_text("\n".join(lines))
    picture.set_figheight(picture.get_figheight() + 0.17 * extra)
