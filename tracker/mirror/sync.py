"""Deciding what to write to MLflow, and when: after a launch, after a change, or on `sync`."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from tracker import settings
from tracker.core.messages import say
from tracker.core.text import count, listing, suggest
from tracker.errors import InputError, MirrorError, StorageError
from tracker.mirror import client, state
from tracker.mirror.live import LiveMirror
from tracker.mirror.pictures import Draw
from tracker.mirror.writer import Mirror
from tracker.store import child_runs, experiments
from tracker.store.database import Database


def count_pending(db: Database, experiment: str | None = None) -> int:
    """Count the runs that MLflow lacks, has out of date or must drop, once for each experiment."""
    with db.reading() as connection:
        names = [experiment] if experiment else experiments.names(connection)
        found = (state.entries(connection, client.address(), name) for name in names)
        removed = state.removed_runs(connection, client.address())
        leaving = sum(len(runs) for name, runs in removed.items() if experiment in (None, name))
        return leaving + sum(entry.pending for entries in found for entry in entries)


def after_launch(db: Database, experiment: str, keys: Collection[int], mode: str) -> None:
    """Write runs that have joined an experiment, as far as `mode` asks.

    MLflow being down or broken never fails a launch.
    """
    if mode == "off":
        return
    with reporting_failures():
        with db.reading() as connection:
            keys = [*keys, *child_runs.of(connection, keys)]
        if mode != "auto" or len(keys) <= settings.MOST_RUNS_AT_ONCE:
            with db.reading() as connection:
                entries = state.entries(connection, client.address(), experiment, keys)
            lost = (store := client.local_store()) is not None and not store.exists()
            if lost or any(entry.pending for entry in entries):  # else MLflow is not even imported
                _write(db, [experiment], keys, "never")
        elif waiting := count_pending(db, experiment):
            say(
                f"MLflow: {count(waiting, 'run')} pending. `tracker sync` or a running "
                "`tracker ui` writes their summaries."
            )


def after_recording(db: Database, keys: Collection[int], mode: str) -> None:
    """Write runs that have just been stored, to whichever experiments hold them by now."""
    if mode != "off":
        with reporting_failures():
            with db.reading() as connection:
                names = experiments.names(connection, keys)
            for name in names:
                after_launch(db, name, keys, mode)


def refresh(db: Database, keys: Collection[int]) -> None:
    """Bring changed runs up to date in MLflow. Those that it does not have yet stay pending."""
    with db.reading() as connection:
        entries = {
            name: state.entries(connection, client.address(), name, keys)
            for name in experiments.names(connection, keys)
        }
        removed, chosen = state.removed_runs(connection, client.address()), set(keys)
    leaving = {name: chosen & runs.keys() for name, runs in removed.items() if chosen & runs.keys()}
    gone = {key for each in leaving.values() for key in each}
    known = gone | {e.run_key for each in entries.values() for e in each if e.mlflow_run_id}
    behind = {
        name: {entry.run_key for entry in each if entry.pending} & known
        for name, each in entries.items()
    }
    if (n := len(gone.union(*behind.values()))) > settings.MOST_RUNS_AT_ONCE:
        say(f"MLflow: {n:,} runs pending. `tracker sync` brings them up to date.")
    elif n:
        with reporting_failures():
            _write(
                db, sorted({*leaving, *(name for name in behind if behind[name])}), known, "again"
            )


def rename(db: Database, old: str, new: str) -> None:
    """Rename an experiment in MLflow too.

    Where that is not possible, the next sync moves its runs one by one.
    """
    with db.reading() as connection:
        mirrored = old in state.removed_runs(connection, client.address())
    if mirrored:
        with reporting_failures(), client.connect() as mlflow:
            Mirror(db, mlflow, old).rename(new)


def _write(db: Database, names: Sequence[str], keys: Collection[int], draw: Draw) -> None:
    with client.connect() as mlflow:
        for name in names:
            Mirror(db, mlflow, name).write(keys, draw)


@contextmanager
def reporting_failures() -> Iterator[None]:
    """Turn a failure to mirror into a message, for a command whose work is stored already."""
    try:
        yield
    except (MirrorError, StorageError) as error:
        say(f"MLflow is not up to date: {error}. Nothing is lost; `tracker sync` catches up.")


def sync(
    db: Database,
    chosen: Sequence[str] = (),
    curves: bool = False,
    recheck: bool = True,
    in_progress: bool = True,
) -> int:
    """Bring MLflow up to date, and return how many stored runs were written.

    It covers the `chosen` experiments, or else all. `curves` adds curves to runs that have only
    summaries. `recheck` also finds the runs, tags and files that MLflow has lost. With
    `in_progress`, the runs that are running or have died are written as they are now.
    """
    with db.reading() as connection:
        known = sorted(
            {*experiments.names(connection), *state.removed_runs(connection, client.address())}
        )
    if name := min(set(chosen) - set(known), default=None):
        raise InputError(f"there is no experiment {name!r}. {suggest(name, known)}")
    if not known:
        return 0
    written, failures = 0, []
    for name in chosen or known:
        try:
            with client.connect(long_timeout=True) as mlflow:
                if curves:
                    with db.writing() as connection:
                        state.want_curves(connection, name)
                mirror = Mirror(db, mlflow, name)
                if recheck:
                    mirror.recheck()
                written += mirror.write()
        except MirrorError as error:  # one experiment's failure does not keep the others out
            if len(chosen or known) == 1 or not client.answers():
                raise
            failures.append(f"{name!r} ({error})")
    if failures:
        raise MirrorError(f"MLflow has all experiments except {listing(failures, 3)}")
    if in_progress:
        LiveMirror(db).update(chosen)
    return written
