"""Tagging, noting and voiding stored runs, here and in MLflow."""

from collections.abc import Callable, Mapping, Sequence

import sqlalchemy as sa

from tracker.engine.errors import InputError
from tracker.mirror import sync
from tracker.store import annotations, runs
from tracker.store.database import Database


def tag(db: Database, ids: Sequence[str], tags: Mapping[str, str | None], mlflow: str) -> int:
    """A value of None removes the tag."""
    if not tags:
        raise InputError("give a tag, such as paper=draft, or --remove and a tag's name")
    checked = annotations.check_tags(
        {key: "" if value is None else value for key, value in tags.items()}
    )
    wanted = {key: None if tags[key] is None else value for key, value in checked.items()}
    return _apply(db, ids, mlflow, lambda c, keys: annotations.set_tags(c, keys, wanted))


def note(db: Database, ids: Sequence[str], text: str, mlflow: str) -> int:
    annotations.check_note(text)
    return _apply(db, ids, mlflow, lambda c, keys: annotations.add_note(c, keys, text))


def void(db: Database, ids: Sequence[str], reason: str | None, mlflow: str) -> int:
    if reason is not None:
        annotations.check_note(reason)
    return _apply(db, ids, mlflow, lambda c, keys: annotations.void(c, keys, reason))


def _apply(
    db: Database, ids: Sequence[str], mlflow: str, change: Callable[[sa.Connection, list[int]], int]
) -> int:
    """To all of the runs or none. Returns how many changes that made."""
    if not ids:
        raise InputError("name at least one run. `tracker runs` lists them")
    with db.writing() as connection:
        keys = list(dict.fromkeys(runs.find_run(connection, run)[0] for run in ids))
        changed = change(connection, keys)
    if mlflow != "off":
        sync.refresh(db, keys)
    return changed
