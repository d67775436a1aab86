"""A launch: compute what the database lacks, store it, and mirror it."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass

from tracker import extras, workers
from tracker.engine.errors import InputError, StorageError
from tracker.jobs import Job, Plan
from tracker.mirror import sync
from tracker.progress import progress, say
from tracker.store import annotations
from tracker.store.database import Database
from tracker.store.recorder import Recorder
from tracker.store.staging import Stage
from tracker.text import count

MLFLOW_MODES = ("auto", "curves", "summary", "off")


@dataclass(frozen=True)
class Options:
    tags: Mapping[str, str]
    note: str | None = None
    workers: int | None = None
    scheduler: str | None = None
    mlflow: str = "auto"

    def __post_init__(self) -> None:
        object.__setattr__(self, "tags", annotations.check_tags(self.tags))
        if self.note is not None:
            annotations.check_note(self.note)
        if self.mlflow not in MLFLOW_MODES:
            raise InputError(f"mlflow = {self.mlflow!r}: choose from {', '.join(MLFLOW_MODES)}")
        if self.workers is not None and self.workers < 1:
            raise InputError(f"workers = {self.workers}: it must be at least 1")
        if self.scheduler:
            extras.require("dask", "--scheduler")


@dataclass(frozen=True)
class Outcome:
    keys: list[int]  # of the plan's runs, in its order
    computed: int
    reused: int
    failed: int


def execute(db: Database, plan: Plan, options: Options) -> Outcome:
    small = len(plan.jobs) <= sync.MOST_RUNS_AT_ONCE
    curves = options.mlflow == "curves" or (small and options.mlflow != "summary")
    recorder = Recorder(db, plan, options.tags, options.note, curves)
    try:
        if missing := recorder.reuse():
            loads = list(dict.fromkeys(job.hints.get("load") for job in missing))
            missing.sort(key=lambda job: loads.index(job.hints.get("load")))  # each model once
            _compute(db, plan, missing, options, recorder)
    except KeyboardInterrupt:
        stored = f"{len(recorder.keys):,} of {count(len(plan.jobs), 'run')}"
        say(f"Interrupted with {stored} stored. The same command goes on from here.")
        raise
    keys = [recorder.keys[identity] for identity in plan.jobs]
    reused = len(keys) - recorder.computed - recorder.failed
    return Outcome(keys, recorder.computed, reused, recorder.failed)


def mirror(db: Database, plan: Plan, outcome: Outcome, mode: str) -> None:
    """MLflow being down or broken never fails a launch."""
    if mode == "off":
        return
    with sync.never_failing():
        if mode == "auto" and len(plan.jobs) > sync.MOST_RUNS_AT_ONCE:
            if waiting := sync.count_pending(db, plan.experiment):
                say(
                    f"MLflow: {count(waiting, 'run')} pending. `tracker sync` or a running "
                    "`tracker ui` writes their summaries."
                )
        else:
            sync.push_runs(db, outcome.keys, plan.experiment)


def _compute(
    db: Database, plan: Plan, jobs: list[Job], options: Options, recorder: Recorder
) -> None:
    own_bars = plan.kind == "instrument" and not options.scheduler
    if options.scheduler:
        from tracker import cluster

        results = cluster.compute(jobs, plan.inputs, options.scheduler)
    elif plan.kind == "instrument":
        results = workers.in_this_process(jobs, plan.inputs, Stage(db))
    else:
        results = workers.compute(jobs, plan.inputs, options.workers)
    try:
        with closing(results), progress(plan.experiment, 0 if own_bars else len(jobs)) as advance:
            for done in results:
                for job, result in done:
                    recorder.add(job, result)
                advance(len(done))
    except StorageError:
        raise
    except BaseException:
        recorder.commit()
        raise
    recorder.commit()
