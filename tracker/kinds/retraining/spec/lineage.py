"""Finding, while a launch is planned, what the history already has of a model's training.

Runs that differ only in their rounds, their groups' names or their questionnaire form a lineage,
and share their checkpoints.

Training does not repeat bit for bit on other hardware. So a finished run's identity includes
`draws`, a hash of the samples and picks that it came to. Two people's runs of one spec are then one
run if they drew the same, and otherwise two, of which neither is wrong. A launch reuses either.
"""

from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from tracker.core.address import Address, resolve_address
from tracker.core.text import digest
from tracker.kinds.retraining.store.schema import retraining_run
from tracker.store.migrate import open_database
from tracker.store.schema import run


class Lineage(NamedTuple):
    """The checkpoint folder of a run, whether the run is stored already, and then its `draws`."""

    weights_id: str
    is_stored: bool = False
    draws: str | None = None


def find_lineage(address: Address, request_id: str, lineage_id: str) -> Lineage:
    """Look for the oldest live run of a spec.

    After a void the checkpoint folder is a new one, so that the model is trained again.
    """
    folder = lineage_id[:16]
    if isinstance(file := resolve_address(address), Path) and not file.exists():
        return Lineage(folder)
    query = sa.select(
        *run.c["run_id", "spec", "void", "conflict", "alias"],
        *retraining_run.c["request_id", "weights_id"],
    )
    query = query.join(retraining_run).where(retraining_run.c.lineage_id == lineage_id)
    with open_database(address, may_be_absent=True) as db, db.reading() as connection:
        found = connection.execute(query.order_by(run.c.created_at, run.c.run_id)).all()
    live = [row for row in found if not (row.void or row.conflict or row.alias)]
    if same := next((row for row in live if row.request_id == request_id), None):
        return Lineage(same.weights_id or folder, True, same.spec.get("draws"))
    voided = [row.run_id for row in found if row.void]
    return Lineage(f"{folder}-{digest(voided)[:6]}" if voided else folder)
