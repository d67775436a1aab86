"""Tagging, noting and voiding stored runs, here and in MLflow."""

from collections.abc import Callable, Mapping, Sequence

import sqlalchemy as sa

from tracker.core import labels
from tracker.core.choices import check_mlflow
from tracker.core.messages import say
from tracker.errors import InputError
from tracker.history import standing
from tracker.mirror import sync
from tracker.store import annotations, runs
from tracker.store.database import Database
from tracker.store.schema import LIVE, run


def tag(db: Database, ids: Sequence[str], tags: Mapping[str, str | None], mlflow: str) -> int:
    """Set tags on runs, and return how many changed. A value of None removes the tag."""
    if not tags or not isinstance(tags, Mapping):
        raise InputError('give a tag, such as paper=draft; in Python, {"paper": "draft"}')
    checked = labels.check_tags(
        {key: "" if value is None else value for key, value in tags.items()}
    )
    wanted = {key: None if tags[key] is None else value for key, value in checked.items()}
    return _apply(db, ids, mlflow, lambda c, keys: annotations.set_tags(c, keys, wanted))


def note(db: Database, ids: Sequence[str], text: str, mlflow: str) -> int:
    """Add a note to runs, and return how many did not have it yet."""
    labels.check_note(text)
    return _apply(db, ids, mlflow, lambda c, keys: annotations.add_note(c, keys, text))


def void(db: Database, ids: Sequence[str], reason: str | None, mlflow: str) -> int:
    """Withdraw runs for good, and return how many were not void yet.

    If another run has the same identity, it may stand in a voided run's place.
    """
    if reason is not None:
        labels.check_note(reason)

    def change(connection: sa.Connection, keys: list[int]) -> int:
        named = [(prefix.strip().lower(), runs.find_run(connection, prefix)[1]) for prefix in ids]
        for prefix, run_id in named:
            if not run_id.startswith(prefix):
                raise InputError(
                    f"{prefix} is an alias of the run {run_id[:8]}, which someone else may rely "
                    "on. Void it where it was computed and merge again, or name that run itself"
                )
        _name_dependants(connection, [run_id for _, run_id in named])
        voided = annotations.void(connection, keys, reason)
        identities = runs.among(connection, sa.select(run.c.identity), run.c.run_key, keys)
        for change in standing.settle(connection, {identity for (identity,) in identities}):
            if change.now.stands:
                was = "an equal run from another history" if change.before.alias else "in conflict"
                say(f"Run {change.now.run_id[:8]}, which was {was}, stands now.")
        return voided

    return _apply(db, ids, mlflow, change)


def _name_dependants(connection: sa.Connection, voided: Sequence[str]) -> None:
    """Tell the user of the live runs that link to the voided ones."""
    links = sa.table("run_links", *map(sa.column, ("run_id", "role", "linked_run_id")))
    query = sa.select(links).join(run, run.c.run_id == links.c.run_id).where(LIVE)
    for run_id, role, other in runs.among(connection, query, links.c.linked_run_id, voided):
        if run_id not in voided:
            say(f"Run {run_id[:8]} was {role} run {other[:8]}, and stands unless you void it.")


def _apply(
    db: Database, ids: Sequence[str], mlflow: str, change: Callable[[sa.Connection, list[int]], int]
) -> int:
    """Make a change to all of the named runs or to none, and return how many changed."""
    check_mlflow(mlflow)
    if not ids:
        raise InputError("name at least one run. `tracker runs` lists them")
    with db.writing() as connection:
        keys = list(dict.fromkeys(runs.find_run(connection, prefix)[0] for prefix in ids))
        changed = change(connection, keys)
    if mlflow != "off":
        sync.refresh(db, keys)
    return changed
