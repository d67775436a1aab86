"""Writing one experiment to MLflow, with no duplicates whatever is killed or runs alongside."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from tracker import settings
from tracker.analysis.one_run import summarize
from tracker.core.catalog import manifest_of
from tracker.core.jobs import Record
from tracker.core.progress import progress
from tracker.core.rows import Row
from tracker.errors import MirrorError
from tracker.mirror import client, content, one_run, pictures, state
from tracker.mirror.names import Names
from tracker.mirror.one_run import RUN_ID_TAG
from tracker.store import bulk, experiments, runs
from tracker.store.database import Database
from tracker.store.schema import IN_PROGRESS, annotation, provenance, run, run_file

_NAMING = "tracker.names"  # a hash of what told an experiment's runs apart when they were named
_OUR_NAME = "tracker.name"  # by which an experiment is known after someone renames it
_RUNS_PER_LOCK = 20
_SECONDS_FOR_THE_LOCK = 120


class Mirror:
    """Writes one experiment to one MLflow address, and creates it there if need be.

    Mirrors of one database share a lock, which each holds for a few runs at a time.
    """

    def __init__(self, db: Database, mlflow: Any, name: str) -> None:
        self._db, self._mlflow, self._name = db, mlflow, name
        with self._lock():
            there = client.experiment_name(name)
            found = self._known() or mlflow.get_experiment_by_name(there)
            if found is None:
                root = client.artifact_root()
                found = mlflow.get_experiment(mlflow.create_experiment(there, root))
            elif found.lifecycle_stage != "active":  # it keeps its name, and takes no runs
                mlflow.restore_experiment(found.experiment_id)
            if _OUR_NAME not in found.tags:
                mlflow.set_experiment_tag(found.experiment_id, _OUR_NAME, name)
            with db.writing() as connection:
                self._key = state.attach(connection, client.address(), name, found)
        self.experiment_id: str = found.experiment_id
        self._naming = found.tags.get(_NAMING)

    def _known(self) -> Any:
        """The experiment that was written to before, whatever it is called in MLflow now."""
        from mlflow.exceptions import MlflowException

        with self._db.reading() as connection:
            known = state.experiment_id(connection, client.address(), self._name)
        try:
            found = known and self._mlflow.get_experiment(known)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return found if found and found.tags.get(_OUR_NAME) == self._name else None

    def recheck(self) -> None:
        """Mark runs as pending if they were deleted in MLflow, or lost a tag or a file there."""
        unconfirmed = {
            entry.mlflow_run_id: entry for entry in self._entries() if entry.mlflow_run_id
        }
        for batch in bulk.batches(self._search("") if unconfirmed else ()):
            present = {
                found.info.run_id: found for found in batch if found.info.run_id in unconfirmed
            }
            for entry, _, shown, files in self._described(
                [unconfirmed[own] for own in present], curves=False
            ):
                found = present[entry.mlflow_run_id]
                tags = found.data.tags
                stale = shown.tags_for(tags) or tags.get(RUN_ID_TAG) != entry.run_id
                lost = (
                    files
                    and client.accepts_artifacts()
                    and files - client.files_in(self._mlflow, found.info.run_id)
                )
                if not (stale or lost):
                    del unconfirmed[found.info.run_id]
                elif tags.get(RUN_ID_TAG) != entry.run_id:  # by which it is found again
                    self._mlflow.set_tag(found.info.run_id, RUN_ID_TAG, entry.run_id)
        if unconfirmed:
            with self._db.writing() as connection:
                state.forget(
                    connection, self._key, [entry.run_key for entry in unconfirmed.values()]
                )

    def write(self, keys: Collection[int] | None = None, draw: pictures.Draw = "always") -> int:
        """Write the pending runs, or those among `keys`, and return how many were written."""
        self._rename_runs()
        pending = [entry.run_key for entry in self._entries(keys) if entry.pending]
        written = 0
        with progress(f"MLflow: {self._name}", len(pending)) as advance:
            for batch in bulk.batches(pending, _RUNS_PER_LOCK):
                with self._lock():
                    entries = [entry for entry in self._entries(batch) if entry.pending]
                    advance(len(batch) - len(entries))
                    done = []
                    for entry in self._write_batch(entries):
                        done.append(entry)
                        advance(1)
                    with self._db.writing() as connection:
                        state.remember(connection, self._key, done)
                written += len(done)
        with self._lock():
            self._delete_removed()
            self._update_experiment(draw)
        return written

    def _update_experiment(self, draw: pictures.Draw) -> None:
        experiment = self._mlflow.get_experiment(self.experiment_id)
        pictures.update(self._db, self._mlflow, self._name, experiment, self._entries(), draw)

    def write_in_progress(self, entry: state.Entry) -> str | None:
        """Write a run that is running or has died, and return its id in MLflow.

        It returns None if the run has ended meanwhile.
        """
        still = sa.select(run.c.run_id).filter_by(run_id=entry.run_id).where(IN_PROGRESS)
        with self._lock():
            with self._db.reading() as connection:
                if not connection.scalar(still):
                    return None
            (written,) = self._write_batch([entry])
            self._update_experiment("never")
        return written.mlflow_run_id

    def rename(self, new: str) -> None:
        """Rename the experiment in MLflow, which keeps its runs and the links to them.

        It does nothing if the name is taken there, or if other histories have runs in it too.
        """
        with self._lock():
            with self._db.reading() as connection:
                ours = set(
                    state.removed_runs(connection, client.address()).get(self._name, {}).values()
                )
            if self._mlflow.get_experiment_by_name(there := client.experiment_name(new)) or any(
                found.info.run_id not in ours for found in self._search("")
            ):
                return
            self._mlflow.rename_experiment(self.experiment_id, there)
            self._mlflow.set_experiment_tag(self.experiment_id, _OUR_NAME, new)
            with self._db.writing() as connection:
                state.transfer(connection, client.address(), self._name, new)

    def _rename_runs(self) -> None:
        """Rename the runs if other words now tell them apart. Many runs are left to a sync."""
        from mlflow.entities import RunTag

        if self._naming == (now := self._names.state):
            return
        known = {entry.mlflow_run_id: entry for entry in self._entries() if entry.mlflow_run_id}
        if 0 < len(known) <= settings.MOST_RUNS_AT_ONCE:
            present = {found.info.run_id: found.data.tags for found in self._search("")}
            for entry, _, shown, _ in self._described(
                [known[own] for own in present if own in known], curves=False
            ):
                if changed := shown.name_tags_for(present[entry.mlflow_run_id]):
                    tags = [RunTag(key, value) for key, value in changed.items()]
                    self._mlflow.log_batch(entry.mlflow_run_id, tags=tags, synchronous=True)
        self._mlflow.set_experiment_tag(self.experiment_id, _NAMING, now)

    @cached_property
    def _names(self) -> Names:
        with self._db.reading() as connection:
            return Names(connection, self._name)

    def _delete_removed(self) -> None:
        """Delete from MLflow the runs that have left the experiment, and an emptied experiment."""
        with self._db.reading() as connection:
            removed = state.removed_runs(connection, client.address()).get(self._name)
            emptied = self._name not in experiments.names(connection)
        if removed:
            present, gone = {found.info.run_id for found in self._search("")}, set(removed.values())
            for there in present & gone:
                self._mlflow.delete_run(there)
            if emptied and present <= gone:
                self._mlflow.delete_experiment(self.experiment_id)
            with self._db.writing() as connection:
                state.forget(connection, self._key, removed)

    def _lock(self) -> AbstractContextManager[None]:
        busy = MirrorError("another process has been writing to MLflow for too long")
        return self._db.exclusive("mirror", _SECONDS_FOR_THE_LOCK, busy)

    def _entries(self, keys: Collection[int] | None = None) -> list[state.Entry]:
        with self._db.reading() as connection:
            return state.entries(connection, client.address(), self._name, keys)

    def _search(self, condition: str, deleted_too: bool = False) -> Iterator[Any]:
        from mlflow.entities import ViewType

        view, page = ViewType.ALL if deleted_too else ViewType.ACTIVE_ONLY, None
        while page is None or page.token:
            token = page and page.token
            page = self._mlflow.search_runs([self.experiment_id], condition, view, page_token=token)
            yield from page

    def _described(
        self, entries: list[state.Entry], curves: bool
    ) -> Iterator[tuple[state.Entry, Record, content.Content, set[str]]]:
        """Each run as MLflow is to show it, with the names of its attached files."""
        keys = [entry.run_key for entry in entries]
        with_curves = [e.run_key for e in entries if curves and e.wants_curves and not e.has_curves]
        with self._db.reading() as connection:
            records = runs.read_runs(
                connection, [key for key in keys if key not in with_curves], ["summary"]
            )
            records |= runs.read_runs(connection, with_curves, ["summary", "curves"])
            ids = {record.run["provenance_id"] for record in records.values()}
            origins = runs.among(connection, sa.select(provenance), provenance.c.provenance_id, ids)
            notes: dict[int, list[Row]] = {key: [] for key in keys}
            query = sa.select(annotation).order_by("created_at", "annotation_id")
            for row in runs.among(connection, query, annotation.c.run_key, keys):
                notes[row.run_key].append(row._asdict())
            files = runs.grouped(connection, sa.select(*run_file.c["run_key", "name"]), keys)
            summaries = [summarize(connection, records[key]) for key in keys]
        origin = {row.provenance_id: row._asdict() for row in origins}
        for entry, summary in zip(entries, summaries, strict=True):
            record, own = records[entry.run_key], notes[entry.run_key]
            if record.in_progress and not manifest_of(record.run["kind"]).from_journal:
                summary.params = {}  # a job's may yet change, and MLflow's cannot
            shown = content.describe(
                record.run, summary, origin[record.run["provenance_id"]], own, self._names
            )
            if record.in_progress:  # a parameter's name may yet become that of a series
                shown.metrics.clear()
            now = entry._replace(annotations=len(own), conflict=record.run["conflict"])
            yield now, record, shown, {*files.get(entry.run_key, ()), *shown.tables}

    def _write_batch(self, entries: list[state.Entry]) -> Iterator[state.Entry]:
        if not (described := list(self._described(entries, curves=True))):
            return
        # A run starts, in MLflow, when it did here. That finds a whole batch in one search.
        times = [one_run.span(record)[0] for _, record, _, _ in described]
        window = f"attributes.start_time >= {min(times)} AND attributes.start_time <= {max(times)}"
        existing: dict[str, list[Any]] = {}
        known = {entry.mlflow_run_id: entry.run_id for entry in entries}
        for found in self._search(window, deleted_too=True):
            existing.setdefault(
                found.data.tags.get(RUN_ID_TAG) or known.get(found.info.run_id, ""), []
            ).append(found)

        for entry, record, shown, files in described:
            copies = existing.get(entry.run_id, [])
            if entry.mlflow_run_id and not copies and entry.has_curves:
                yield from self._write_batch([entry._replace(mlflow_run_id=None, has_curves=False)])
                continue
            if record.run["started_at"]:
                copies = [
                    one_run.corrected(self._mlflow, each, record, shown, entry.wants_curves)
                    for each in copies
                ]
            mlflow_run_id = one_run.write(self._mlflow, self.experiment_id, record, shown, copies)
            if files and not (entry.mlflow_run_id and copies):
                with self._db.reading() as connection:
                    attached = runs.files_of(connection, entry.run_key) | shown.files(connection)
                client.log_files(self._mlflow, mlflow_run_id, attached)
            yield entry._replace(
                mlflow_run_id=mlflow_run_id, has_curves=bool(entry.wants_curves or entry.has_curves)
            )
