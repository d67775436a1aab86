"""Carrying a void from a run to the runs that were scored from its readings."""

from collections.abc import Collection

import sqlalchemy as sa

from tracker.history import duplicates
from tracker.store import annotations, runs
from tracker.store.schema import annotation, run, run_link

ROLE = "rescored from"

_LINKS = (
    sa.select(run.c.run_key.label("source"), run_link.c.run_key.label("copy"))
    .join_from(run_link, run, run.c.run_id == run_link.c.linked_id)
    .where(run_link.c.role == ROLE)
)


def derived_from(connection: sa.Connection, keys: Collection[int]) -> set[int]:
    """The keys of the runs that were scored from these runs' readings, directly or not."""
    found: set[int] = set()
    while keys:
        keys = {row.copy for row in runs.among(connection, _LINKS, run.c.run_key, keys)} - found
        found.update(keys)
    return found


def follow_voids(connection: sa.Connection) -> tuple[set[int], list[duplicates.Change]]:
    """Void each run whose readings come from a void run, and undo that if the source is back.

    The copy gets the very annotation that its source has, so every history adds the same row. A
    user's own later void or unvoid of the copy holds. Returns the keys of the runs that changed,
    and what became of the other runs of their identities.
    """
    links = connection.execute(_LINKS).all()
    changed: set[int] = set()
    while links:
        events = annotations.voidings(connection, {key for link in links for key in link})
        newest = {e.run_key: e for e in sorted(events, key=lambda e: (e.created_at, e.kind))}
        held = {(event.annotation_id, event.run_key) for event in events}
        passed = {}
        for source, copy in links:
            theirs, own = newest.get(source), newest.get(copy)
            if not theirs or (own and own.created_at >= theirs.created_at):
                continue
            is_void = own is not None and own.kind == "void"
            follows = is_void and own is not None and (own.annotation_id, source) in held
            if not is_void if theirs.kind == "void" else follows:
                passed[copy] = theirs
        if not passed:
            break
        duplicates.disinherit(connection, passed)
        rows = [event._asdict() | {"run_key": key} for key, event in passed.items()]
        connection.execute(annotation.insert(), rows)
        annotations.flag_void(connection, {key: e.kind == "void" for key, e in passed.items()})
        changed.update(passed)
    return changed, duplicates.settle(connection, runs.identities_of(connection, changed))
