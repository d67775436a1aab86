"""Reading one of TensorBoard's event files.

A file is a sequence of records: a length, its checksum, an `Event`, and its checksum. The events
are parsed by TensorBoard's own classes. Its reader of records is not used, because it is slow
without TensorFlow, and stops without a word where a file is cut.
"""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import google_crc32c
from google.protobuf.json_format import MessageToDict
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboard.util.tensor_util import make_ndarray

from tracker import settings
from tracker.core.rows import Row
from tracker.errors import InputError
from tracker.kinds.external.logs.log import Series, conflicts, same, typed
from tracker.specs.files import opening

_HEAD, _CHECKSUM = struct.Struct("<QI"), struct.Struct("<I")
_TABLE_ROW = re.compile(r"(?m)^\|([^|\n]+)\|(.*)\|$")


@dataclass
class Stretch:
    """The events of one file, up to where its steps go back or its settings change."""

    started: float
    ended: float
    params: Row = field(default_factory=dict)
    series: Series = field(default_factory=dict)
    superseded: list[tuple[str, int, float]] = field(default_factory=list)
    purge_from: int | None = None  # the writer's `purge_step`
    others: dict[str, None] = field(default_factory=dict)  # what is no scalar, by name
    cut: str | None = None  # how its file breaks off


class _BrokenOff(Exception):
    pass


def begins_as_events(head: bytes) -> bool:
    """Whether a file's first bytes are a length and its checksum."""
    return len(head) >= _HEAD.size and _HEAD.unpack_from(head)[1] == _checksum(head[:8])


def _checksum(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _records(path: Path) -> Iterator[bytes]:
    size, done = path.stat().st_size, 0  # what a running job adds meanwhile is for the next import

    def broken(how: str) -> _BrokenOff:
        return _BrokenOff(f"is {how} after byte {done:,} of {size:,}")

    with path.open("rb") as file:
        while done < size:
            if len(head := file.read(_HEAD.size)) < _HEAD.size:
                raise broken("cut short")
            length, checksum = _HEAD.unpack(head)
            if checksum != _checksum(head[:8]):
                raise broken("damaged")
            if done + length + 16 > size:
                raise broken("cut short")
            data = file.read(length)
            if _CHECKSUM.unpack(file.read(4))[0] != _checksum(data):
                raise broken("damaged")
            done += length + 16
            yield data


def read(path: Path, most_events: int | None = None) -> list[Stretch]:
    """The stretches of a file. Most files have one."""
    reader = _Reader(path)
    with opening(path, settings.TABLE_BYTES):
        try:
            for data in islice(_records(path), most_events):
                reader.add(Event.FromString(data))
        except _BrokenOff as how:
            if not any(each.series for each in reader.stretches):
                raise InputError(f"{path}: this event file {how}, before any scalar") from None
            reader.stretches[-1].cut = f"{path.name} {how}"
    return reader.stretches


class _Reader:
    def __init__(self, path: Path) -> None:
        self.stretches: list[Stretch] = []
        self._path, self._points, self._most = path, 0, settings.POINTS.value
        self._plugins: dict[str, str] = {}  # only a tag's first value need name its plug-in

    def add(self, event: Any) -> None:
        time, kind = event.wall_time, event.WhichOneof("what")
        if not self.stretches:
            self.stretches.append(Stretch(time, time))
        if kind == "summary":
            for value in event.summary.value:
                if (form := value.WhichOneof("value")) == "simple_value":
                    self._add_point(value.tag, event.step, value.simple_value, time)
                else:
                    self._add_other(value, form, event.step, time)
        elif kind == "session_log" and event.session_log.status == SessionLog.START:
            self._begin(time).purge_from = event.step
        elif kind in ("graph_def", "meta_graph_def"):
            self.stretches[-1].others["the graph"] = None

    def _begin(self, time: float) -> Stretch:
        if (last := self.stretches[-1]).series:
            self.stretches.append(Stretch(time, time, dict(last.params)))
        return self.stretches[-1]

    def _add_point(self, tag: str, step: int, value: float, time: float) -> None:
        stretch = self.stretches[-1]
        if (points := stretch.series.get(tag)) and step in points:
            if step < next(reversed(points)):
                stretch = self._begin(time)
            elif not same(points[step], value):
                stretch.superseded.append((tag, step, points[step]))
        stretch.series.setdefault(tag, {})[step] = value
        stretch.ended, self._points = time, self._points + 1
        if self._points > self._most:
            settings.POINTS.check(self._points, str(self._path))

    def _add_other(self, value: Any, form: str | None, step: int, time: float) -> None:
        tag, about = value.tag, value.metadata.plugin_data
        plugin = self._plugins.setdefault(tag, about.plugin_name)
        if plugin == "hparams":
            start = HParamsPluginData.FromString(about.content).session_start_info
            self._add_params({k: _whole(MessageToDict(x)) for k, x in start.hparams.items()}, time)
        elif plugin == "text" and (params := _settings_in(tag, value.tensor.string_val)):
            self._add_params(params, time)
        elif form == "tensor" and plugin in ("scalars", "") and (one := _number(value.tensor)):
            self._add_point(tag, step, one[0], time)
        else:
            self.stretches[-1].others[tag.removesuffix("/text_summary")] = None

    def _add_params(self, params: Row, time: float) -> None:
        stretch = self.stretches[-1]
        (self._begin(time) if conflicts(stretch.params, params) else stretch).params.update(params)


def _number(tensor: Any) -> list[float]:
    """The number in a tensor that has exactly one, in a list."""
    with suppress(TypeError, ValueError, KeyError):
        if (array := make_ndarray(tensor)).size == 1 and array.dtype.kind in "biuf":
            return [float(array.item())]
    return []


def _whole(value: Any) -> Any:
    """TensorBoard keeps every number among hyperparameters as a float."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _settings_in(tag: str, texts: Any) -> Row:
    """Settings that were logged as text: as JSON by a Trainer, or as a table by CleanRL."""
    name = tag.removesuffix("/text_summary")
    if name not in ("args", "config", "model_config", "hparams", "hyperparameters") or not texts:
        return {}
    text = texts[0].decode(errors="replace")
    if not isinstance(found := typed(text), dict):
        found = {key.strip(): typed(x.strip()) for key, x in _TABLE_ROW.findall(text)[2:]}
    return {name: found} if found and name == "model_config" else found
