"""Telling users that an answer leaves out the runs that are still in progress."""

import re

from tracker.analysis.filters import Filters
from tracker.core.catalog import manifests
from tracker.core.messages import say
from tracker.core.status import Status
from tracker.core.text import count, listing
from tracker.store.database import Database
from tracker.store.readonly import fetch

_STATES = {Status.RUNNING: "still running", Status.DIED: "that died"}


def _described(db: Database, filters: Filters) -> str:
    """The chosen runs in progress, as in "2 runs still running and 1 run that died", or ""."""
    own = filters.clause("status IN ('running', 'died') AND NOT void")
    rows = fetch(db, f"SELECT status, count(*) FROM runs {own} GROUP BY 1").rows
    found = {row[0]: row[1] for row in rows}
    return listing([f"{count(found[s], 'run')} {how}" for s, how in _STATES.items() if s in found])


def say_left_out(db: Database, filters: Filters, done: str) -> None:
    """Say which of the chosen runs were not `done`, such as "copied", for being in progress."""
    if runs := _described(db, filters):
        say(f"Not {done}: {runs}.")


def missing_from(db: Database, query: str) -> str | None:
    """Point to the live views, if a query asks others for steps while a run is in progress."""
    names = ["run_metrics", *(name for kind in manifests() for name in kind.step_views)]
    view = re.search(rf"(?i)\b({'|'.join(map(re.escape, names))})\b", query)
    if not view or "live_metrics" in query.lower() or not (runs := _described(db, Filters())):
        return None
    return (
        f"{view[0]} has only finished runs. The view live_metrics has the points and rounds of "
        f"{runs}."
    )
