"""Readings made elsewhere: JSON Lines of `id`, `frame`, `lp` and optionally `sample`."""

import math
from collections.abc import Iterable, Mapping
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from tracker import settings
from tracker.core.messages import warn
from tracker.core.text import storable, suggest
from tracker.engine.instruments.frames import order, possible_poll_frames
from tracker.engine.instruments.instrument import Instrument, Item
from tracker.engine.instruments.readings import MOST_MASS, Key, Reading
from tracker.errors import InputError
from tracker.specs.files import table_file
from tracker.specs.tables.grids import header_key
from tracker.specs.tables.json_files import records
from tracker.specs.tables.memory import MemoryTable
from tracker.specs.usage import unused_columns
from tracker.specs.validation import Text, Whole, validate


def _censored(value: Any) -> Any:
    """NaN, and OpenAI's mark for "very unlikely", are no measurements."""
    unknown = isinstance(value, str | float | int) and (
        math.isnan(float(value)) or float(value) == -9999
    )
    return None if unknown else value


class RecordedLine(BaseModel):
    id: Text
    frame: Annotated[str, BeforeValidator(lambda frame: header_key(str(frame)))]
    lp: list[Annotated[float | None, BeforeValidator(_censored)]]
    sample: Annotated[Whole, Field(ge=0)] = 0
    context: str | None = None
    thought: str | None = None


def read_readings(source: Path | MemoryTable, instrument: Instrument) -> list[Reading]:
    """Read and check a file or a DataFrame of recorded readings."""
    if isinstance(source, MemoryTable):
        return check_readings(source, source.records(), instrument)
    with table_file(source) as file:
        return check_readings(source, records(file), instrument)


def check_readings(
    source: object, rows: Iterable[tuple[int, Mapping[str, Any]]], instrument: Instrument
) -> list[Reading]:
    """Check numbered records against an instrument. Messages name their `source`.

    Every item needs every frame and sample that any has. Samples are renumbered from 0. A poll may
    be answered in part, and each of its questions in frames of its own.
    """
    ids, lines = [item.id for item in instrument.items], dict[Key, RecordedLine]()
    items = {item.id: item for item in instrument.items}
    keys = dict[str, Any]()
    for number, record in rows:
        keys |= record
        try:
            line = validate(RecordedLine, {header_key(key): value for key, value in record.items()})
            if line.id not in items:
                hint = suggest(line.id, ids)
                raise InputError(f"{instrument.name} has no item {line.id!r}. {hint}")
            repeated = (line.id, line.frame, line.sample) in lines
            _check(line, instrument, items[line.id], repeated)
        except InputError as error:
            raise InputError(f"{source}, row {number}: {error}") from None
        lines[line.id, line.frame, line.sample] = line
        settings.READINGS.check(len(lines), str(source))
    if not lines:
        raise InputError(f"{source}: it is empty")
    if unused := [key for key in keys if header_key(key) not in RecordedLine.model_fields]:
        warn(unused_columns(source, unused))

    frames = sorted({key[1] for key in lines}, key=instrument.frames.index)
    samples, readings = sorted({key[2] for key in lines}), []
    needed = "frame forward" if instrument.is_poll else "same frames"
    given = {key[:2] for key in lines} | {(key[0], "forward") for key in lines}
    for name, frame, (n, sample) in product(ids, frames, enumerate(samples)):
        if instrument.is_poll and (name, frame) not in given:
            continue
        if (found := lines.get((name, frame, sample))) is None:
            raise InputError(
                f"{source}: item {name} has no reading in the frame {frame}, sample {sample}. "
                f"Every item needs the {needed} and {'the same ' * instrument.is_poll}samples"
            )
        options = instrument.labels_of(items[name])
        labels = [options[k] for k in order(items[name], frame, len(options))]
        readings.append(Reading(name, frame, n, found.context, found.thought, labels, found.lp))
    return readings


def _check(line: RecordedLine, instrument: Instrument, own: Item, repeated: bool) -> None:
    item, M = f"item {line.id}", len(instrument.labels_of(own))
    frames = possible_poll_frames(own) if instrument.is_poll else instrument.frames
    if line.frame not in frames:
        hint = suggest(line.frame, frames)
        raise InputError(f"{item} has no frame {line.frame!r}. {hint}")
    if repeated:
        raise InputError(f"{item} is repeated, in the frame {line.frame} and sample {line.sample}")
    if len(line.lp) != M:
        raise InputError(f"{item} has {len(line.lp)} values in lp, and there are {M} answers")
    if sum(math.exp(min(lp, 1)) for lp in line.lp if lp is not None) > MOST_MASS:
        raise InputError(
            f"{item}: its probabilities add up to more than 1. lp takes natural logarithms of "
            "probabilities, not logits or the probabilities themselves"
        )
    storable(f"{line.context}{line.thought}", item)
