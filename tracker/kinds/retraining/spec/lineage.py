"""Finding, while a launch is planned, what the history already has of a model's training.

Training does not repeat bit for bit on other hardware. So a finished run's identity includes
`draws`, a hash of the samples and picks that it came to. Two people's runs of one spec are then one
run if they drew the same, and otherwise two, of which neither is wrong. A launch reuses either.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa

from tracker.core.address import Address, resolve_address
from tracker.core.jobs import Found
from tracker.core.rows import Row
from tracker.core.text import digest, stored_json
from tracker.kinds.retraining.rewards.base import rewards_in
from tracker.kinds.retraining.store.schema import retraining_run
from tracker.models.sources import round_folder
from tracker.store import annotations
from tracker.store.database import Database
from tracker.store.migrate import open_database
from tracker.store.schema import run


def earlier_runs(address: Address, request_id: str, lineage_id: str) -> tuple[str | None, str]:
    """The `draws` of the oldest live run that answers a request, and the folder for its weights.

    After a void the folder is a new one, so that the model is trained anew.
    """
    if isinstance(file := resolve_address(address), Path) and not file.exists():
        return None, lineage_id[:16]
    query = sa.select(
        *run.c["run_id", "spec", "void", "conflict", "alias"],
        *retraining_run.c["request_id", "weights_id"],
    )
    query = query.join(retraining_run).where(retraining_run.c.lineage_id == lineage_id)
    with open_database(address, may_be_absent=True) as db, db.reading() as connection:
        found = connection.execute(query.order_by(run.c.created_at, run.c.run_id)).all()
    live = [row for row in found if not (row.void or row.conflict or row.alias)]
    if same := next((row for row in live if row.request_id == request_id), None):
        return same.spec.get("draws"), same.weights_id or lineage_id[:16]
    voided = [row.run_id for row in found if row.void]
    return None, f"{lineage_id[:16]}-{digest(voided)[:6]}" if voided else lineage_id[:16]


def weights_not_kept(reused: Found) -> Iterator[str]:
    """Yield a warning for each stored run that lacks the weights which `keep = "all"` asks for."""
    for job, _ in reused:
        if job.hints["keep"] == "all" and "weights_id" in job.hints:
            rounds = range(1, stored_json(job.spec)["rounds"] + 1)
            if not all(round_folder(job.hints["weights_id"], t).exists() for t in rounds):
                yield (
                    "not every round's weights are on this machine. To keep them all, void those "
                    "runs and launch again"
                )


def mark_misscored(db: Database) -> None:
    """Mark the runs of result version 1 whose function took `prompts` first, and got the texts."""
    query = sa.select(*run.c["run_key", "spec"]).join(retraining_run)
    query = query.where(run.c.result_version == 1)
    with db.writing() as connection:
        swapped = [
            key
            for key, spec in connection.execute(query)
            if any(map(_takes_prompts_first, rewards_in(spec)))
        ]
        annotations.mark_outdated(
            connection,
            swapped,
            "Its reward function was given the texts as `prompts`, and so scored the prompts. "
            "Launch it again.",
        )


def _takes_prompts_first(keys: Row) -> bool:
    name = re.escape(str(keys.get("function")).rpartition(":")[2])
    return bool(re.search(rf"^def {name}\(\s*prompts?\b", str(keys.get("source")), re.MULTILINE))
