"""Withdrawing runs from every comparison, and bringing them back."""

from collections import Counter
from collections.abc import Sequence

import sqlalchemy as sa

from tracker.analysis.filters import Filters
from tracker.core import labels
from tracker.core.arguments import check_mlflow
from tracker.core.messages import say, warn
from tracker.core.status import Status
from tracker.core.text import count, listing
from tracker.errors import InputError
from tracker.history import derived_runs, duplicates
from tracker.history.select_runs import SelectedRun, describe_runs, select, with_child_runs
from tracker.mirror import sync
from tracker.store import annotations, child_runs, runs
from tracker.store.database import Database
from tracker.store.journal import folders, table
from tracker.store.schema import REUSABLE, run

_MOST_NAMED = 20


def set_void(
    db: Database,
    void: bool,
    ids: Sequence[str] | None,
    filters: Filters,
    reason: str | None,
    dry_run: bool,
    mlflow: str,
) -> list[SelectedRun]:
    """Void the chosen runs, or undo their voids. Returns the runs that this changes.

    Voiding a run also voids the runs derived from its data. It voids its child runs and its
    replaced sources too, unless something else uses them. If it has duplicates, the rule of a merge
    then decides which one counts.
    """
    check_mlflow(mlflow)
    if reason is not None:
        reason = labels.check_note(reason)
    staying = sa.select(run.c.run_key).where(~run.c.void) if void else None
    chosen = with_child_runs(db, select(db, ids, filters), staying)
    with db.reading() as connection:
        own = [each.key for each in chosen if each.void != void]
        hidden = derived_runs.hidden_sources(connection, own, void) - {e.key for e in chosen}
        chosen += describe_runs(connection, run.c.run_key, hidden)
    changing = [each for each in chosen if each.void != void]
    with db.reading() as connection:
        more = derived_runs.derived_from(connection, [each.key for each in changing])
        found = describe_runs(connection, run.c.run_key, more - {each.key for each in chosen})
    derived = [each for each in found if each.void != void]
    if void:
        with db.reading() as connection:
            _refuse_aliases(connection, ids or ())
            _warn_of_linked_runs(connection, {each.run_id for each in changing + derived})
        _report_experiments(changing + derived, filters, dry_run)
    elif not ids:
        with db.reading() as connection:
            _warn_of_several_voids(connection, changing, dry_run)
    keys = [each.key for each in (chosen if ids else changing)]
    if dry_run or not keys:
        return changing + derived
    with db.writing() as connection:
        if void:
            _drop_saved_work(connection, db, keys)
        (annotations.void if void else annotations.unvoid)(connection, keys, reason)
        changes = duplicates.reconcile(connection, runs.identities_of(connection, keys))
        followed, further = derived_runs.follow_voids(connection)
    derived, changes = [each for each in derived if each.key in followed], changes + further
    if shared := len(derived) + len(hidden):
        say(f"That includes {count(shared, 'run')} with the same data.")
    _report_duplicates([change for change in changes if not change.now.void], {*keys, *followed})
    if mlflow != "off":
        sync.refresh(db, {*keys, *followed, *(change.now.run_key for change in changes)})
    return changing + derived


def _drop_saved_work(connection: sa.Connection, db: Database, keys: Sequence[int]) -> None:
    """Drop what jobs that failed or died had saved, so that a retry starts afresh."""
    stopped = run.c.status.in_([Status.FAILED.value, Status.DIED.value])
    query = sa.select(run.c.identity).where(~run.c.void, stopped)
    if jobs := {identity for (identity,) in runs.among(connection, query, run.c.run_key, keys)}:
        table.drop_parts(connection, jobs)
        folders.delete_of_jobs(folders.of_history(db.address), jobs)


def _refuse_aliases(connection: sa.Connection, ids: Sequence[str]) -> None:
    for prefix in (each.strip().lower() for each in ids):
        if not (run_id := runs.find_run(connection, prefix)[1]).startswith(prefix):
            raise InputError(
                f"{prefix} is an alias of the run {run_id[:8]}, which someone else may rely on. "
                "Void it where it was computed and merge again, or name that run itself"
            )


def _warn_of_linked_runs(connection: sa.Connection, voided: set[str]) -> None:
    """Tell the user of the live runs that link to the voided ones."""
    links = sa.table("run_links", *map(sa.column, ("run_id", "role", "linked_run_id")))
    query = sa.select(links).join(run, run.c.run_id == links.c.run_id).where(REUSABLE)
    for run_id, role, other in runs.among(connection, query, links.c.linked_run_id, voided):
        if run_id not in voided:
            how = "is the parent of" if role == child_runs.ROLE else f"was {role}"
            say(f"Run {run_id[:8]} {how} run {other[:8]}, and still counts unless you void it.")
    query = sa.select(links).join(run, run.c.run_id == links.c.linked_run_id)
    query = query.where(REUSABLE, links.c.role == derived_runs.ROLE)
    for run_id, _, source in runs.among(connection, query, links.c.run_id, voided):
        if source not in voided:
            warn(
                f"Run {run_id[:8]} uses the data of run {source[:8]}, which is not void. If "
                "that data is wrong, void that run too."
            )


def _report_experiments(voided: Sequence[SelectedRun], filters: Filters, dry_run: bool) -> None:
    """Say which experiments lose runs, with a warning if the user may not have them in mind."""
    touched = Counter(name for each in voided for name in each.experiments)
    losses = listing([f"{count(n, 'run')} in {name!r}" for name, n in touched.most_common()], 30)
    words = f"This {'would void' if dry_run else 'voids'} {losses}."
    if touched.keys() - set(filters.experiments or ()) and (
        filters.experiments or len(touched) > 1
    ):
        undo = "" if dry_run else " `tracker unvoid` undoes this."
        warn(
            f"{words} A void run leaves every experiment's comparisons.{undo} To take runs out of "
            "one experiment only, use `tracker experiment remove`."
        )
    elif touched:
        say(words)


def _warn_of_several_voids(
    connection: sa.Connection, returning: Sequence[SelectedRun], dry_run: bool
) -> None:
    """Warn if filters undo several voids, since the user may have only the last in mind."""
    events = annotations.voidings(connection, [each.key for each in returning])
    newest = {row.run_key: row for row in sorted(events, key=lambda row: row.created_at)}
    voids = Counter((row.created_at, row.value or "no reason") for row in newest.values())
    if len(voids) > 1:
        each = [
            f"{count(n, 'run')} on {when:%Y-%m-%d %H:%M} UTC ({why:.80})"
            for (when, why), n in sorted(voids.items())
        ]
        warn(
            f"This {'would undo' if dry_run else 'undoes'} {len(voids)} separate voids: "
            f"{listing(each, 10)}. Void again any run that should stay out."
        )


def _report_duplicates(changes: Sequence[duplicates.Change], chosen: set[int]) -> None:
    """Tell the user how the duplicates of the chosen runs have changed."""
    lines = []
    for before, now, other, difference in changes:
        name = f"Run {now.run_id[:8]}"
        if now.conflict:
            lines.append(
                f"{name} disagrees with {other:.8}, which is older and counts. It is kept as a "
                f"conflict, outside the comparisons. {difference}"
            )
        elif now.alias:
            lines.append(f"{name} equals run {other:.8}, and is now an alias of it.")
        elif now.run_key not in chosen:
            was = "an alias" if before.alias else "in conflict"
            lines.append(f"{name}, which was {was}, counts now.")
    for line in lines[:_MOST_NAMED]:
        say(line)
    if more := len(lines[_MOST_NAMED:]):
        say(f"{count(more, 'more run')} changed in the same ways.")
