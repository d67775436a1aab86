"""Turning the figures that a comparison draws into files."""

import base64
import io
from collections.abc import Iterator
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from tracker.core import registry
from tracker.core.output import replacing
from tracker.errors import InputError
from tracker.questions.answer import Ask, asked_of
from tracker.store.database import Database

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = ("png", "svg", "pdf")


Size = tuple[float, float] | None  # width and height, in inches


def check_size(size: Any) -> None:
    """Refuse a size unless it is a width and a height that can be drawn."""
    if size is not None and not (
        isinstance(size, tuple | list)
        and len(size) == 2
        and all(isinstance(x, Real) and 1 <= float(x) <= 50 for x in size)
    ):
        raise InputError(f"size = {size!r:.60}: give a width and a height of 1 to 50 inches")


def figures(
    db: Database, question: str, ask: Ask, size: Size = None, narrow: bool = False
) -> "list[tuple[str, Figure]]":
    """Draw a comparison, and return each picture with its name. There are none without runs."""
    from tracker.questions.style import fit_titles, styled

    check_size(size)
    with styled(narrow):
        drawn = list(registry.load(registry.comparison(question).draw)(db, asked_of(question, ask)))
    for _, figure in drawn:
        if size:
            figure.set_figwidth(size[0])
        fit_titles(figure)
        if size:
            figure.set_figheight(size[1])
    return drawn


def render(
    db: Database,
    question: str,
    ask: Ask,
    format: str = "png",
    size: Size = None,
    narrow: bool = False,
) -> Iterator[tuple[str, bytes]]:
    """Draw a comparison, and yield each picture's name and the bytes of its file."""
    for name, figure in figures(db, question, ask, size, narrow):
        figure.savefig(file := io.BytesIO(), format=format)
        yield name, file.getvalue()


class Figures(list["Figure"]):
    """A list of matplotlib figures, which a notebook shows as pictures."""

    def _repr_html_(self) -> str:
        files = (base64.b64encode(cast(Any, each)._repr_png_()).decode() for each in self)
        return "".join(f'<img src="data:image/png;base64,{file}">' for file in files)


def format_of(path: Path) -> str:
    """The picture format that a path's suffix names. Any other suffix is refused."""
    if path.suffix[1:].lower() not in FORMATS:
        raise InputError(f"--plot {path}: the name must end in .png, .svg or .pdf")
    return path.suffix[1:].lower()


def save(db: Database, question: str, ask: Ask, path: Path, size: Size = None) -> list[Path]:
    """Draw a comparison into files, and return their paths.

    The first picture goes to `path`, and any others beside it.
    """
    written: list[Path] = []
    for name, content in render(db, question, ask, format_of(path), size):
        written.append(path.with_stem(f"{path.stem}-{name}") if written else path)
        with replacing(written[-1]) as partial:
            partial.write_bytes(content)
    return written
