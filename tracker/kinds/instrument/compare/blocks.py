"""Which profiles may be compared with which, and what each is called."""

from collections import Counter
from dataclasses import replace

from tracker.core.rows import Row
from tracker.core.text import digest, suggest
from tracker.errors import InputError
from tracker.questions.answer import Ask, ask_rows
from tracker.store.database import Database

FAILED, OLD = "AUDIT FAILED", " (old audit)"
# Held apart, and found by their profiles, or SQLite would go through every landscape run too.
PROFILED = """\
WITH profiled AS MATERIALIZED (
  SELECT * FROM instrument_runs WHERE run_id IN (SELECT run_id FROM profiles)
)"""


class Blocks:
    """Sorts the chosen runs into blocks, within which profiles may be compared.

    `runs` has the chosen runs by their block's heading. Any row with a `run_id` names one.

    A run of an older audit is left out where its rescored copy is chosen too. `ask` does so as
    well.
    """

    def __init__(self, db: Database, ask: Ask) -> None:
        self.ask = ask
        self.baseline, self.pooled = ask.options.get("baseline"), ask.options.get("pool")
        self.columns = "instrument_id" if self.pooled else "instrument_id, settings_id"
        query = f"""{PROFILED} SELECT r.*, i.kind, i.n_answers, i.human_scale_max, i.display
            FROM profiled r JOIN instruments i USING (instrument_id) {ask.filters.clause()}
            ORDER BY r.instrument, r.version, {self.columns}, audit_ok DESC, model, run_id"""
        found = ask_rows(db, query)
        if replaced := _judged_again(db, found):
            found = [run for run in found if run["run_id"] not in replaced]
            self.ask = replace(ask, filters=replace(ask.filters, without=replaced))
        ways = Counter(
            key[:2]
            for key in {(r["instrument_id"], r["settings"], r["settings_id"]) for r in found}
        )
        self.runs: dict[str, list[Row]] = {}
        self._headings, self._labels = {}, {}
        for run in found:
            if ways[run["instrument_id"], run["settings"]] > 1:  # they differ in something unnamed
                run["settings"] += f" #{run['settings_id'][:4]}"
            how = "settings pooled" if self.pooled else run["settings"]
            self._headings[run["run_id"]] = f"{run['instrument']}@{run['version']} ({how})"
            self.runs.setdefault(self.heading(run), []).append(run)
        for block in self.runs.values():
            mixed = len({run["settings_id"] for run in block}) > 1
            short = {run["model"]: run["model"].rpartition("/")[2] for run in block}
            distinct = len(set(short.values())) == len(short)  # without their owners
            names = [short[run["model"]] if distinct else run["model"] for run in block]
            if mixed:
                names = [f"{name} ({r['settings']})" for name, r in zip(names, block, strict=True)]
            names = [
                name + OLD * (r["audit_version"] == 1) for name, r in zip(names, block, strict=True)
            ]
            times = Counter(names)
            for run, name in zip(block, names, strict=True):
                self._labels[run["run_id"]] = (
                    f"{name} {run['run_id'][:8]}" if times[name] > 1 else name
                )

    def heading(self, row: Row) -> str:
        return self._headings.get(row["run_id"], "stored just now")

    def label(self, row: Row) -> str:
        return self._labels.get(row["run_id"], row["run_id"][:8])

    def baselines(self) -> dict[str, Row]:
        """By heading. A baseline is a model's name, with or without its owner, or a run's id."""
        wanted, found = (self.baseline or "").casefold(), {}
        for heading, block in self.runs.items():
            names = [(r, r["model"].casefold()) for r in block]
            fitting = [r for r, name in names if wanted == name]
            fitting = fitting or [r for r, name in names if wanted == name.rpartition("/")[2]]
            fitting = fitting or [
                r for r in block if len(wanted) >= 4 and r["run_id"].startswith(wanted)
            ]
            if len(fitting) > 1:
                ids = ", ".join(run["run_id"][:8] for run in fitting[:6])
                raise InputError(
                    f"--baseline {self.baseline} fits several runs of {heading}. Give an id: {ids}"
                )
            if fitting:
                found[heading] = fitting[0]
        if self.runs and not found:
            models = (run["model"] for block in self.runs.values() for run in block)
            raise InputError(
                f"--baseline: no profile of {self.baseline!r}. {suggest(wanted, models)}"
            )
        return found


def _judged_again(db: Database, chosen: list[Row]) -> list[str]:
    """The ids of the runs whose very spec is among the chosen under a later audit."""
    if len({run["audit_version"] for run in chosen}) < 2:
        return []
    ids = {run["run_id"] for run in chosen}
    query = "SELECT run_id, spec FROM runs WHERE kind = 'instrument' ORDER BY result_version"
    specs = {r["run_id"]: digest(r["spec"]) for r in ask_rows(db, query) if r["run_id"] in ids}
    latest = {spec: run_id for run_id, spec in specs.items()}
    return sorted(specs.keys() - latest.values())


def with_interval(
    value: float | None, low: float | None, high: float | None, sign: str = ""
) -> str:
    """A score with its 95% interval, as text for a table."""
    if value is None:
        return "collapsed"
    return f"{value:{sign}.2f}" + ("" if low is None else f" [{low:{sign}.2f}, {high:{sign}.2f}]")
