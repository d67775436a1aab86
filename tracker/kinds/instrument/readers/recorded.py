"""The reader type `recorded`: readings that were made elsewhere, given as a file or a DataFrame."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tracker.core.rows import Row
from tracker.core.text import digest
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.readings import Reading
from tracker.errors import InputError, TrackerError
from tracker.kinds.instrument.files.poll_answers import read_answers
from tracker.kinds.instrument.files.poll_questions import question_name
from tracker.kinds.instrument.files.readings import check_readings, read_readings
from tracker.kinds.instrument.readers.base import ReaderType, ResolvedReader
from tracker.kinds.instrument.store.readings import recorded_lines
from tracker.specs.files import locate
from tracker.specs.planning import Planning
from tracker.specs.validation import Name, TableOrText


class RecordedReader(ReaderType):
    """Readings from the file `path`, or from `data`: a DataFrame, or the id of stored readings."""

    path: Name | None = None
    data: TableOrText | None = None
    model: Name | None = None

    asks = False
    derived = ("samples",)

    def frames(self, planning: Planning, instrument: Instrument) -> tuple[Sequence[str], str]:
        frames = dict.fromkeys(reading.frame for reading in self._readings(planning, instrument))
        return sorted(frames, key=instrument.frames.index), str(self.path or self.data)

    def items(self, planning: Planning, instrument: Instrument, asked: Instrument) -> list[str]:
        """Recorded answers to a poll may cover a part of it."""
        have = {reading.item_id for reading in self._readings(planning, instrument)}
        if missing := [item for item in asked.items if item.id not in have]:
            first = question_name(missing[0].id, missing[0].prompts["forward"])
            lack = (
                f"{self.path or self.data} has no answer to {len(missing):,} of the "
                f"{len(asked.items):,} questions asked, such as {first}"
            )
            if len(missing) == len(asked.items):
                raise InputError(lack)
            planning.usage.remark(f"{lack}. They are left out.")
        return [item.id for item in asked.items if item.id in have]

    def resolve(
        self, planning: Planning, instrument: Instrument, frames: list[str]
    ) -> ResolvedReader:
        readings = [each for each in self._readings(planning, instrument) if each.frame in frames]
        data = digest([reading[:7] for reading in readings])  # they name no server
        planning.inputs[data] = readings
        model = self.model or self._name(planning, data)
        if (first := planning.cache.setdefault(data, model)) != model:
            raise InputError(
                f"{self.path or self.data}: the same readings would stand for both {first} and "
                f"{model}. To pair files with names, write a [[reader]] table for each"
            )
        settings = {"type": self.type, "data": data, "samples": readings[-1].sample + 1}
        named = {"model": self.model} if self.model else {}
        return ResolvedReader(settings | named, {"readings": data, "model": model})

    @classmethod
    def locate_model(cls, settings: Row, options: Row, cache: dict[Any, Any]) -> Row:
        raise TrackerError("its readings were recorded elsewhere")

    def _name(self, planning: Planning, data: str) -> str:
        """The model's name, where the spec does not say. Folders tell equal file names apart."""
        if self.path:
            path = Path(self.path)
            folders = [part for part in path.parent.parts if part not in ("..", "~", path.anchor)]
            return "/".join(
                [*(folders[-1:] if path.is_absolute() else folders), path.stem.removesuffix(".csv")]
            )
        return planning.cache.get((self.data, "model")) or f"readings-{data[:8]}"

    def _readings(self, planning: Planning, instrument: Instrument) -> list[Reading]:
        if (self.path is None) == (self.data is None):
            raise InputError(
                "recorded readings need either reader.path, which names a file, or reader.data, "
                "which takes a DataFrame"
            )
        if (key := (self.path, self.data, id(instrument))) not in planning.cache:
            if isinstance(self.data, str):
                planning.cache[self.data, "model"], lines = recorded_lines(
                    planning.address, self.type, self.data
                )
                planning.cache[key] = check_readings("reader.data", enumerate(lines, 1), instrument)
            else:
                source = self.data or locate(planning.folder, str(self.path))
                read = read_answers if instrument.is_poll else read_readings
                planning.cache[key] = read(source, instrument)
        return planning.cache[key]
