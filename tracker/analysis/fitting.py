"""Giving a drawn figure the title and the size that a user asks for, with every text legible."""

from collections.abc import Iterator
from itertools import pairwise
from textwrap import fill
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Annotation, Text
from matplotlib.ticker import MaxNLocator

from tracker.analysis import style

_LEAST_AXES = 0.6, 0.5  # the width and height of a panel, in inches
_LEAST_DIAGRAM = 2.0, 1.8  # of one without axes, such as a triangle, whose labels are inside it
_GROWTH, _TRIES = 1.12, 20


def retitle(picture: Figure, title: str) -> str:
    """Replace a figure's title and its notes, and return their text.

    Under a title that is not empty, the figure still says what it leaves out.
    """
    parts: list[Any] = [picture, *picture.subfigs[: 1 if len(picture.subfigs) == 1 else 0]]
    old = [part.get_suptitle() for part in parts]
    if len(picture.axes) == 1:
        old.append(picture.axes[0].get_title())
        picture.axes[0].set_title("")
    for note in [note for axes in picture.axes for note in _notes(axes)]:
        old.append(note.get_text())
        note.remove()
    for part in parts:
        part.suptitle("", in_layout=False)
    _, lead, omitted = old[0].partition(style.NOT_SHOWN)
    new = f"{style.words(title, 200)}\n{lead}{omitted}".strip() if title else ""
    picture.suptitle(new, in_layout=bool(new))
    return " ".join(" | ".join(filter(None, old)).split())


def resize(picture: Figure, width: float, height: float) -> bool:
    """Fit a figure into a size in inches, and return whether it is legible.

    Its type gets smaller and its labels wrap. If that is not enough, it becomes taller.
    """
    for text in picture.findobj(Text):
        text.set_fontsize(min(text.get_fontproperties().get_size_in_points(), style.type_size()))
    for axes in picture.axes:
        axes.tick_params(labelsize=style.type_size() - 0.5)
        for note in _notes(axes):
            note.set_fontsize(style.type_size() - 1)
    for line in picture.findobj(Line2D) if style.is_small() else ():
        line.set_markersize(min(line.get_markersize(), 4))
    given = {text: style.unwrapped(text.get_text()) for text, _ in _rooms(picture)}
    for n in range(_TRIES):
        picture.set_size_inches(width, round(height * _GROWTH**n, 1) if n else height)
        for axes in picture.axes:  # the layout would start from where the last try left them
            if place := axes.get_subplotspec():
                axes.set_subplotspec(place)
        for _ in range(2):  # the room for a label depends on the layout, and that on the label
            for text, room in _rooms(picture):
                _wrap(text, given[text], room)
            picture.draw_without_rendering()
            _space_crowded_ticks(picture)
        picture.draw_without_rendering()
        if is_legible(picture):
            return True
    return False


def is_legible(picture: Figure) -> bool:
    """Whether all of a drawn figure is on its page, with room for its panels and their labels."""
    drawn, page = picture.get_tightbbox(), picture.bbox_inches.padded(0.01)
    texts = [text.get_window_extent() for text, _ in _rooms(picture) if text.get_text()]
    return (
        all(page.contains(*corner) for corner in drawn.corners())
        and all(picture.bbox.padded(1).contains(*xy) for box in texts for xy in box.corners())
        and all(box.count_overlaps(texts) == 1 for box in texts)
        and not any(_crowded(axes.yaxis) for axes in picture.axes)
        and all(
            size >= least * picture.dpi
            for axes in picture.axes
            if axes.get_label() != "<colorbar>"
            for size, least in zip(
                axes.bbox.size, _LEAST_AXES if axes.axison else _LEAST_DIAGRAM, strict=True
            )
        )
    )


def _rooms(picture: Figure) -> Iterator[tuple[Text, float]]:
    """Each title, axis label and note, with the length in pixels that its lines may have."""
    whole = picture.bbox.width
    parts: list[Any] = [picture, *picture.subfigs]
    yield from ((text, 0.97 * whole) for part in parts for text in part.texts)
    for axes in picture.axes:
        box, place = axes.bbox, axes.get_subplotspec()
        middle = (box.x0 + box.x1) / 2
        is_alone = not place or place.get_gridspec().ncols == 1
        room = min(1.94 * min(middle, whole - middle), whole if is_alone else 1.08 * box.width)
        yield from ((text, room) for text in (axes.title, axes.xaxis.label, *_notes(axes)))
        yield axes.yaxis.label, 1.1 * box.height


def _notes(axes: Any) -> list[Text]:
    """The notes that hang below the label of the x axis."""
    return [t for t in axes.texts if isinstance(t, Annotation) and t.xycoords is axes.xaxis.label]


def _wrap(text: Text, given: str, room: float) -> None:
    """Break a text's lines until they fit, but not within words or formulas."""
    text.set_text(given)
    kept = "$".join(
        part.replace(" ", "\0") if n % 2 else part
        for n, part in enumerate(given.replace(r"\$", "\1").split("$"))
    )
    for _ in range(6):
        box = text.get_window_extent()
        if (length := box.height if text.get_rotation() == 90 else box.width) <= room:
            return
        width = max(int(max(map(len, text.get_text().split("\n"))) * room / length), 8)
        lines = (fill(line, width, break_long_words=False) for line in kept.split("\n"))
        text.set_text("\n".join(lines).replace("\0", " ").replace("\1", r"\$"))


def _space_crowded_ticks(picture: Figure) -> None:
    """Give a crowded axis fewer ticks if it is a plain scale, and otherwise slant its labels."""
    for axes in picture.axes:
        if isinstance(locator := axes.xaxis.get_major_locator(), MaxNLocator):
            for n in 5, 4, 3:
                if _crowded(axes.xaxis, 0.015 * picture.dpi):
                    locator.set_params(nbins=n)
        if _crowded(axes.xaxis):
            axes.tick_params(axis="x", labelrotation=45)
            for label in axes.get_xticklabels():
                label.set(ha="right", rotation_mode="anchor")


def _crowded(axis: Any, margin: float = -0.5) -> bool:
    """Whether neighbouring tick labels overlap, with a margin in pixels around each."""
    low, high = sorted(axis.get_view_interval())
    ticks = zip(axis.get_majorticklocs(), axis.get_majorticklabels(), strict=False)
    shown = [label for at, label in ticks if low <= at <= high and label.get_text()]
    boxes = [
        label.get_window_extent().padded(margin) for label in shown if not label.get_rotation()
    ]
    return axis.axes.axison and any(a.overlaps(b) for a, b in pairwise(boxes))
