"""Turning the figures that a comparison draws into files."""

import base64
import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from tracker import settings
from tracker.analysis.alt_text import described
from tracker.analysis.answer import Answer
from tracker.core.catalog import comparison
from tracker.core.messages import say, warn
from tracker.core.output import replacing
from tracker.core.registry import load
from tracker.core.text import listing
from tracker.errors import InputError, StorageError, TrackerError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = ("png", "svg", "pdf")


Size = tuple[float, float] | None  # width and height, in inches


class Picture(NamedTuple):
    """A picture's name, the bytes of its file, and what it shows in words."""

    name: str
    content: bytes
    description: str


def check_size(size: Any) -> None:
    """Refuse a size unless it is a width and a height that can be drawn."""
    if size is not None and not (
        isinstance(size, tuple | list)
        and len(size) == 2
        and all(isinstance(x, Real) and 1 <= float(x) <= 50 for x in size)
    ):
        raise InputError(f"size = {size!r:.60}: give a width and a height of 1 to 50 inches")


def figures(
    answer: Answer, size: Size = None, narrow: bool = False, title: str | None = None
) -> "list[tuple[str, Figure]]":
    """Draw a comparison, and return each picture with its name. There are none without runs."""
    check_size(size)
    return list(_drawn(answer, size, narrow, title))


def _drawn(
    answer: Answer, size: Size, narrow: bool, title: str | None
) -> "Iterator[tuple[str, Figure]]":
    """Draw a comparison's pictures one by one. One that is taller than wide has stacked panels."""
    from tracker.analysis import fitting, style

    def styled() -> "AbstractContextManager[None]":
        if not size:
            return style.styled(narrow)
        return style.styled(size[0] < min(size[1], style.SMALL_WIDTH), size[0])

    if title is not None and not isinstance(title, str):
        raise InputError(f"title = {title!r:.60}: give a text")
    about = f"the comparison {answer.question!r}"
    with _explained(about), styled():
        pictures = iter(load(comparison(answer.question).draw)(answer))
    while True:
        with _explained(about), styled():  # not held between pictures, while the caller runs
            if not (found := next(pictures, None)):
                return
            name, figure = found
            if title is not None and (old := fitting.retitle(figure, title)):
                say(f"For the caption of the picture {name!r}: {old}")
            if not size:
                style.fit_titles(figure)
            elif not fitting.resize(figure, *size):
                figure.set_size_inches(size)
                warn(f"The picture {name!r} is not legible at this width. Make it wider.")
            elif (height := figure.get_figheight()) > size[1]:
                warn(f"The picture {name!r} is {height:g} inches high, since less would clip it.")
        yield name, figure


def render(
    answer: Answer,
    format: str = "png",
    size: Size = None,
    narrow: bool = False,
    failed: Callable[[TrackerError], None] | None = None,
    most: int | None = None,
    title: str | None = None,
) -> Iterator[Picture]:
    """Draw a comparison, and yield each of its pictures, or the first `most`.

    A picture that cannot be drawn is left out. Its error goes to `failed`, or else into a warning,
    which a `narrow` copy does not repeat.
    """

    @contextmanager
    def left_out_on_failure() -> Iterator[None]:
        try:
            yield
        except StorageError:
            raise
        except TrackerError as error:
            if failed:
                failed(error)
            elif not narrow:
                names = answer.experiments
                of = f" of {listing(names)}" if names else ""
                warn(f"A picture{of} is left out: {error}.")

    check_size(size)
    drawn: list[tuple[str, Figure]] = []
    with left_out_on_failure():
        drawn.extend(islice(_drawn(answer, size, narrow, title), most))  # up to a failure
    for name, figure in drawn:
        file, whole = io.BytesIO(), False
        with left_out_on_failure(), _explained(f"the picture {name!r}"):
            figure.savefig(file, format=format)
            whole = True
        if whole:
            yield Picture(name, file.getvalue(), described(figure))


@contextmanager
def _explained(picture: str) -> Iterator[None]:
    """Turn a failure of matplotlib or of a plug-in into an error that names the picture."""
    import numpy as np

    try:
        with np.errstate(all="ignore"):
            yield
    except Exception as error:
        if isinstance(error, TrackerError) or settings.debugging():
            raise
        raise TrackerError(
            f"{picture} cannot be drawn, perhaps because a value is too large for an axis "
            f"({type(error).__name__}: {error})"
        ) from None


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


def save(answer: Answer, path: Path, size: Size = None, title: str | None = None) -> list[Path]:
    """Draw a comparison into files, and return their paths.

    The first picture goes to `path`, and any others beside it.
    """
    written: list[Path] = []
    failures: list[TrackerError] = []
    drawn = render(answer, format_of(path), size, failed=failures.append, title=title)
    for name, content, _ in drawn:
        written.append(path.with_stem(f"{path.stem}-{name}") if written else path)
        with replacing(written[-1]) as partial:
            partial.write_bytes(content)
    if failures and not written:
        raise failures[0]
    for error in failures:
        warn(f"A picture is left out: {error}.")
    return written
