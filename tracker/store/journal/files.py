"""A journal's local file, to which each addition is written before the call returns.

The file has a line of JSON for the head, one for each addition, and one that says how the run
ended. It is deleted once the history has its content, so neither a kill nor an outage loses any.
"""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from io import FileIO
from pathlib import Path
from shutil import copyfileobj
from typing import Any

from pydantic_core import to_json

from tracker.errors import InputError
from tracker.store.journal.content import Content, Head
from tracker.store.journal.folders import ENDED, WAITING


class JournalFile:
    """The file of one journal. It moves on to the next folder if one cannot be written.

    `path` is None until it is opened, and once no folder is left. `content` is all that the journal
    holds, and its owner keeps it up to date.
    """

    def __init__(self, folders: Sequence[Path], head: Head, content: Content) -> None:
        self._folders, self._head, self._content = folders, head, content
        self.path: Path | None = None

    def open(self, name: str) -> None:
        """Start the file, with all that the journal holds so far."""
        self._name, self._spare = name, list(self._folders)
        self._move_on(b"")

    def add_points(self, step: int, values: Mapping[str, float]) -> None:
        if self.path:  # a training loop waits for this, and `json` takes five times as long
            self._append(to_json([step, values], inf_nan_mode="constants") + b"\n")

    def add_parts(self, parts: Mapping[str, Any]) -> None:
        self._append(_line({"parts": parts}))

    def end(self, head: Head) -> None:
        """Write how and when the run ended."""
        if self.path and not os.path.exists(self.path):  # as when it was taken for killed
            self._spare.insert(0, self.path.parent)
            self._move_on(b"")
        self._append(_line({"end": {"error": head.error, "seen": head.seen}}))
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
            folder = self._spare.pop(0)
            whole = {"parts": self._content.parts, "series": self._content.packed_series()}
            with suppress(OSError):
                self._file, self.path = _create(folder, self._name), folder / self._name
                if not self._write(_line(self._head._asdict()) + _line(whole) + line):
                    self.delete()


def _line(content: object) -> bytes:
    return f"{json.dumps(content)}\n".encode()


def _create(folder: Path, name: str) -> FileIO:
    """Open a new file that only this user can read."""
    # The folder around a SQLite file is not made again while it is away.
    folder.mkdir(parents=folder.suffix != ".journals", exist_ok=True)
    return FileIO(folder / name, "w", opener=lambda path, flags: os.open(path, flags, 0o600))


def read_head(path: Path) -> Head:
    """A journal's head, in which `seen` is the time of its last line."""
    with path.open("rb") as file:
        try:
            head = Head(**json.loads(file.readline(100_000_000)))
        except (ValueError, TypeError):
            raise InputError(f"{path} is not the journal of a run") from None
        return head._replace(seen=os.fstat(file.fileno()).st_mtime, run_id=head.journal_id)


def read(path: Path) -> tuple[Head, Content]:
    """Read a journal's head, which says whether the run has ended, and its content."""
    head, content = read_head(path), Content()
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
                content.add_points(*entry)
            elif "end" in entry:
                head = head._replace(ended=True, **entry["end"])
            else:
                content.parts |= entry["parts"]
                content.add_packed_series(entry.get("series", []))
    return head, content
