"""Describing a picture in words, for a reader who cannot see it."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from tracker.core.text import listing

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from matplotlib.text import Text

_MOST_NAMED = 12
_MATHEMATICS = re.compile(r"(?<!\\)\$(.+?)(?<!\\)\$")


def described(picture: "Figure") -> str:
    """Say what a figure shows, from its own titles, axis labels and legends."""
    parts = [picture, *picture.subfigs]
    titles = _plain(text for part in parts for text in part.texts)
    panels = _plain(axes.title for axes in picture.axes)
    legends = [each for part in parts for each in part.legends]
    legends += [each for axes in picture.axes if (each := axes.get_legend())]
    lists = {
        "Panels": panels if titles else panels[1:],
        "Horizontal axis": _plain(axes.xaxis.label for axes in picture.axes),
        "Vertical axis": _plain(axes.yaxis.label for axes in picture.axes),
        "Legend": _plain(text for each in legends for text in each.get_texts()),
    }
    sentences = [f"Chart: {'. '.join(titles or panels[:1])}".removesuffix(": ")]
    sentences += [f"{what}: {listing(own, _MOST_NAMED)}" for what, own in lists.items() if own]
    return ". ".join(sentences) + "."


def _plain(texts: Iterable["Text"]) -> list[str]:
    """The distinct texts, each on one line and without matplotlib's markup."""

    def plain(text: str) -> str:
        text = _MATHEMATICS.sub(lambda found: found[1].replace("\\", ""), text)
        text = re.sub(r"(?<![:.])\n(?=[A-Z][a-z]+[ ,])", ". ", text)
        return " ".join(text.replace(r"\$", "$").split())

    return list(dict.fromkeys(filter(None, (plain(each.get_text()) for each in texts))))
