"""What follows every upgrade: results that a revision cannot compute in SQL, and corrections.

Unlike a revision, a backfill uses today's code, so tests pin its output. Each can be repeated.
"""

from tracker.history import derived_runs
from tracker.migrations.backfills import landscape_gains, landscape_marks, profiles, retraining
from tracker.store.database import Database


def backfill(db: Database) -> None:
    """Bring the stored runs of every earlier release up to date."""
    db.write(derived_runs.follow_voids)
    landscape_gains.complete(db)
    landscape_marks.mark_outdated(db)
    profiles.complete(db)
    retraining.complete(db)
