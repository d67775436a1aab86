"""Tagging and noting stored runs, here and in MLflow."""

from collections.abc import Callable, Mapping, Sequence

import sqlalchemy as sa

from tracker.core import labels
from tracker.core.arguments import check_mlflow
from tracker.errors import InputError
from tracker.mirror import sync
from tracker.store import annotations, runs
from tracker.store.database import Database


def tag(db: Database, ids: Sequence[str], tags: Mapping[str, str | None], mlflow: str) -> int:
    """Set tags on runs, and return how many changed. A value of None removes the tag."""
    if not tags or not isinstance(tags, Mapping):
        raise InputError('give a tag, such as paper=draft; in Python, {"paper": "draft"}')
    checked = labels.check_tags(
        {key: "" if value is None else value for key, value in tags.items()}
    )
    wanted = checked | {labels.tag_name(key): None for key, value in tags.items() if value is None}
    return _apply(db, ids, mlflow, lambda c, keys: annotations.set_tags(c, keys, wanted))


def note(db: Database, ids: Sequence[str], text: str, mlflow: str) -> int:
    """Add a note to runs, and return how many did not have it yet."""
    text = labels.check_note(text)
    return _apply(db, ids, mlflow, lambda c, keys: annotations.add_note(c, keys, text))


def _apply(
    db: Database, ids: Sequence[str], mlflow: str, change: Callable[[sa.Connection, list[int]], int]
) -> int:
    """Make a change to all of the named runs or to none, and return how many changed."""
    check_mlflow(mlflow)
    if not ids:
        return 0
    with db.writing() as connection:
        keys = list(dict.fromkeys(runs.find_run(connection, prefix)[0] for prefix in ids))
        changed = change(connection, keys)
    if mlflow != "off":
        sync.refresh(db, keys)
    return changed
