"""The rounds that a long run has finished, kept as files so that it can go on from them.

A round's folder has the model that drew it, and a journal of the run so far. It is written under
another name and then renamed, so it is whole or absent. A folder that a finished run keeps is
marked, and is never replaced.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from tracker.core.messages import say
from tracker.core.rows import Row
from tracker.core.text import size
from tracker.engine.retraining.learner import Batch
from tracker.errors import TrackerError
from tracker.models.sources import round_folder

_JOURNAL, _KEPT = "journal.jsonl", "KEPT"


@dataclass
class Journal:
    """Every round's scored samples and loss, and by questionnaire and round its readings."""

    batches: list[Batch] = field(default_factory=list)
    losses: list[float | None] = field(default_factory=list)
    readings: dict[str, Row] = field(default_factory=dict)

    def write(self, file: Path) -> None:
        with file.open("w", encoding="utf-8") as lines:
            print(json.dumps({"losses": self.losses, "readings": self.readings}), file=lines)
            for batch in self.batches:
                print(
                    json.dumps({k: v.tolist() for k, v in vars(batch).items() if v is not None}),
                    file=lines,
                )

    @classmethod
    def read(cls, file: Path) -> "Journal":
        head, *rounds = map(json.loads, file.read_text(encoding="utf-8").splitlines())
        return cls(
            [Batch(**each | {"rewards": np.array(each["rewards"])}) for each in rounds], **head
        )


class Checkpoints:
    """The folders of one lineage of runs. `keep` is "last", "all" or "none"."""

    def __init__(self, weights_id: str, keep: str) -> None:
        self._id, self._keep = weights_id, keep
        self._root = round_folder(weights_id, 0).parent

    def folder(self, t: int) -> Path:
        return round_folder(self._id, t)

    def has_weights(self, t: int) -> bool:
        """Round 0 needs none, since its model is the one that the spec names."""
        return t == 0 or any(
            path.name not in (_JOURNAL, _KEPT) for path in self.folder(t).iterdir()
        )

    @contextmanager
    def held(self) -> Iterator[None]:
        """Wait until no other run of this lineage is under way."""
        with self._explained():
            self._root.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self._root / "lock")
            try:
                lock.acquire(0)
            except Timeout:
                say(f"Waiting for another run that trains the same model, in {self._root}.")
                lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def latest(self, rounds: int, suffices: Callable[[int, Journal], bool]) -> Journal:
        """The journal of the last round up to `rounds` that a run can go on from; it may
        be empty.
        """
        saved = (int(folder.name.removeprefix("round-")) for folder in self._root.glob("round-*"))
        for t in sorted((t for t in saved if t <= rounds), reverse=True):
            try:
                journal = Journal.read(self.folder(t) / _JOURNAL)
            except (OSError, ValueError):
                continue
            if suffices(t, journal):
                return journal
        return Journal()

    @contextmanager
    def writing(self, t: int, journal: Journal, save: Callable[[Path], None]) -> Iterator[Path]:
        """Save round t.

        The block is given the folder with the weights, and may add to the journal.
        """
        partial = self._root / "partial"
        with self._explained():
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            if t:
                save(partial)
        yield partial
        with self._explained():
            journal.write(partial / _JOURNAL)
            for path in partial.iterdir():  # so that a power cut cannot leave empty files in place
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            if (self.folder(t) / _KEPT).exists():
                _add_readings(journal, partial, self.folder(t))
                shutil.rmtree(partial)
            else:
                shutil.rmtree(self.folder(t), ignore_errors=True)
                partial.rename(self.folder(t))
            if self._keep == "all" and t:
                (self.folder(t) / _KEPT).touch()
            if t and not (self.folder(t - 1) / _KEPT).exists():
                shutil.rmtree(self.folder(t - 1), ignore_errors=True)

    def finish(self, t: int) -> None:
        """Keep the last round's weights, or drop them.

        Its journal stays, since it is not stored yet.
        """
        folder = self.folder(t)
        if self._keep != "none" and self.has_weights(t):
            (folder / _KEPT).touch()
        elif not (folder / _KEPT).exists():
            (bare := self._root / "partial").mkdir(exist_ok=True)
            shutil.copy(folder / _JOURNAL, bare)
            shutil.rmtree(folder)
            bare.rename(folder)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, TrackerError) as error:
            free = shutil.disk_usage(
                next(folder for folder in self._root.parents if folder.exists())
            ).free
            shutil.rmtree(self._root / "partial", ignore_errors=True)
            cause: Any = error.strerror if isinstance(error, OSError) else error
            raise TrackerError(
                f"a round cannot be saved in {self._root} ({cause}); that disk has {size(free)} "
                "free. Make room or move TRACKER_HOME, and the same launch goes on from the last "
                "saved round"
            ) from None


def _add_readings(journal: Journal, partial: Path, kept: Path) -> None:
    """Add a run's questionnaires to the journal of a kept round, if it trained the same model."""
    old = Journal.read(kept / _JOURNAL)
    if old.losses == journal.losses and journal.readings.keys() - old.readings.keys():
        replace(old, readings=journal.readings | old.readings).write(partial / _JOURNAL)
        (partial / _JOURNAL).replace(kept / _JOURNAL)
