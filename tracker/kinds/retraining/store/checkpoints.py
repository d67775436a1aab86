"""The checkpoints of a long run: its finished rounds, kept as files so that it can resume.

A round's folder has the model that drew it, and a journal of the run so far. It is written under
another name and then renamed, so it is whole or absent. The journal has a checksum of its own and
holds that of the weights, so damage to either is noticed. A folder that a finished run keeps is
marked, and is replaced only if it is damaged.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from tracker.core.messages import say, warn
from tracker.core.rows import Row
from tracker.core.text import size
from tracker.engine.retraining.learner import Batch
from tracker.errors import TrackerError
from tracker.models import checksums
from tracker.models.sources import round_folder
from tracker.store.journal import snapshot
from tracker.store.journal.snapshot import Damaged

_JOURNAL, _KEPT = "journal.jsonl", "KEPT"
_LITTLE_ROOM = 100_000_000  # bytes


class SavedRound(NamedTuple):
    """A round's scored samples, the loss of the fit before it, and its texts' `Scorer.spacing`."""

    batch: Batch
    loss: float | None
    spacing: list[str] | None


@dataclass
class SavedRun:
    """What a checkpoint's journal holds: the `rounds` so far, and any questionnaires' `readings`.

    `weights` is the hash of the last round's weights, or None if they are not kept.
    """

    rounds: list[SavedRound] = field(default_factory=list)
    readings: dict[str, Row] = field(default_factory=dict)
    weights: str | None = None

    @property
    def losses(self) -> list[float | None]:
        return [each.loss for each in self.rounds]

    def to_parts(self) -> Row:
        parts: Row = {"weights": self.weights, "readings": self.readings}
        for t, (batch, loss, spacing) in enumerate(self.rounds):
            samples = {key: x.tolist() for key, x in vars(batch).items() if x is not None}
            parts[f"round {t}"] = {"samples": samples, "loss": loss, "spacing": spacing}
        return parts

    @classmethod
    def from_parts(cls, parts: Row) -> "SavedRun":
        saved = (part for key, part in parts.items() if key.startswith("round "))
        rounds = [SavedRound(Batch(**x["samples"]), x["loss"], x["spacing"]) for x in saved]
        return cls(rounds, parts["readings"], parts["weights"])


class Checkpoints:
    """The folders of one lineage of runs. `keep` is "last", "all" or "none"."""

    def __init__(self, weights_id: str, keep: str = "last") -> None:
        self.id, self._keep = weights_id, keep
        self._root = round_folder(weights_id, 0).parent

    def folder(self, t: int) -> Path:
        return round_folder(self.id, t)

    def rounds(self) -> list[int]:
        """The rounds that have a folder, from the last to the first."""
        names = (folder.name.removeprefix("round-") for folder in self._root.glob("round-*"))
        return sorted((int(name) for name in names if name.isdecimal()), reverse=True)

    def has_every_round(self, last: int) -> bool:
        """Whether the weights after each fit, up to round `last`, are on this machine."""
        return all(self.folder(t).exists() for t in range(1, last + 1))

    def journal(self, t: int) -> SavedRun:
        """Read round t's journal, or raise Damaged."""
        journal = SavedRun.from_parts(snapshot.read(self.folder(t) / _JOURNAL))
        if len(journal.rounds) != t + 1:
            raise Damaged(f"{_JOURNAL} is that of another round")
        return journal

    def check_weights(self, t: int, journal: SavedRun) -> None:
        """Raise Damaged unless round t's weights are those that its journal names."""
        if journal.weights and (change := checksums.change_in(self.folder(t), journal.weights)):
            raise Damaged(change)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Take the lineage's lock, waiting for any other run that holds it."""
        with self._explaining_errors():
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

    def longest_journal(self) -> SavedRun:
        """The longest journal that is sound, or an empty one."""
        for t in self.rounds():
            with suppress(Damaged):
                return self.journal(t)
        return SavedRun()

    def latest(self, rounds: int, suffices: Callable[[int, SavedRun], bool]) -> SavedRun:
        """The journal of the last sound round up to `rounds` from which a run can resume.

        It is empty if there is none. A damaged round is reported, and skipped.
        """
        for t in (t for t in self.rounds() if t <= rounds):
            try:
                if suffices(t, journal := self.journal(t)):
                    self.check_weights(t, journal)
                    return journal
            except Damaged as damage:
                warn(
                    f"The checkpoint {self.folder(t)} is damaged: {damage}. Training starts again "
                    "from the last sound round."
                )
        return SavedRun()

    @contextmanager
    def writing(self, t: int, journal: SavedRun, save: Callable[[Path], None]) -> Iterator[Path]:
        """Save round t.

        The block is given the folder with the weights, and may add to the journal.
        """
        partial, folder = self._root / "partial", self.folder(t)
        with self._explaining_errors():
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            if t:
                save(partial)
            journal.weights = checksums.write(partial) if t else None
        yield partial
        with self._explaining_errors():
            _write_journal(partial, journal)
            if not (folder / _KEPT).exists():
                _move_into_place(partial, folder)
            elif old := self._if_sound(t):
                _add_readings(journal, old, partial, folder)
                shutil.rmtree(partial)
            else:
                self._replace_damaged(t, journal, partial)
            if self._keep == "all" and t:
                (folder / _KEPT).touch()
            self._delete_before(t)

    def _delete_before(self, t: int) -> None:
        """Delete every earlier round that is not kept, since a killed run may have left one."""
        for earlier in self.rounds():
            if earlier < t and not (self.folder(earlier) / _KEPT).exists():
                shutil.rmtree(self.folder(earlier), ignore_errors=True)

    def _if_sound(self, t: int) -> SavedRun | None:
        with suppress(Damaged):
            self.check_weights(t, journal := self.journal(t))
            return journal
        return None

    def _replace_damaged(self, t: int, journal: SavedRun, partial: Path) -> None:
        """Move a damaged round aside, since its change may be wanted.

        The new one is kept for the earlier run only if it has the weights which that run saved.
        """
        folder, aside = self.folder(t), self._root / f"damaged-round-{t}"
        saved = [checksums.written(folder)]
        with suppress(Damaged):
            saved.append(self.journal(t).weights)
        if journal.weights in saved:
            (partial / _KEPT).touch()
        shutil.rmtree(aside, ignore_errors=True)
        folder.rename(aside)
        _move_into_place(partial, folder)
        say(f"Round {t} was trained again. Its damaged files are in {aside}, which can be deleted.")

    def finish(self, t: int, journal: SavedRun) -> None:
        """Keep the last round's weights, or drop them.

        Its journal stays, since the run is not stored yet.
        """
        folder = self.folder(t)
        with self._explaining_errors():
            if self._keep != "none":
                (folder / _KEPT).touch()
            elif not (folder / _KEPT).exists():
                shutil.rmtree(bare := self._root / "partial", ignore_errors=True)
                bare.mkdir()
                _write_journal(bare, replace(journal, weights=None))
                _move_into_place(bare, folder)
            self._delete_before(t)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, TrackerError) as error:
            free = shutil.disk_usage(
                next(folder for folder in self._root.parents if folder.exists())
            ).free
            shutil.rmtree(self._root / "partial", ignore_errors=True)
            cause = str(getattr(error, "strerror", None) or error)
            advice = (
                f"; that disk has {size(free)} free. Make room or move TRACKER_HOME, and the same"
                if free < _LITTLE_ROOM or re.search("space|quota", cause, re.IGNORECASE)
                else ". Once that is fixed, the same"
            )
            raise TrackerError(
                f"a round cannot be saved in {self._root} ({cause}){advice} launch goes on from "
                "the last saved round"
            ) from None


def _write_journal(folder: Path, journal: SavedRun) -> None:
    snapshot.write(folder / _JOURNAL, journal.to_parts())


def _move_into_place(partial: Path, folder: Path) -> None:
    for path in filter(Path.is_file, partial.rglob("*")):
        _flush(path)
    shutil.rmtree(folder, ignore_errors=True)
    partial.rename(folder)


def _flush(path: Path) -> None:
    """Write a file through to the disk, so that a power cut cannot leave it empty."""
    with path.open("r+b") as file:  # Windows flushes only a file that is open for writing
        os.fsync(file.fileno())


def _add_readings(journal: SavedRun, old: SavedRun, partial: Path, kept: Path) -> None:
    """Add a run's questionnaires to the journal of a kept round, if it trained the same model."""
    if old.losses == journal.losses and journal.readings.keys() - old.readings.keys():
        _write_journal(partial, replace(old, readings=journal.readings | old.readings))
        _flush(partial / _JOURNAL)
        (partial / _JOURNAL).replace(kept / _JOURNAL)
