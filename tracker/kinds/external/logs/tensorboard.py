"""Joining TensorBoard's event files into trainings.

A job writes a new file each time that it starts. A file whose steps go on from an earlier one's
resumes that training. One that starts over, or that has other settings, is another training.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tracker.core.text import digest
from tracker.errors import InputError
from tracker.kinds.external.logs import events
from tracker.kinds.external.logs.events import Stretch
from tracker.kinds.external.logs.log import RESUMING, Log, conflicts, same

FORMAT = "tensorboard"

_FIRST_EVENTS = 40  # which tell what wrote a file
_DATED = re.compile(r"[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d_.*")
_OF_HPARAMS = re.compile(r"\d{10}\.\d+")


class Part(NamedTuple):
    """An event file, with the folder of its training and the form of its series' names."""

    path: Path
    folder: Path
    naming: str = "{}"


def part_of(path: Path) -> Part:
    """Find a file's training. Several writers spread one training over folders."""
    folder, above = path.parent, path.parent.parent
    if folder.name in ("train", "validation"):  # Keras
        return Part(path, above, folder.name + "/{}")
    if above.name == "runs" and _DATED.fullmatch(folder.name):  # a Trainer's, for each start
        is_a_trainers = any(map(_has_training_arguments, folder.glob("*tfevents*")))
        return Part(path, above.parent if is_a_trainers else folder)
    if next(above.glob("*tfevents*"), None):
        tags = {tag for each in events.read(path, _FIRST_EVENTS) for tag in each.series}
        if len(tags) == 1 and (found := _added_together(folder.name, *tags)):
            return Part(path, above, found)
        if _OF_HPARAMS.fullmatch(folder.name):
            trials = [each for each in above.iterdir() if _OF_HPARAMS.fullmatch(each.name)]
            return Part(path, folder) if trials[1:] else Part(path, above, "hparams/{}")
    return Part(path, folder)


def _has_training_arguments(path: Path) -> bool:
    with suppress(InputError):  # which is reported when that file is read in full
        return any("output_dir" in each.params for each in events.read(path, _FIRST_EVENTS))
    return False


def _added_together(folder: str, tag: str) -> str | None:
    """PyTorch's `add_scalars` writes each of its series, under one tag, into a folder TAG_NAME."""
    name = folder.removeprefix(tag.replace("/", "_") + "_")
    return "{}/" + name if name != folder else None


def stretches_of(part: Part) -> list[Stretch]:
    def named(tag: str) -> str:
        return part.naming.replace("{}", tag, 1)

    for each in (found := events.read(part.path)):
        each.series = {named(tag): points for tag, points in each.series.items()}
        each.superseded = [(named(tag), step, value) for tag, step, value in each.superseded]
    return found


def trainings(folder: Path, stretches: Iterable[Stretch]) -> Iterator[Log]:
    """Join the stretches of one folder's files, in the order in which they were written."""
    found: list[_Training] = []
    for stretch in sorted(stretches, key=lambda each: each.started):
        # After a new start, only the newest training with these settings can be the one resumed.
        fitting = (each for each in reversed(found) if each.has_settings_of(stretch))
        if not (training := next(fitting, None)) or not training.goes_on_in(stretch):
            found.append(training := _Training(folder, stretch.started))
        training.add(stretch)
    # A job that ended before it logged anything is no training.
    for n, training in enumerate([each for each in found if each.log.series] or found[:1], 1):
        log = training.log
        log.leave_out("summaries that are not scalars", training.others)
        if n > 1:
            log.name = f"{{}} ({n})"
            log.remarks.append(
                "its steps start over or its settings differ, so it is stored apart from the "
                "folder's earlier training"
            )
        yield log


class _Training:
    def __init__(self, folder: Path, started: float) -> None:
        self.log = Log(FORMAT, folder, [], started=started)
        self.others: dict[str, None] = {}
        self._started = self._ended = started

    def has_settings_of(self, stretch: Stretch) -> bool:
        return conflicts(self.log.params, stretch.params) <= RESUMING

    def goes_on_in(self, stretch: Stretch) -> bool:
        """Judge by the longest series that they share."""
        own = self.log.series
        if not (shared := [tag for tag in stretch.series if own.get(tag)]):
            return True
        tag = max(shared, key=lambda tag: (len(stretch.series[tag]), len(own[tag])))
        old, new = own[tag], stretch.series[tag]
        if all(step in old and same(old[step], value) for step, value in new.items()):
            return len(new) > 1 or next(iter(new)) > next(iter(old))  # a copy
        if stretch.started < self._ended:  # they were written at the same time
            return old.keys().isdisjoint(new)
        first, *second = islice(new, 2)
        # A job that logs every 50 steps and begins at step 50 has not resumed anything.
        return first > max(next(iter(old)), second[0] - first if second else 0)

    def add(self, stretch: Stretch) -> None:
        log = self.log
        if stretch.started >= self._ended:
            self._drop_abandoned(stretch)
        is_after_the_end = self._is_after_the_end(stretch)
        for tag, points in stretch.series.items():
            if is_after_the_end:
                log.add_after_training(tag, *points.values())
                continue
            if tag not in log.series:
                log.series[tag] = points
                continue
            for step, value in points.items():
                log.add_point(tag, step, value)
        for tag, points in islice(stretch.series.items(), 1):
            log.origins.append(digest([stretch.started, next(iter(points.items())), tag]))
        log.params |= stretch.params
        log.superseded += stretch.superseded
        log.progress += sum(map(len, stretch.series.values())) + len(stretch.superseded)
        log.progress += bool(stretch.params)
        self.others |= stretch.others
        self._ended = max(self._ended, stretch.ended)
        log.seconds = self._ended - self._started
        if stretch.series:
            if log.incomplete:  # as a job leaves its file when it is killed
                log.remarks.append(f"{log.incomplete}, and a later file goes on from it")
            log.incomplete = stretch.cut

    def _is_after_the_end(self, stretch: Stretch) -> bool:
        """A Trainer closes its file with its totals, and writes a later evaluation to a new one."""
        end = [*self.log.series.get("train/train_loss", ())][-1:]
        return bool(end) and all([*points] == end for points in stretch.series.values())

    def _drop_abandoned(self, stretch: Stretch) -> None:
        """Drop what was logged after the checkpoint from which a job resumed."""
        for tag in self.log.series if stretch.purge_from is not None else stretch.series:
            old, new = self.log.series.get(tag), stretch.series.get(tag, {})
            first = stretch.purge_from
            # One point may be an evaluation of an early checkpoint, which abandons nothing.
            if first is None and old and len(new) > 1 and next(iter(new)) > next(iter(old)):
                first = next(iter(new))
            while old and first is not None and next(reversed(old)) >= first:
                step, value = old.popitem()
                if step not in new or not same(new[step], value):
                    self.log.superseded.append((tag, step, value))
