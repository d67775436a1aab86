"""What every reader makes of a log, whatever its format."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tracker import settings
from tracker.core.rows import Row
from tracker.core.text import listing
from tracker.errors import InputError
from tracker.specs.files import table_file

Series = dict[str, dict[int, float]]  # each series' values by their steps

# A training that is resumed, or given more steps, may change these settings.
RESUMING = frozenset(
    {"max_steps", "num_train_epochs", "resume_from_checkpoint", "logging_dir", "ckpt_path"}
    | {"overwrite_output_dir", "max_epochs", "epochs", "resume", "local_rank"}
)
_COUNTERS = ("epoch", "global_step")  # which a Trainer adds to all that it logs


@dataclass
class Log:
    """One training or evaluation, read from one file or from several."""

    format: str
    place: Path  # the training's folder, or the evaluation's file
    # Hashes of how the log begins, which stay the same as it grows. It has one for each file that
    # it was joined from. Different trainings may share one.
    origins: list[str]
    name: str | None = None  # "{}", which is the default, stands for its place
    params: Row = field(default_factory=dict)
    results: Row = field(default_factory=dict)
    series: Series = field(default_factory=dict)
    # The points (name, step, value) that gave way to later ones, as after a restart.
    superseded: list[tuple[str, int, float]] = field(default_factory=list)
    progress: float = 0  # a number that rises as the log grows
    ended: bool = False  # whether its results are final
    is_editable: bool = False  # whether its origin is an id, under which its results may be revised
    started: float | None = None  # in seconds since 1970
    seconds: float | None = None
    versions: dict[str, str] = field(default_factory=dict)  # of the packages that wrote it
    recorded_as: str | None = None  # the id of a run that was recorded during this training
    error: str | None = None  # why it counts as a failed run
    incomplete: str | None = None  # why it holds less than a whole run would
    remarks: list[str] = field(default_factory=list)  # clauses that say what was not imported

    def add_point(self, name: str, step: int, value: float) -> None:
        """Add a point. A step keeps its last value."""
        points = self.series.setdefault(name, {})
        if step in points and not same(points[step], value):
            self.superseded.append((name, step, points[step]))
        points[step] = value

    def add_result(self, name: str, value: Any) -> None:
        """Add a result. If its name is taken, it gets a number."""
        own, n = name, 1
        while own in self.results:
            own = f"{name}.{(n := n + 1)}"
        self.results[own] = value

    def add_after_training(self, name: str, value: float) -> None:
        """Add what a Trainer logged after its end, and under its last step.

        It may describe the best checkpoint or other data, so it is no point of the curve.
        """
        if name.removeprefix("train/") not in _COUNTERS:
            self.add_result(f"after_training.{name}", value)

    def leave_out(self, what: str, names: Iterable[str]) -> None:
        """Note that the values of these names are not imported, if there are any."""
        if found := [f"{name:.80}" for name in dict.fromkeys(names)]:
            self.remarks.append(f"{what} are not imported: {listing(found, 8)}")

    @property
    def n_points(self) -> int:
        return sum(map(len, self.series.values()))


def same(first: Any, second: Any) -> bool:
    """Whether two values are equal. NaN equals itself, and None, as which it is stored."""
    return first == second or all(x is None or x != x for x in (first, second))


def conflicts(first: Row, second: Row) -> set[str]:
    """The names that have different values in two tables."""
    return {name for name in first.keys() & second.keys() if not same(first[name], second[name])}


def read_json(path: Path) -> Any:
    """Parse a JSON file, which may be compressed. It may hold NaN, as Python writes it."""
    with table_file(path) as file:
        settings.JSON_BYTES.check(file.content.stat().st_size, str(path))
        return parse_json(file.content.read_text(encoding="utf-8-sig"), str(path))


def parse_json(text: str | bytes, source: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        at_the_end = error.msg.startswith("Unterminated") or not error.doc[error.pos :].strip()
        cause = f"{error.msg.removesuffix(' at')} at line {error.lineno:,}"
        state = "is cut short" if at_the_end else "is not valid JSON"
        raise InputError(
            f"{source}: this file {f'{state} ({cause})' if error.doc.strip() else 'is empty'}"
        ) from None
    except RecursionError:
        raise InputError(f"{source}: this is nested too deeply") from None


def typed(text: Any) -> Any:
    """A value that was written as text, as the number, boolean or list that it spells."""
    if not isinstance(text, str):
        return text
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except (ValueError, RecursionError):
        return text
