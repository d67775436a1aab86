"""Carrying a void from a run to the runs that were derived from its data.

A derived run reuses the data that its source measured, so whatever is wrong with that data is wrong
with both. A kind marks one by a row of `run_link` with the role `ROLE`.
"""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from tracker.history import duplicates, replacing
from tracker.store import annotations, runs
from tracker.store.schema import annotation, run, run_link

ROLE = "rescored from"  # as it is stored, and shown in the view run_links

_LINKS = (
    sa.select(run.c.run_key.label("source"), run_link.c.run_key.label("derived"))
    .join_from(run_link, run, run.c.run_id == run_link.c.linked_id)
    .where(run_link.c.role == ROLE)
)


def derived_from(connection: sa.Connection, keys: Collection[int]) -> set[int]:
    """The keys of the runs that were derived from these, directly or not."""
    found: set[int] = set()
    while keys:
        keys = {row.derived for row in runs.among(connection, _LINKS, run.c.run_key, keys)} - found
        found.update(keys)
    return found


def hidden_sources(connection: sa.Connection, keys: Collection[int], void: bool) -> set[int]:
    """The keys of the replaced runs that these were derived from, to void or unvoid with them.

    No view shows such a source, yet a launch would reuse it. A void includes it unless another run
    derived from it still counts. An unvoid includes it if they were voided together.
    """
    given, found = set(keys), set(keys)
    while keys:
        links = runs.among(connection, _LINKS, run_link.c.run_key, keys)
        if void:
            sources = _with_exclusion(connection, {link.source for link in links}, "replaced")
            staying = (derived_from(connection, [source]) - found for source in sources)
            keys = [
                source
                for source, others in zip(sources, staying, strict=True)
                if not _with_exclusion(connection, others, None)
            ]
        else:
            keys = _voided_together(connection, links)
        keys = set(keys) - found
        found.update(keys)
    return found - given


def _with_exclusion(connection: sa.Connection, keys: Collection[int], why: str | None) -> list[int]:
    """Of these runs, those with this value of `excluded` in the view `runs`."""
    shown = sa.table("runs", sa.column("run_id"), sa.column("excluded"))
    query = sa.select(run.c.run_key).join(shown, shown.c.run_id == run.c.run_id)
    found = runs.among(connection, query.where(shown.c.excluded == why), run.c.run_key, keys)
    return [key for (key,) in found]


def _voided_together(connection: sa.Connection, links: Collection[Any]) -> list[int]:
    """The replaced sources that one command voided with their derived runs."""
    events = annotations.voidings(connection, {key for link in links for key in link})
    newest = {e.run_key: e for e in sorted(events, key=lambda e: e.created_at)}
    sources = {
        source
        for source, derived in links
        if (theirs := newest.get(source))
        and (own := newest.get(derived))
        and (theirs.kind, theirs.created_at) == ("void", own.created_at)
        and theirs.annotation_id != own.annotation_id  # or the derived run only followed it
    }
    query = sa.select(annotation.c.run_key).filter_by(kind="tag")
    query = query.where(annotation.c.key.in_([replacing.TAG, annotations.OUTDATED]))
    return [key for (key,) in runs.among(connection, query, annotation.c.run_key, sources)]


def follow_voids(connection: sa.Connection) -> tuple[set[int], list[duplicates.Change]]:
    """Void each run that is derived from a void run, and undo that if the source is unvoided.

    The derived run gets its source's own annotation, so every history adds the same row. A user's
    later void or unvoid of the derived run overrides it. Returns the keys of the runs that changed,
    and the changes to their duplicates.
    """
    links = connection.execute(_LINKS).all()
    changed: set[int] = set()
    while links:
        events = annotations.voidings(connection, {key for link in links for key in link})
        newest = {e.run_key: e for e in sorted(events, key=lambda e: (e.created_at, e.kind))}
        held = {(event.annotation_id, event.run_key) for event in events}
        passed = {}
        for source, derived in links:
            theirs, own = newest.get(source), newest.get(derived)
            if not theirs or (own and own.created_at >= theirs.created_at):
                continue
            is_void = own is not None and own.kind == "void"
            follows = is_void and own is not None and (own.annotation_id, source) in held
            if not is_void if theirs.kind == "void" else follows:
                passed[derived] = theirs
        if not passed:
            break
        duplicates.clear_inherited(connection, passed)
        rows = [event._asdict() | {"run_key": key} for key, event in passed.items()]
        connection.execute(annotation.insert(), rows)
        annotations.flag_void(connection, {key: e.kind == "void" for key, e in passed.items()})
        changed.update(passed)
    return changed, duplicates.reconcile(connection, runs.identities_of(connection, changed))
