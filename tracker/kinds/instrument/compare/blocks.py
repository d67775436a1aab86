"""Which profiles may be compared with which, and what each is called."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any

from tracker.analysis.answer import Answer, ComparisonRequest, UnmatchedOptionError, query_rows
from tracker.analysis.audience import Note, is_on_a_page
from tracker.core.rows import Row
from tracker.core.text import count, interval_cell, suggest
from tracker.engine.instruments.readings import NO_PERSONA
from tracker.errors import InputError
from tracker.kinds.instrument.compare.labels import is_treated, labels
from tracker.kinds.instrument.findings import audit_mark
from tracker.store.database import Database
from tracker.store.readonly import literal

# Materialized, and found through their own table, or SQLite would scan every landscape run too.
PROFILED = """\
WITH profiled AS MATERIALIZED (
  SELECT * FROM instrument_runs WHERE run_id IN (
    SELECT run_id FROM instrument_run x CROSS JOIN run r WHERE r.run_key = x.run_key)
)"""


class Blocks:
    """Sorts the chosen runs into blocks, within which profiles may be compared.

    `runs` has the chosen runs by their block's heading. Any row with a `run_id` names one.

    The `controls` of steering vectors are kept apart, and `request` leaves them out as well.
    `polls` chooses the runs of polls, those of questionnaires, or with None both.
    """

    def __init__(
        self, db: Database, request: ComparisonRequest, polls: bool | None = False
    ) -> None:
        self.request = request
        self.baseline, self.pooled = request.options.get("baseline"), request.options.get("pool")
        self.columns = "instrument_id" if self.pooled else "instrument_id, asking_id"
        query = f"""{PROFILED} SELECT r.*, i.kind, i.n_answers, i.human_scale_max, i.display
            FROM profiled r JOIN instruments i USING (instrument_id) {request.filters.clause()}
            ORDER BY r.instrument, r.version, {self.columns}, audit_ok DESC, subject,
            series NULLS FIRST, step NULLS FIRST, model, system NULLS FIRST, dose, run_id"""
        every = query_rows(db, query)
        found = [run for run in every if polls in (None, run["kind"] == "poll")]
        self._is_all = len(found) == len(every)
        self.controls = [run for run in found if run["control"]]
        if hidden := {run["run_id"] for run in self.controls}:
            found = [run for run in found if run["run_id"] not in hidden]
            self.request = replace(
                request, filters=replace(request.filters, without=sorted(hidden))
            )
        self._failures: dict[str, list[Row]] = {}
        failed = among(run for run in found if not run["audit_ok"])
        for row in query_rows(db, f"SELECT * FROM audit_verdicts WHERE NOT ok AND {failed}"):
            self._failures.setdefault(row["run_id"], []).append(row)
        ways = Counter(
            key[:2] for key in {(r["instrument_id"], r["asking"], r["asking_id"]) for r in found}
        )
        self.runs: dict[str, list[Row]] = {}
        self._headings, self._labels = {}, {}
        for run in found:
            if ways[run["instrument_id"], run["asking"]] > 1:  # they differ in something unnamed
                run["asking"] += f" #{run['asking_id'][:4]}"
            how = "settings pooled" if self.pooled else run["asking"]
            self._headings[run["run_id"]] = f"{run['instrument']}@{run['version']} ({how})"
            self.runs.setdefault(self.heading(run), []).append(run)
        for block in self.runs.values():
            mixed = len({run["asking_id"] for run in block}) > 1
            names = labels(block)
            if mixed:
                names = [f"{name} ({r['asking']})" for name, r in zip(names, block, strict=True)]
            times = Counter(names)
            for run, name in zip(block, names, strict=True):
                self._labels[run["run_id"]] = (
                    f"{name} {run['run_id'][:8]}" if times[name] > 1 else name
                )

    def heading(self, row: Row) -> str:
        return self._headings.get(row["run_id"], "stored just now")

    def label(self, row: Row) -> str:
        return self._labels.get(row["run_id"], row["run_id"][:8])

    def audit_mark(self, run_id: str) -> str:
        """The mark that is shown beside a run that did not pass its audit."""
        return audit_mark(self._failures.get(run_id, [])) or "NO PASS"

    def baselines(self) -> dict[str, Row]:
        """The run of each block that the user named as the baseline, by the block's heading.

        A baseline is a model's name, with or without its owner, a label or a run's id.
        """
        wanted, found = (self.baseline or "").casefold(), {}
        for heading, block in self.runs.items():
            tests: list[Callable[[Row], Any]] = [
                lambda r: wanted in (r["model"].casefold(), (r["path"] or "").casefold()),
                lambda r: wanted == r["model"].casefold().rpartition("/")[2],
                lambda r: wanted in (self.label(r).casefold(), (r["persona"] or "").casefold()),
                lambda r: wanted == NO_PERSONA and not is_treated(r),
                lambda r: len(wanted) >= 4 and r["run_id"].startswith(wanted),
            ]
            fitting = next(filter(None, ([r for r in block if test(r)] for test in tests)), [])
            fitting = [r for r in fitting if r["system"] is None and not r["dose"]] or fitting
            if len(fitting) > 1:
                ids = ", ".join(run["run_id"][:8] for run in fitting[:6])
                raise InputError(
                    f"--baseline {self.baseline} fits several runs of {heading}. Give an id: {ids}"
                )
            if fitting:
                found[heading] = fitting[0]
        if self.runs and not found:
            models = (run["model"] for block in self.runs.values() for run in block)
            message = f"--baseline: no profile of {self.baseline!r}. {suggest(wanted, models)}"
            raise InputError(message) if self._is_all else UnmatchedOptionError("baseline", message)
        return found


@dataclass(frozen=True, kw_only=True)
class BlocksAnswer(Answer):
    """An answer about blocks of profiles, with what their pictures need."""

    blocks: Blocks

    @cached_property
    def profiles(self) -> dict[str, dict[str, Row]]:
        """The chosen runs' scores, by run and dimension."""
        return profiles_of(self.db, (run for own in self.blocks.runs.values() for run in own))

    @cached_property
    def norms(self) -> dict[str, list[Row]]:
        """The countries' means, by the id of each block's instrument."""
        found: dict[str, list[Row]] = {b[0]["instrument_id"]: [] for b in self.blocks.runs.values()}
        ids = ", ".join(map(literal, found)) or "NULL"
        query = f"SELECT * FROM human_norms WHERE instrument_id IN ({ids}) ORDER BY country"
        for row in query_rows(self.db, query):
            found[row["instrument_id"]].append(row)
        return found


def polls_elsewhere(db: Database, request: ComparisonRequest) -> Iterator[str]:
    """Say where the chosen runs of polls are compared, if there are any."""
    is_poll = "instrument_id IN (SELECT instrument_id FROM instruments WHERE kind = 'poll')"
    where = request.filters.clause(is_poll, "control IS NULL")
    (found,) = query_rows(db, f"{PROFILED} SELECT count(*) AS n FROM profiled {where}")
    if found["n"] and not is_on_a_page():
        yield Note(
            f"Left out: {count(found['n'], 'run')} of a poll, which gives no profile. `tracker "
            "compare opinions` ranks a poll's populations for each model and way of asking."
        )


def profiles_of(db: Database, runs: Iterable[Row]) -> dict[str, dict[str, Row]]:
    """These runs' scores, by run and dimension. The view `profiles` would leave out controls."""
    rows = query_rows(
        db, f"SELECT * FROM all_profiles WHERE {among(runs)} ORDER BY run_id, position"
    )
    return {
        run_id: {row["dimension"]: row for row in own}
        for run_id, own in groupby(rows, itemgetter("run_id"))
    }


def among(runs: Iterable[Row], column: str = "run_id") -> str:
    """The SQL condition that picks these runs."""
    ids = ", ".join(map(literal, sorted({run["run_id"] for run in runs})))
    return f"{column} IN ({ids or 'NULL'})"


def with_interval(
    value: float | None, low: float | None, high: float | None, sign: str = ""
) -> str:
    """A score with its 95% interval, as text for a table."""
    return interval_cell(value, low, high, f"{sign}z.2f") or "collapsed"


def further_blocks(n: int, most: int) -> str:
    """Count in words those of `n` blocks that get no picture, if any."""
    return f"{count(n - most, 'more block')} of runs" * (n > most)
