"""A launch: compute what the database lacks, store it, and mirror it."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from tracker import estimate, workers
from tracker.backlog import Plan
from tracker.choices import Options
from tracker.engine.errors import StorageError
from tracker.mirror import sync
from tracker.pool import Pool
from tracker.progress import progress, say, warn
from tracker.store.database import Database
from tracker.store.recorder import Recorder
from tracker.store.staging import Stage
from tracker.text import count


@dataclass(frozen=True)
class Outcome:
    keys: Sequence[int]  # of the plan's runs, in its order
    computed: int
    reused: int
    failed: int


def execute(db: Database, plan: Plan, options: Options, pool: Pool | None = None) -> Outcome:
    """`pool` may hold workers that were given a head start on this plan."""
    estimate.announce(db, plan, options)
    small = len(plan.jobs) <= sync.MOST_RUNS_AT_ONCE
    curves = options.mlflow == "curves" or (small and options.mlflow != "summary")
    recorder = Recorder(db, plan, options.tags, options.note, curves)
    keys = plan.jobs.keys
    try:
        recorder.reuse()
        if plan.jobs.n_missing:
            _compute(db, plan, options, recorder, pool or Pool())
    except KeyboardInterrupt:
        stored = f"{len(keys) - plan.jobs.n_missing:,} of {count(len(keys), 'run')}"
        say(f"Interrupted with {stored} stored. The same command goes on from here.")
        raise
    reused = len(keys) - recorder.computed - recorder.failed
    return Outcome(keys, recorder.computed, reused, recorder.failed)


def together(plans: Sequence[Plan], outcomes: Sequence[Outcome]) -> tuple[Plan, Outcome]:
    """Launches into several experiments, as one under the first's name. Each run counts once."""
    keys = list(dict.fromkeys(key for outcome in outcomes for key in outcome.keys))
    computed, failed = (sum(getattr(o, name) for o in outcomes) for name in ("computed", "failed"))
    return plans[0], Outcome(keys, computed, max(len(keys) - computed - failed, 0), failed)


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


def _compute(db: Database, plan: Plan, options: Options, recorder: Recorder, pool: Pool) -> None:
    own_bars = plan.kind == "instrument" and not options.scheduler
    if options.workers and (options.scheduler or plan.kind == "instrument"):
        warn("--workers has no effect here: it is for landscape runs on this machine.")
    total = 0 if own_bars else plan.jobs.n_missing
    if options.scheduler:
        from tracker import cluster

        results = cluster.compute(plan, options.scheduler)
    elif plan.kind == "instrument":
        results = workers.in_this_process(plan, Stage(db))
    else:
        results = pool.compute(plan, options.workers)
    try:
        with closing(results), progress(plan.experiment, total) as advance:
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
