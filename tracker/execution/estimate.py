"""Estimating a launch's time, memory and disk space, and refusing one that cannot fit."""

import math
import os
import shutil

from tracker import settings
from tracker.core.arguments import LaunchOptions
from tracker.core.catalog import KINDS
from tracker.core.messages import say
from tracker.core.plan import Cost, Plan
from tracker.core.text import duration, size
from tracker.errors import InputError
from tracker.store import bulk, runs
from tracker.store.database import Database

_LONG_SECONDS, _MUCH_BYTES = 60, 10**9
_SMALLER = "Use smaller runs"


def mark_stored(db: Database, plan: Plan) -> None:
    """Note in the plan which of its runs are stored already. Nothing is written."""
    with db.reading() as connection:
        for jobs in bulk.batches(plan.jobs):
            plan.jobs.mark(runs.stored_jobs(connection, jobs))


def announce(db: Database, plan: Plan, options: LaunchOptions) -> None:
    """Before a large launch, say what it will take, or refuse it if it cannot fit."""
    if _is_large(plan.jobs.cost()):
        mark_stored(db, plan)
        if _is_large(plan.jobs.cost()):
            say(estimate(db, plan, options))


def estimate(db: Database, plan: Plan, options: LaunchOptions) -> str:
    """Say in a sentence what the missing runs will take. Raises InputError if they cannot fit."""
    cost = plan.jobs.cost()
    memory = f"{size(cost.memory)} of memory for the largest run, " if cost.memory else ""
    words = (
        f"A rough estimate: {duration(cost.seconds)} of computing, one run after another, "
        f"{memory}and {size(cost.disk)} in the database."
    )
    try:
        _check(cost, db, plan, options)
    except InputError as error:
        raise InputError(f"{error}. {words}") from None
    return words


def _is_large(cost: Cost) -> bool:
    return cost.seconds >= _LONG_SECONDS or max(cost.memory, cost.disk) >= _MUCH_BYTES


def _check(cost: Cost, db: Database, plan: Plan, options: LaunchOptions) -> None:
    """Refuse a launch that needs more disk, memory or time than there is.

    A server's disk and a cluster's size are not known here, and are left to the user.
    """
    import psutil

    if file := db.intended_path:
        free = shutil.disk_usage(next(folder for folder in file.parents if folder.exists())).free
        if cost.disk > free:
            raise InputError(
                f"the results would not fit on the disk of {db.name}, which has {size(free)} free. "
                "Store fewer steps or runs"
            )
    # A job in this process checks its own memory, so that it alone fails and the others go on.
    here = KINDS[plan.kind].in_workers and not options.scheduler
    if here and cost.memory > (total := psutil.virtual_memory().total):
        raise InputError(
            f"a run would not fit in this machine's {size(total)} of memory. {_SMALLER}"
        )
    cores = math.inf if options.scheduler else options.workers or os.cpu_count() or 1
    settings.DAYS.check(math.ceil(max(cost.longest, cost.seconds / cores) / 86400), "the launch")
