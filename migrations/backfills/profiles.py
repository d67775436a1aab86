"""Upgrades the profiles of earlier releases: fills their new columns, and audits them again."""

import sqlalchemy as sa

from tracker.core.jobs import STORED_FIELDS, Record
from tracker.core.messages import say
from tracker.core.progress import progress
from tracker.core.text import count, digest, plain
from tracker.history import replacing
from tracker.kinds import INSTRUMENT
from tracker.kinds.instrument.compute.records import score
from tracker.kinds.instrument.schema import frame_score, instrument_run
from tracker.kinds.instrument.spec.jobs import job_for, rescoring_hints
from tracker.kinds.instrument.spec.resolved import ResolvedInstrument
from tracker.kinds.instrument.store import instruments
from tracker.kinds.instrument.store.readings import stored_hints, stored_readings
from tracker.store import annotations, experiments, runs
from tracker.store.database import Database
from tracker.store.schema import REUSABLE, annotation, run, run_alias

_EARLIER_AUDIT = (
    "its audit could pass random answers, and its intervals could be too narrow. The upgrade "
    "scored its readings again as a new run, unless it was void; `tracker rescore` gives that run"
)
_NO_MARKERS = (
    "it was read without the markers that Gemma 4's template puts around a thought. Launch it again"
)
_ADDED = (
    "persona",
    "adapter",
    "series",
    "subject",
    "subject_id",
    "asking",
    "asking_id",
    "unsteered_id",
    "variant_id",
)


def complete(db: Database) -> None:
    """Fill the columns that stored profiles lack, and audit those of an earlier audit again."""
    _fill_columns(db)
    _audit_again(db)


def _audit_again(db: Database) -> None:
    """Mark each run of an earlier result version, and score the live ones again as new runs."""
    earlier = sa.select(run.c.run_key).join(instrument_run)
    earlier = earlier.where(
        run.c.result_version < INSTRUMENT.result_version, ~annotations.IS_OUTDATED
    )
    order = run.c.result_version.desc(), run.c.created_at, run.c.run_id
    with db.reading() as connection:
        keys = connection.scalars(earlier.order_by(*order)).all()
    if keys:
        say(f"Scoring {count(len(keys), 'stored profile')} again, with today's audit.")
    with progress("Scoring", len(keys)) as advance:
        for key in keys:
            with db.writing() as connection:
                record = runs.read_runs(connection, [key])[key]
                misread = _lacks_thought_markers(record)
                if not misread and connection.scalar(earlier.where(run.c.run_key == key, REUSABLE)):
                    _copy_annotations(connection, record, _scored_again(connection, record))
                reason = _NO_MARKERS if misread else _EARLIER_AUDIT
                annotations.mark_outdated(connection, [key], reason)
            advance(1)


def _lacks_thought_markers(record: Record) -> bool:
    reader, context = record.spec["reader"], record.rows["reader_call"][0]["context"] or ""
    affected = reader["type"] == "transformers" and {"begun_reply", "think_tokens"} & set(reader)
    return bool(affected) and "<|turn>model" in context and "<channel|>" not in context


def _scored_again(connection: sa.Connection, old: Record) -> int:
    """Store the run that takes an old one's place, unless it is there, and return its key.

    Its id, date and provenance follow from the old run's. So copies of one history get the same run
    wherever they are upgraded.
    """
    spec, source = ResolvedInstrument.with_stored_names(old), old.run["run_id"]
    instrument = instruments.load(connection, spec.instrument.id)
    job = job_for(spec, instrument, rescoring_hints(source, **stored_hints(old)))
    if stored := runs.of_identities(connection, [job.identity]):
        return int(min(stored, key=lambda row: (row.void, row.conflict, row.alias)).run_key)
    computed = score(spec, instrument, stored_readings(old), job)
    head = old.run | {key: getattr(job, key) for key in STORED_FIELDS if key != "name"}
    head |= {"run_id": digest([source, job.identity])[:32], "audit_ok": computed.audit_ok}
    return runs.insert_runs(connection, [Record(head, computed.rows, {})])[0]


def _copy_annotations(connection: sa.Connection, record: Record, new: int) -> None:
    """Give a run the tags, notes and experiments of another, with their own ids and times.

    It stays out of an experiment in which the other's readings have been rescored since, and is
    then tagged as replaced, as a rescoring would tag it today.
    """
    old = record.run["run_key"]
    held = sa.select(annotation.c.annotation_id).filter_by(run_key=new)
    notes = sa.select(annotation).filter_by(run_key=old)
    notes = notes.where(
        annotation.c.kind.in_(["tag", "note"]), annotation.c.annotation_id.not_in(held)
    )
    if rows := [
        row._asdict() | {"run_key": new, "inherited": False}
        for row in connection.execute(notes)
        if row.key != annotations.OUTDATED
    ]:
        connection.execute(annotation.insert(), rows)
    aliases = sa.select(run.c.run_key).join(run_alias, run_alias.c.alias_id == run.c.run_id)
    keys = [new, old, *connection.scalars(aliases.where(run_alias.c.run_key == old))]
    places: dict[str, experiments.Membership] = {}
    for each in experiments.own_memberships(connection, keys):
        places[each.experiment] = each.combined(places.get(each.experiment, each))
    for later in experiments.own_memberships(connection, _successors(connection, record)):
        if (own := places.get(later.experiment)) and later.joined_at > later.left_at:
            left_at = max(own.left_at, own.joined_at + 1, later.joined_at)
            places[later.experiment] = own._replace(left_at=left_at)
            _tag_as_replaced(connection, new, later.experiment)
    experiments.put(connection, [each._replace(run_key=new) for each in places.values()])


def _tag_as_replaced(connection: sa.Connection, key: int, experiment: str) -> None:
    """Add the tag once, with an id and a time that are the same in every copy of the history."""
    tag = {"run_key": key, "kind": "tag", "key": replacing.TAG}
    if connection.scalar(sa.select(annotation.c.annotation_id).filter_by(**tag)):
        return
    own = connection.execute(sa.select(*run.c["run_id", "created_at"]).filter_by(run_key=key)).one()
    tag |= {"annotation_id": digest([own.run_id, replacing.TAG]), "created_at": own.created_at}
    connection.execute(
        annotation.insert(), tag | {"value": f"in {experiment}", "author": "upgrade"}
    )


def _successors(connection: sa.Connection, source: Record) -> list[int]:
    """The live runs that judged a run's very profile by other thresholds or another version."""
    query = sa.select(run.c.run_key, run.c.spec).join(instrument_run)
    query = query.where(REUSABLE, instrument_run.c.source_run_id == source.run["run_id"])
    own, unscored = source.spec, {"audit": None, "instrument": None}
    return [
        key
        for key, spec in connection.execute(query)
        if spec != own and spec | unscored == own | unscored
    ]


def _fill_columns(db: Database) -> None:
    """Fill the added columns of each run whose `subject_id` is NULL, and add its frames' scores."""
    unfilled = sa.select(instrument_run.c.run_key).where(instrument_run.c.subject_id.is_(None))
    with db.reading() as connection:
        keys = connection.scalars(unfilled).all()
    if keys:
        say(
            f"Adding the treatments and the frames' scores to {count(len(keys), 'stored profile')}."
        )
    with progress("Completing", len(keys)) as advance:
        for key in keys:
            with db.writing() as connection:
                if connection.scalar(unfilled.filter_by(run_key=key)):
                    _fill_run(connection, key)
            advance(1)


def _fill_run(connection: sa.Connection, key: int) -> None:
    record = runs.read_runs(connection, [key])[key]
    (row,) = record.rows["instrument_run"]
    instrument = instruments.load(connection, row["instrument_id"])
    spec, job = ResolvedInstrument.model_validate(record.spec), record.job(model=row["model"])
    rows = score(spec, instrument, stored_readings(record), job).rows
    added = {name: rows["instrument_run"][0][name] for name in _ADDED}
    connection.execute(instrument_run.update().filter_by(run_key=key).values(added))
    connection.execute(
        frame_score.insert(), [plain(each) | {"run_key": key} for each in rows["frame_score"]]
    )
