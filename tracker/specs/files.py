"""Opening a user's file, compressed or not, with a clear message for each way that it can fail."""

import bz2
import gzip
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO

from tracker import settings
from tracker.errors import InputError
from tracker.settings import InputLimit

_DAMAGED = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)


@dataclass(frozen=True)
class File:
    """A table file, ready to read. Messages show `path`, and its plain bytes are in `content`."""

    path: Path
    content: Path
    suffix: str  # of the content, in lower case

    def __str__(self) -> str:
        return str(self.path)

    @property
    def line_limit(self) -> InputLimit:
        """The limit on a line. A JSON or binary file may hold a whole table without a break."""
        is_delimited = self.suffix in ("", ".csv", ".tsv", ".txt", ".tab", ".dat")
        return settings.LINE_BYTES if is_delimited else settings.JSON_BYTES

    def lines(self, text: TextIO) -> Iterator[str]:
        """The lines of the opened content. One that is too long is refused before it is whole."""
        limit = self.line_limit
        most = limit.value
        while line := text.readline(most + 1):
            if len(line) > most:
                limit.check(len(line), f"{self}, a line")
            yield line


def locate(folder: Path, name: str) -> Path:
    """Resolve a path from a spec, which is relative to the spec's own folder."""
    return folder / Path(name).expanduser()


@contextmanager
def opening(path: Path, limit: InputLimit) -> Iterator[None]:
    """Check the file's size, and explain whatever goes wrong while the block reads it."""
    try:
        if path.is_dir():
            raise InputError(f"{path}: this is a folder, not a file")
        limit.check(path.stat().st_size, str(path))
        yield
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except (OSError, *_DAMAGED) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read: {cause}") from None
    except UnicodeDecodeError:
        raise InputError(
            f"{path}: this is not UTF-8 text. Save it as UTF-8 (in Excel: 'CSV UTF-8', or .xlsx)"
        ) from None


@contextmanager
def table_file(path: Path) -> Iterator[File]:
    """Open a table. A compressed one is unpacked into a temporary file, within the size limit."""
    suffixes = [suffix.lower() for suffix in path.suffixes]
    with opening(path, settings.TABLE_BYTES):
        if ".parquet" in suffixes[-2:]:  # in t.parquet.gzip, the compression is Parquet's own
            yield File(path, path, ".parquet")
        elif not (unpack := _UNPACKERS.get(".tar" if ".tar" in suffixes else path.suffix.lower())):
            yield File(path, path, path.suffix.lower())
        else:
            with TemporaryDirectory(prefix="tracker-unpacked-") as folder:
                content = Path(folder) / "table"
                with unpack(path) as (name, source), content.open("wb") as target:
                    inner = [s for s in Path(name.lower()).suffixes if s not in _UNPACKERS]
                    file = File(path, content, inner[-1] if inner else "")
                    line = 0  # the bytes of the last blocks that had no line break
                    while block := source.read(1 << 24):
                        settings.TABLE_BYTES.check(target.tell() + len(block), f"{path}, unpacked")
                        line = 0 if b"\n" in block or b"\r" in block else line + len(block)
                        file.line_limit.check(line, f"{path}, unpacked")
                        target.write(block)
                yield file


def _single(open_: Callable[[Path], Any]) -> Callable[[Path], Any]:
    @contextmanager
    def unpack(path: Path) -> Iterator[tuple[str, Any]]:
        with open_(path) as source:
            yield path.stem, source

    return unpack


def _by_arrow(path: Path) -> Any:
    import pyarrow as pa

    return pa.input_stream(path)


@contextmanager
def _zip(path: Path) -> Iterator[tuple[str, Any]]:
    with zipfile.ZipFile(path) as archive:
        name = _only(path, [each.filename for each in archive.infolist() if not each.is_dir()])
        if archive.getinfo(name).flag_bits & 1:
            raise InputError(f"{path}: it has a password. Unpack it, and name the file within")
        with archive.open(name) as source:
            yield name, source


@contextmanager
def _tar(path: Path) -> Iterator[tuple[str, Any]]:
    with tarfile.open(path) as archive:
        name = _only(path, [each.name for each in archive if each.isfile()])
        yield name, archive.extractfile(name)


def _only(path: Path, names: Sequence[str]) -> str:
    """The one file of an archive, apart from the hidden ones that macOS adds."""
    shown = [name for name in names if not Path(name).name.startswith(".")]
    if len(shown) != 1:
        raise InputError(f"{path}: it holds {len(shown)} files. Unpack it, and name one of them")
    return shown[0]


_UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": _single(gzip.open),
    ".bz2": _single(bz2.open),
    ".xz": _single(lzma.open),
    ".zst": _single(_by_arrow),
    ".lz4": _single(_by_arrow),
    ".zip": _zip,
    ".tar": _tar,
}
