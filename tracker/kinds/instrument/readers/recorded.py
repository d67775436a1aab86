"""The reader type `recorded`: readings that were made elsewhere, and saved in a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tracker.core.rows import Row
from tracker.core.text import digest
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.readings import Reading
from tracker.errors import InputError, TrackerError
from tracker.kinds.instrument.readers.base import Name, Planning, ReaderType, Resolved
from tracker.specs.files import locate


class RecordedReader(ReaderType):
    path: Name
    model: Name | None = None

    asks = False

    def frames(self, planning: Planning, instrument: Instrument) -> tuple[Sequence[str], str]:
        return list(dict.fromkeys(r.frame for r in self._readings(planning, instrument))), self.path

    def resolve(self, planning: Planning, instrument: Instrument, frames: list[str]) -> Resolved:
        readings = [each for each in self._readings(planning, instrument) if each.frame in frames]
        data = digest([reading[:-2] for reading in readings])  # they name no server
        planning.inputs[data] = readings
        model = self.model or Path(self.path).stem
        if (first := planning.kept.setdefault(data, model)) != model:
            raise InputError(
                f"{self.path}: the same readings would stand for both {first} and {model}. To pair "
                "files with names, write a [[reader]] table for each"
            )
        settings = {"type": self.type, "data": data, "samples": readings[-1].sample + 1}
        named = {"model": self.model} if self.model else {}
        return Resolved(settings | named, {"readings": data, "model": model})

    @classmethod
    def at_hand(cls, settings: Row, options: Row, kept: dict[Any, Any]) -> Row:
        raise TrackerError("its readings were recorded elsewhere")

    def _readings(self, planning: Planning, instrument: Instrument) -> list[Reading]:
        from tracker.kinds.instrument.files.readings import read_readings

        if (key := (self.path, id(instrument))) not in planning.kept:
            planning.kept[key] = read_readings(locate(planning.folder, self.path), instrument)
        return planning.kept[key]
