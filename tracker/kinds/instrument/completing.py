"""Telling the model, the treatment and the way of asking apart, for the runs of an older
release.
"""

import sqlalchemy as sa

from tracker.core.messages import say
from tracker.core.progress import progress
from tracker.core.text import count, plain
from tracker.kinds.instrument import storage
from tracker.kinds.instrument.asking import stored_readings
from tracker.kinds.instrument.records import score
from tracker.kinds.instrument.schema import frame_score, instrument_run
from tracker.store import runs
from tracker.store.database import Database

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
    """Fill the added columns of each run whose `subject_id` is NULL, and add its frames' scores."""
    lacking = sa.select(instrument_run.c.run_key).where(instrument_run.c.subject_id.is_(None))
    with db.reading() as connection:
        keys = connection.scalars(lacking).all()
    if keys:
        say(
            f"Adding the treatments and the frames' scores to {count(len(keys), 'stored profile')}."
        )
    with progress("Completing", len(keys)) as advance:
        for key in keys:
            with db.writing() as connection:
                if connection.scalar(lacking.filter_by(run_key=key)):
                    _complete(connection, key)
            advance(1)


def _complete(connection: sa.Connection, key: int) -> None:
    record = runs.read_runs(connection, [key])[key]
    (row,) = record.rows["instrument_run"]
    instrument = storage.load(connection, row["instrument_id"])
    rows = score(
        record.spec, instrument, stored_readings(record), record.job(model=row["model"])
    ).rows
    added = {name: rows["instrument_run"][0][name] for name in _ADDED}
    connection.execute(instrument_run.update().filter_by(run_key=key).values(added))
    connection.execute(
        frame_score.insert(), [plain(each) | {"run_key": key} for each in rows["frame_score"]]
    )
