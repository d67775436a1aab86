"""Pairs each treated run with the run that it is compared with."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from tracker.analysis.answer import ComparisonRequest, query_rows
from tracker.analysis.audience import Note, advice
from tracker.core.rows import Row
from tracker.core.text import count
from tracker.engine.instruments import effects
from tracker.kinds.instrument.compare.blocks import PROFILED, Blocks, among, profiles_of
from tracker.kinds.instrument.compare.labels import UNTREATED, is_treated, labels
from tracker.store.database import Database

_model_and_asking = itemgetter("instrument_id", "asking_id", "subject_id")
_all_but_steering = itemgetter("instrument_id", "unsteered_id")
_dosing = itemgetter("instrument_id", "unsteered_id", "dosing_id")
_FOR_A_BASELINE = (
    'Add "" to the personas or adapters, or 0 to the doses, or give --baseline. A server\'s model '
    "must not have changed between the two. Checkpoints of a whole model are compared with the "
    "first that the same launch read from their folder."
)
Line = tuple[str, list[tuple[float, Row]]]  # a label, and each run with its step or dose


class Pair(NamedTuple):
    """A run, the one that it is compared with, and what each is called in their table."""

    heading: str
    run: Row
    baseline: Row
    label: str
    baseline_label: str


class Treated:
    """The treated runs among the chosen. Their untreated runs are looked for in the whole history.

    `pairs` and `poll_pairs` have those that have one, and `alone` the others. `needed` has all runs
    that they name. `trainings` tells apart the series of checkpoints that one folder has held.
    """

    def __init__(self, db: Database, request: ComparisonRequest, polls: bool | None) -> None:
        self.blocks = Blocks(db, request, polls)
        self.chosen = [run for block in self.blocks.runs.values() for run in block]
        query = f"{PROFILED} SELECT * FROM profiled WHERE dose = 0 ORDER BY run_id"
        unsteered = query_rows(db, query) if any(map(is_treated, self.chosen)) else []
        self._unsteered = {_all_but_steering(run): run for run in unsteered}
        self._untreated = {_model_and_asking(run): run for run in unsteered if not is_treated(run)}
        self._series: dict[Any, list[Row]] = {}
        for run in filter(_is_bare_checkpoint, unsteered):
            self._series.setdefault(_model_and_asking(run), []).append(run)
        stepped = among(run for run in self.chosen if run["step"] is not None)
        self.trainings = {
            row["run_id"]: row["spec"].get("names", {}).get("training")
            for row in query_rows(db, f"SELECT run_id, spec FROM runs WHERE {stepped}")
        }
        self.alone: list[Row] = []
        baselines = self.blocks.baselines() if self.blocks.baseline else None
        pairs = [
            pair
            for heading, block in self.blocks.runs.items()
            for pair in self._paired(heading, block, baselines)
        ]
        self.pairs = [pair for pair in pairs if pair.run["kind"] != "poll"]
        self.poll_pairs = [pair for pair in pairs if pair.run["kind"] == "poll"]
        self.needed = [*self.chosen, *(pair.baseline for pair in pairs)]
        self.needed += filter(None, map(self.unsteered, self.chosen))
        scored = self.needed + self.blocks.controls
        self.profiles = profiles_of(db, scored)
        if any(run["kind"] == "poll" and run["dose"] for run in self.chosen):
            self.profiles |= _similarities(db, scored)

    def left_alone(self) -> Iterator[str]:
        """Say how many treated runs have nothing to be compared with, if any."""
        if self.alone:
            yield Note(
                f"Left out: {count(len(self.alone), 'treated run')} whose model has no "
                "untreated run that was asked in the same way." + advice(_FOR_A_BASELINE)
            )

    def unsteered(self, run: Row) -> Row | None:
        """The run that differs from a steered one only in having no dose."""
        return self._unsteered.get(_all_but_steering(run)) if run["dose"] else None

    def controls(self, run: Row) -> list[list[Row]]:
        """The runs of each random direction that was dosed as this steered run was."""
        own = [each for each in self.blocks.controls if _dosing(each) == _dosing(run)]
        own.sort(key=itemgetter("control", "dose"))
        return [list(runs) for _, runs in groupby(own, itemgetter("control"))]

    def dosed(self, run: Row) -> effects.Dosed:
        """A run as the engine takes it to judge a dose."""
        contrasts = {
            name: np.nan if row["contrast"] is None else row["contrast"]
            for name, row in self.profiles.get(run["run_id"], {}).items()
        }
        return effects.Dosed(run["dose"], run["mean_pmass"], run["audit_ok"], contrasts)

    def coherent(self, run: Row) -> bool | None:
        """Whether a dose left the model able to answer. None if there is no dose to judge."""
        other = self.unsteered(run)
        return self.dosed(run).is_coherent(self.dosed(other)) if other else None

    def counts(self, run: Row) -> bool:
        """Whether a run passed its audit, and any dose left it coherent."""
        return run["audit_ok"] and self.coherent(run) is not False

    def lines(self, pairs: list[Pair], axis: str) -> list[Line]:
        """The series along "step" or "dose". Each includes the run without that treatment."""
        found: dict[Any, dict[float, Row]] = {}
        for _, run, base, *_ in pairs:
            if axis == "dose" and (unsteered := self.unsteered(run)):
                line = found.setdefault((run["unsteered_id"], run["vector_id"]), {0.0: unsteered})
                line[run["dose"]] = run
            elif axis == "step" and run["step"] is not None:
                starts = all(base[key] == run[key] for key in ("subject_id", "system", "dose"))
                shared = (run[k] for k in ("subject_id", "series", "system", "vector_id", "dose"))
                key = base["run_id"], self.trainings.get(run["run_id"]), *shared
                line = found.setdefault(key, {base["step"] or 0: base} if starts else {})
                line[run["step"]] = run
        lines = [line for line in found.values() if len(line) > 1]
        names = labels([list(line.values())[-1] for line in lines], axis)
        return [(name, sorted(line.items())) for name, line in zip(names, lines, strict=True)]

    def _baseline(self, run: Row) -> Row | None:
        if not is_treated(run):
            return run
        if _is_in_a_series(run):
            return self._first_checkpoint(run)
        return self._untreated.get(_model_and_asking(run))

    def _first_checkpoint(self, run: Row) -> Row | None:
        """Checkpoints of a whole model have no untreated run, and are compared with their first.

        A series is the checkpoints of one folder in one launch, which share a `subject_id`, or the
        revisions of one model on a hub. No step may stand for two models.
        """
        series = self._series.get(_model_and_asking(run), [])
        models = {(other["step"], other["revision"]) for other in series}
        is_lone = len(models) < 2 and _is_bare_checkpoint(run)
        if is_lone or len(models) > len({step for step, _ in models}):
            return None
        first = min(series, key=itemgetter("step", "run_id"), default=None)
        return run if first and first["step"] == run["step"] and _is_bare_checkpoint(run) else first

    def _paired(self, heading: str, block: list[Row], given: dict[str, Row] | None) -> list[Pair]:
        """The pairs of one block. `given` has the baselines that the user named, by heading."""
        found = []
        for run in sorted(block, key=in_order):
            base = self._baseline(run) if given is None else given.get(heading)
            if base is None or _confounds(run, base):
                self.alone.append(run)
            elif base["run_id"] != run["run_id"]:
                found.append((run | {"kind": block[0]["kind"]}, base))
        every = {run["run_id"]: run for pair in found for run in pair}
        own = labels(list(every.values()))
        names = {
            run_id: f"{name} {run_id[:8]}" if own.count(name) > 1 else name
            for run_id, name in zip(every, own, strict=True)
        }
        against = {key: "the untreated model" for key, name in names.items() if name == UNTREATED}
        return [
            Pair(heading, run, base, names[run["run_id"]], (names | against)[base["run_id"]])
            for run, base in found
        ]


def _similarities(db: Database, runs: list[Row]) -> dict[str, dict[str, Row]]:
    """What a vector is judged by on a poll: each population's js_similarity, as its contrast."""
    query = f"""SELECT run_id, population, js_similarity AS contrast
        FROM poll_score JOIN run USING (run_key) WHERE {among(runs)} ORDER BY run_id, population"""
    return {
        run_id: {row["population"]: row for row in own}
        for run_id, own in groupby(query_rows(db, query), itemgetter("run_id"))
    }


def in_order(run: Row) -> tuple[Any, ...]:
    """The key by which treatments are listed: model, step, adapter, vector, persona and dose."""
    persona = run["persona"] if run["system"] is not None else ""
    model, others = (
        [run[key] or "" for key in keys]
        for keys in (("subject", "series"), ("adapter", "vector_id"))
    )
    return *model, run["step"] or 0, *others, persona, run["dose"], run["run_id"]


def _confounds(run: Row, base: Row) -> bool:
    """Whether a treated run differs from its baseline in the model behind a server's name too."""
    server = itemgetter("base_url", "model")
    same_name = bool(run["base_url"]) and server(run) == server(base)
    return same_name and run["subject_id"] != base["subject_id"] and run["system"] != base["system"]


def _is_in_a_series(run: Row) -> bool:
    """Whether a run read a checkpoint of a whole model, whose start is not known."""
    return run["series"] == run["subject"]


def _is_bare_checkpoint(run: Row) -> bool:
    return _is_in_a_series(run) and run["system"] is None and not run["dose"]
