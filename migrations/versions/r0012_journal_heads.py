"""Give every run in progress a head, and keep a recording's journal as keyed parts.

Until now only a recording had a head, as the part `recording` of `unfinished`. Its other parts were
numbered, and each had the series, results, checks and files that were new.
"""

import json
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"

_PARTS = sa.table("unfinished", *map(sa.column, ("identity", "key", "content")))


def upgrade() -> None:
    heads = op.create_table(
        "journal_head",
        *(
            sa.Column(name, sa.Text, nullable=False)
            for name in ("journal_id", "kind", "name", "experiment", "owner", "details")
        ),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("started", "seen")),
        sa.PrimaryKeyConstraint("journal_id", name=op.f("pk_journal_head")),
    )
    connection = op.get_bind()
    for identity, _, text in connection.execute(_PARTS.select().filter_by(key="recording")).all():
        old = json.loads(text)
        if isinstance(old, dict) and old.get("run_id") == identity:  # else a plug-in saved it
            connection.execute(heads.insert(), _head(old))
            _key_parts(connection, identity)


def _head(old: dict[str, Any]) -> dict[str, Any]:
    details = {key: old[key] for key in ("params", "tags", "note", "mlflow", "provenance")}
    return {
        "journal_id": old["run_id"],
        "kind": "external",
        "name": old["name"],
        "experiment": old["experiment"],
        "owner": json.dumps(old["process"]),
        "details": json.dumps(details),
        "started": datetime.fromisoformat(old["started"]).timestamp(),
        "seen": old["seen"],
    }


def _key_parts(connection: sa.Connection, identity: str) -> None:
    parts: dict[str, Any] = {}
    rows = sorted(connection.execute(_PARTS.select().filter_by(identity=identity)))
    for n, text in enumerate(text for _, key, text in rows if key != "recording"):
        series, *others = json.loads(text)
        parts[f"tracker.points.{n:012}"] = [[name, *points] for name, points in series.items()]
        for prefix, named in zip(("result", "check", "file"), others, strict=True):
            parts |= {f"{prefix} {name}": value for name, value in named.items()}
    connection.execute(_PARTS.delete().filter_by(identity=identity))
    for key, part in parts.items():
        row = {"identity": identity, "key": key, "content": json.dumps(part)}
        connection.execute(_PARTS.insert(), row)
