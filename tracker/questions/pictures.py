"""Turning the figures that a comparison draws into files."""

import io
import warnings
from collections.abc import Iterator
from pathlib import Path

from tracker.core import registry
from tracker.core.output import replacing
from tracker.errors import InputError
from tracker.questions.answer import Ask
from tracker.store.database import Database

FORMATS = ("png", "svg", "pdf")


def render(
    db: Database, question: str, ask: Ask, format: str = "png"
) -> Iterator[tuple[str, bytes]]:
    """Draw a comparison, and yield each picture's name and the bytes of its file.

    There are none if the question concerns no run.
    """
    import matplotlib

    from tracker.questions.style import STYLE

    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
        files = []
        for name, figure in registry.load(registry.comparison(question).draw)(db, ask):
            figure.savefig(file := io.BytesIO(), format=format)
            files.append((name, file.getvalue()))
    yield from files


def format_of(path: Path) -> str:
    """The picture format that a path's suffix names. Any other suffix is refused."""
    if path.suffix[1:].lower() not in FORMATS:
        raise InputError(f"--plot {path}: the name must end in .png, .svg or .pdf")
    return path.suffix[1:].lower()


def save(db: Database, question: str, ask: Ask, path: Path) -> list[Path]:
    """Draw a comparison into files, and return their paths.

    The first picture goes to `path`, and any others beside it.
    """
    written: list[Path] = []
    for name, content in render(db, question, ask, format_of(path)):
        written.append(path.with_stem(f"{path.stem}-{name}") if written else path)
        with replacing(written[-1]) as partial:
            partial.write_bytes(content)
    return written
