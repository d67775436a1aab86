"""A recording's journal on this machine, to which each call is written before it returns.

The file has a line of JSON for the head, one for each call, and one that says how the run ended. It
is deleted once the history has the run, so neither a kill nor an outage loses anything.
"""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from io import FileIO
from pathlib import Path
from shutil import copyfileobj

from tracker.core.rows import Row
from tracker.errors import InputError
from tracker.kinds.external.journal import Logged
from tracker.store.local_journals import ENDED, OPEN, WAITING


class JournalFile:
    """The file of one recording. It moves on to the next folder if one cannot be written.

    `path` is None once no folder is left. `logged` is all that the run has logged so far.
    """

    def __init__(self, folders: Sequence[Path], head: Row, logged: Logged) -> None:
        self._spare, self._head, self._logged = list(folders), head, logged
        self.path: Path | None = None
        self._move_on(b"")

    def add_points(self, step: int, values: dict[str, float]) -> None:
        self._append(_line([step, values]))

    def add(self, part: Logged) -> None:
        self._append(_line(part.to_text()))

    def end(self, ending: Row) -> None:
        """Write how and when the run ended."""
        if self.path and not os.path.exists(self.path):  # as when it was taken for killed
            self._spare.insert(0, self.path.parent)
            self._move_on(b"")
        self._append(_line(ending))
        if self.path:
            with suppress(OSError):
                self._file.close()
                self.path = self.path.replace(self.path.with_suffix(ENDED))

    def release(self) -> None:
        """Leave an ended run to the next command."""
        if self.path:
            with suppress(OSError):
                self.path = self.path.replace(self.path.with_suffix(WAITING))

    def back_up(self) -> None:
        """Flush the file to its disk, and copy it to each other folder that takes it."""
        assert self.path
        with suppress(OSError), self.path.open("r+b") as source:
            os.fsync(source.fileno())
            for folder in self._spare:
                with _create(folder, partial := f"{self.path.stem}.partial") as copy:
                    copyfileobj(source, copy)
                if (folder / partial).stat().st_size == source.tell():
                    (folder / partial).replace(folder / self.path.name)

    def delete(self) -> None:
        if self.path:
            with suppress(OSError):
                self._file.close()
            with suppress(OSError):
                self.path.unlink()
        self.path = None

    def _append(self, line: bytes) -> None:
        if self.path and not self._write(line):
            self._move_on(line)

    def _write(self, lines: bytes) -> bool:
        try:
            return self._file.write(lines) == len(lines)
        except OSError:
            return False

    def _move_on(self, line: bytes) -> None:
        """Start the file afresh in the next folder that takes it."""
        self.delete()
        while self._spare and not self.path:
            folder, name = self._spare.pop(0), self._head["run_id"] + OPEN
            with suppress(OSError):
                self._file, self.path = _create(folder, name), folder / name
                if not self._write(_line(self._head) + _line(self._logged.to_text()) + line):
                    self.delete()


def _line(content: object) -> bytes:
    return f"{json.dumps(content)}\n".encode()


def _create(folder: Path, name: str) -> FileIO:
    """Open a new file that only this user can read."""
    # The folder around a SQLite file is not made again while it is away.
    folder.mkdir(parents=folder.suffix != ".journals", exist_ok=True)
    return FileIO(folder / name, "w", opener=lambda path, flags: os.open(path, flags, 0o600))


def read_head(path: Path) -> Row:
    """A journal's head, in which `seen` is the time of its last line."""
    with path.open("rb") as file:
        try:
            head = json.loads(file.readline(100_000_000))
        except ValueError:
            head = None
        if not (isinstance(head, dict) and {"run_id", "process"} <= head.keys()):
            raise InputError(f"{path} is not the journal of a recording")
        return head | {"seen": os.fstat(file.fileno()).st_mtime}


def read(path: Path) -> tuple[Row, Logged]:
    """A journal's head, with `error` if the run has ended, and all that was logged."""
    head, logged = read_head(path), Logged()
    with path.open("rb") as file:
        file.readline()
        for number, line in enumerate(file, 2):
            try:
                entry = json.loads(line)
            except ValueError:
                if not line.endswith(b"\n"):  # a crash cut the last call short
                    break
                raise InputError(f"{path}: line {number} is damaged. Delete that line") from None
            if isinstance(entry, list):
                for name, value in entry[1].items():
                    logged.series.setdefault(name, {})[entry[0]] = value
            elif isinstance(entry, str):
                logged.update(Logged.from_text(entry))
            else:
                head |= entry
    return head, logged
