"""Opening a user's file, with a clear message for each way that it can fail."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tracker.engine.errors import InputError
from tracker.settings import Limit


def locate(folder: Path, name: str) -> Path:
    """A path from a spec, which is relative to the spec's own folder."""
    return folder / Path(name).expanduser()


@contextmanager
def opening(path: Path, limit: Limit) -> Iterator[None]:
    try:
        if path.is_dir():
            raise InputError(f"{path}: this is a folder, not a file")
        limit.check(path.stat().st_size, str(path))
        yield
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}") from None
    except UnicodeDecodeError:
        raise InputError(
            f"{path}: this is not UTF-8 text. Save it as UTF-8 (in Excel: 'CSV UTF-8', or .xlsx)"
        ) from None
