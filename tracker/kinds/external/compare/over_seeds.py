"""Each setting's results and series, averaged over its seeds."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from tracker.core.rows import Row
from tracker.engine import seeds as over
from tracker.engine.numerics import Floats
from tracker.kinds.external.seeds import Setting
from tracker.store.database import Database
from tracker.store.readonly import fetch

RESULT, SERIES = "result", "series"
COLUMNS = (
    *("experiment", "setting", "measure", "kind", "step", "seeds", "mean", "sd", "ci_low"),
    *("ci_high", "diverged", "failed", "missing", "repeats", "failed_checks"),
)


def is_finite(value: Any) -> bool:
    return value is not None and math.isfinite(value)


@dataclass
class Average:
    """One result of a setting, or the end of one series, over the setting's seeds."""

    setting: Setting
    kind: str
    name: str
    values: dict[str, float] = field(default_factory=dict)  # by seed, where it is finite
    diverged: list[str] = field(default_factory=list)  # the seeds where it is NaN or infinite
    step: int | None = None  # of a series: the last that all of its seeds reached
    longest: int | None = None  # and the last that any reached
    is_share: bool = False  # whether it is True or False for each seed
    mean: float = math.nan
    sd: float = math.nan
    low: float = math.nan
    high: float = math.nan

    def settle(self) -> None:
        """Compute the mean and its interval from the values."""
        values = list(self.values.values())
        if len(values) == 1:
            self.mean = values[0]
        elif values:
            self.mean, self.sd, self.low, self.high = map(float, over.over_seeds(np.array(values)))
            if self.is_share:
                self.low, self.high = over.share_interval(int(sum(values)), len(values))

    def row(self) -> list[Any]:
        """Its values for `COLUMNS`."""
        own, numbers = self.setting, (self.mean, self.sd, self.low, self.high)
        return [
            *(own.experiment, own.label, self.name, self.kind, self.step, len(self.values)),
            *(x if x == x else None for x in numbers),
            len(self.diverged),
            len(own.failed),
            len(own.runs) - len(self.values) - len(self.diverged),
            sum(map(len, own.repeats.values())),
            sum(run.audit_ok is False for run in own.runs.values()),
        ]


class Band(NamedTuple):
    """A setting's series: the mean where all its seeds have points, and what lies outside that."""

    steps: Floats
    mean: over.Mean | None
    beyond: list[over.Curve]  # single seeds, before and after the steps that all of them share
    diverged: list[over.Curve]  # seeds that end in NaN or an infinity, as far as they are finite


def averages(
    db: Database, settings: Sequence[Setting], results: Sequence[Row], series: Sequence[Row]
) -> list[Average]:
    """Average the rows of `run_results`, and the rows that sum up each run's series."""
    by_run: dict[str, list[tuple[str, str, Row]]] = defaultdict(list)
    for row in results:
        if row["value"] is not None or row["text"] is None:  # a number, a boolean or NaN
            by_run[row["run_id"]].append((RESULT, row["key"], row))
    for row in series:
        by_run[row["run_id"]].append((SERIES, row["series"], row))
    return [each for setting in settings for each in _of_setting(db, setting, by_run)]


def _of_setting(
    db: Database, setting: Setting, by_run: dict[str, list[tuple[str, str, Row]]]
) -> Iterator[Average]:
    found: dict[tuple[str, str], Average] = {}
    ends: dict[str, set[int]] = defaultdict(set)
    for seed, run in setting.runs.items():
        for kind, name, row in by_run[run.run_id]:
            if not (average := found.get((kind, name))):
                average = found[kind, name] = Average(setting, kind, name, is_share=kind == RESULT)
            if not is_finite(value := row["value" if kind == RESULT else "last"]):
                average.diverged.append(seed)
                continue
            average.values[seed] = value
            if kind == RESULT:
                average.is_share &= row["text"] in ("true", "false")
            else:
                ends[name].add(row["last_step"])
    for name, steps in ends.items():
        found[SERIES, name].step, found[SERIES, name].longest = min(steps), max(steps)
    if uneven := [name for name, steps in ends.items() if len(steps) > 1]:
        every = points(db, setting, uneven)
        for name in uneven:
            _at_shared_end(found[SERIES, name], every)
    for _, average in sorted(found.items()):
        average.settle()
        yield average


def _at_shared_end(average: Average, every: dict[tuple[str, str], over.Curve]) -> None:
    """Read seeds of different lengths at one step. If they share none, their last values stay."""
    curves = [every[seed, average.name] for seed in average.values]
    if len(steps := over.shared_steps(curves)):
        values = over.at_steps(curves, steps[-1:])[:, 0].tolist()
        average.values = dict(zip(average.values, values, strict=True))
    else:
        average.step = None


def points(
    db: Database, setting: Setting, names: Sequence[str]
) -> dict[tuple[str, str], over.Curve]:
    """The finite points of a setting's series, by seed and name."""
    query = """SELECT key, step, value FROM run_metrics WHERE run_id = :run AND key IN :names
        AND abs(value) <= 1.7976931348623157e308 ORDER BY key, step"""
    found = {}
    for seed, run in setting.runs.items():
        rows = fetch(db, query, {"run": run.run_id, "names": list(names)}).rows
        for name, own in groupby(rows, itemgetter(0)):
            steps, values = np.array([row[1:] for row in own], dtype=float).T
            found[seed, name] = steps, values
    return found


def band(db: Database, average: Average) -> Band:
    """The mean curve of a series. The same seeds are in it at every step, so it has no jumps."""
    every = points(db, average.setting, [average.name])
    curves = [every[seed, average.name] for seed in average.values]
    diverged = [every[key] for seed in average.diverged if (key := (seed, average.name)) in every]
    if not curves or not len(steps := over.shared_steps(curves)):
        return Band(np.empty(0), None, curves, diverged)
    beyond = []
    for own, values in curves:
        if own[0] < steps[0]:
            beyond.append((own[own <= steps[0]], values[own <= steps[0]]))
        if own[-1] > steps[-1]:
            beyond.append((own[own >= steps[-1]], values[own >= steps[-1]]))
    return Band(steps, over.over_seeds(over.at_steps(curves, steps)), beyond, diverged)
