"""Computing stored runs again from the database alone, and recording who confirmed what."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import sqlalchemy as sa

from tracker import __version__, workers
from tracker.choices import check_count, check_mlflow
from tracker.engine.errors import InputError, TrackerError
from tracker.jobs import Job, Record
from tracker.mirror import sync
from tracker.progress import progress
from tracker.queries.filters import Filters
from tracker.schema.runs import run
from tracker.settings import OPENAI
from tracker.store import annotations, bulk, inputs, runs
from tracker.store.database import Database
from tracker.store.readonly import fetch
from tracker.team import agreement
from tracker.text import stored_json


class Verified(NamedTuple):
    """`result` is confirmed, differs, or skipped."""

    run_id: str
    name: str
    result: str
    how: str
    difference: str | None = None


@dataclass(frozen=True)
class Models:
    """Which models count as at hand, and how many items to read again with one."""

    items: int = 3
    folders: Sequence[str] = ()
    download: bool = False
    api_key_env: str | None = None
    base_url: str = OPENAI  # the one server that the key is for


def choose(
    db: Database, ids: Sequence[str], every: bool, sample: int | None, filters: Filters
) -> list[int]:
    """Named runs, or else live ones: all that pass the filters, or a random sample of them."""
    if bool(ids) == bool(every or sample or filters.conditions()):
        raise InputError(
            "name some runs, or choose them with --all, --sample N or filters; not both"
        )
    live = filters.clause("status = 'finished' AND NOT void AND NOT conflict")
    chosen = [] if ids else [own for (own,) in fetch(db, f"SELECT run_id FROM runs {live}").rows]
    chosen = random.sample(chosen, min(sample, len(chosen))) if sample else chosen
    with db.reading() as connection:
        named = {runs.find_run(connection, prefix)[0] for prefix in ids}
        found = runs.among(connection, sa.select(run.c.run_key), run.c.run_id, chosen)
    return sorted(named | {key for (key,) in found})


def verify(db: Database, keys: Sequence[int], models: Models, mlflow: str) -> Iterator[Verified]:
    check_mlflow(mlflow)
    check_count("items", models.items)
    checker = _Checker(db, models)
    with progress("Verifying", len(keys)) as advance:
        for batch in bulk.batches(keys, 50):
            found = {}
            for key in batch:
                with db.reading() as connection:
                    record = runs.read_runs(connection, [key])[key]
                found[key] = checker.check(record)
                advance(1)
            with db.writing() as connection:
                for key, (_, _, result, how, difference) in found.items():
                    if result != "skipped":
                        text = (
                            f"{how}, with tracker "
                            f"{__version__}{f': {difference}' if difference else ''}"
                        )
                        annotations.add(connection, [key], "verification", result, text)
            yield from found.values()
    if mlflow != "off":
        sync.refresh(db, keys)


class _Checker:
    def __init__(self, db: Database, models: Models) -> None:
        self._db, self._models = db, models
        self._inputs: dict[str, Any] = {}
        self._computers: dict[str, workers.Computer] = {}
        self._rereader: Any = None

    def check(self, record: Record) -> Verified:
        head = record.run
        found = Verified(head["run_id"], head["name"], "skipped", "it failed, so it has no result")
        if head["status"] == "failed":
            return found
        if head["result_version"] > workers.result_version(head["kind"]):
            return found._replace(how="a newer tracker computed it: upgrade the package")
        needed = inputs.needed_by([record])
        if needed - self._inputs.keys():
            self._inputs.clear()
            with self._db.reading() as connection:
                self._inputs |= inputs.load(connection, needed)

        job = Job(*(head[key] for key in ("identity", "kind", "spec", "result_version", "name")))
        if job.kind == "instrument":
            from tracker.instruments.asking import stored_readings

            self._inputs["stored"] = stored_readings(record)
            job = job._replace(hints={"readings": "stored", "model": ""})
        if job.kind not in self._computers:
            self._computers[job.kind] = workers.make_computer(job.kind, self._inputs)
        again = workers.attempt(self._computers[job.kind], job)
        how = "computed again"
        difference = again.error or agreement.between(
            record,
            replace(record, run={"audit_ok": again.audit_ok}, rows=again.rows, trace=again.trace),
        )
        if job.kind == "instrument":
            how, misread = self._read_again(stored_json(job.spec))
            difference = misread or difference
        return found._replace(
            result="differs" if difference else "confirmed", how=how, difference=difference
        )

    def _read_again(self, spec: dict[str, Any]) -> tuple[str, str | None]:
        from tracker.team.rereading import Rereader

        models = self._models
        self._rereader = self._rereader or Rereader(
            models.folders, models.download, models.api_key_env, models.base_url
        )
        instrument = self._inputs[spec["instrument"]["id"]]
        ids = [item.id for item in instrument.items]
        chosen = random.sample(ids, min(models.items, len(ids)))
        try:
            difference = self._rereader.compare(spec, instrument, chosen, self._inputs["stored"])
        except InputError:
            raise
        except TrackerError as error:
            return f"rescored only ({error})", None
        return f"rescored, and read {len(chosen)} of {len(ids):,} items again", difference
