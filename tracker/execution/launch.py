"""A launch: compute what the database lacks, store it, and mirror it."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from tracker import settings
from tracker.core.arguments import LaunchOptions
from tracker.core.catalog import KINDS
from tracker.core.messages import say, warn
from tracker.core.plan import Plan
from tracker.core.progress import progress
from tracker.core.text import count, listing
from tracker.errors import StorageError
from tracker.execution import estimate, pool, workers
from tracker.execution.recorder import Recorder
from tracker.history.replacing import replace_outdated, would_replace
from tracker.mirror import follower, sync
from tracker.store.database import Database
from tracker.store.journal import folders, running
from tracker.store.journal.context import JournalContext, Launcher, TerminalContext


@dataclass(frozen=True)
class Outcome:
    """The runs of a finished launch, and how many were computed, reused or failed."""

    keys: Sequence[int]  # of the plan's runs, in its order
    computed: int
    reused: int
    failed: int
    replaced: Sequence[int] = ()  # the keys of the outdated runs that left the experiment


def execute(db: Database, plan: Plan, options: LaunchOptions) -> Outcome:
    """Add the plan's stored runs to its experiment, and compute and store the others."""
    estimate.announce(db, plan, options)
    small = len(plan.jobs) <= settings.MOST_RUNS_AT_ONCE
    curves = options.mlflow == "curves" or (small and options.mlflow != "summary")
    recorder = Recorder(db, plan, options.tags, options.note, curves)
    keys = plan.jobs.keys
    try:
        recorder.reuse()
        if plan.jobs.n_missing:
            _compute(db, plan, options, recorder)
    except KeyboardInterrupt:
        stored = f"{len(keys) - plan.jobs.n_missing:,} of {count(len(keys), 'run')}"
        say(f"Interrupted with {stored} stored. The same command goes on from here.")
        raise
    reused = len(keys) - recorder.computed - recorder.failed
    replaced = _replace_outdated(db, plan) if recorder.failed < len(keys) else ()
    return Outcome(keys, recorder.computed, reused, recorder.failed, replaced)


def _replace_outdated(db: Database, plan: Plan) -> list[int]:
    replaced = db.write(lambda connection: replace_outdated(connection, plan))
    if replaced:
        warn(
            f"{_replacement('takes', plan, replaced)} Those stay stored, and "
            "`tracker experiment add` brings them back."
        )
    return list(replaced)


def preview_replacement(db: Database, plan: Plan) -> str | None:
    """For a dry run: say which runs of the experiment the launch would replace, if any."""
    with db.reading() as connection:
        replaced = would_replace(connection, plan)
    return _replacement("would take", plan, replaced) if replaced else None


def _replacement(verb: str, plan: Plan, replaced: dict[int, str]) -> str:
    ids = listing([run_id[:8] for run_id in replaced.values()], 10)
    return (
        f"The input or the method has changed, so this launch {verb} the place of "
        f"{count(len(replaced), 'earlier run')} in {plan.experiment!r} ({ids})."
    )


def mirror(db: Database, plan: Plan, outcome: Outcome, mode: str) -> None:
    """Copy a launch's runs to MLflow, and withdraw there the runs that they replaced."""
    sync.after_launch(db, plan.experiment, outcome.keys, mode)
    if outcome.replaced and mode != "off":
        sync.refresh(db, outcome.replaced)


def together(plans: Sequence[Plan], outcomes: Sequence[Outcome]) -> tuple[Plan, Outcome]:
    """Combine several launches into one, under the first one's name. Each run counts once."""
    keys = list(dict.fromkeys(key for outcome in outcomes for key in outcome.keys))
    computed, failed = (sum(getattr(o, name) for o in outcomes) for name in ("computed", "failed"))
    return plans[0], Outcome(keys, computed, max(len(keys) - computed - failed, 0), failed)


def _compute(db: Database, plan: Plan, options: LaunchOptions, recorder: Recorder) -> None:
    alone = plan.takes_every_core and not options.workers
    in_this_process = (alone or not KINDS[plan.kind].in_workers) and not options.scheduler
    if options.workers and (options.scheduler or in_this_process):
        where = "on a cluster" if options.scheduler else f"for {plan.kind} runs"
        warn(f"--workers has no effect {where}.")
    total = 0 if in_this_process else plan.jobs.n_missing
    head = recorder.head(options.mlflow)
    following = partial(follower.ensure, db.address, head.details["follower"])
    launcher = Launcher(head, db.address, folders.of_history(db.address), following)
    if options.scheduler:
        from tracker.execution import cluster

        results = cluster.compute(plan, options.scheduler)
    elif in_this_process:
        results = workers.in_this_process(plan, partial(TerminalContext, launcher=launcher, db=db))
    else:
        results = pool.compute(plan, options.workers, partial(JournalContext, launcher=launcher))
    try:
        with closing(results), progress(plan.experiment, total) as advance:
            for done in results:
                for job, result in done:
                    recorder.add(job, result)
                advance(len(done))
        recorder.commit()
    except BaseException as error:
        try:
            if not isinstance(error, StorageError):
                recorder.commit()
        finally:
            running.give_up(db, head.owner)
        raise
