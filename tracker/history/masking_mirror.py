"""Masking the secrets that older releases copied to MLflow.

MLflow cannot change a parameter. So its local SQLite store is edited in place, and on a server a
run is deleted and written again. Only runs that the tracker wrote are touched.
"""

import sqlite3
from collections.abc import Collection, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from tracker.core.messages import warn
from tracker.core.secrets import secrets_in
from tracker.errors import MirrorError
from tracker.history.masking import SecretLocation, masked_text, vacuum
from tracker.mirror import client, sync
from tracker.mirror.one_run import RUN_ID_TAG
from tracker.store.database import Database

Secrets = Mapping[str, Collection[str]]  # by our id of the run


def mask_mirror(db: Database, secrets: Secrets, dry_run: bool) -> list[SecretLocation]:
    """Mask the MLflow that is in use. `db` is masked already, unless it is a `dry_run`."""
    if not (store := client.local_store()):
        return _mask_server(db, secrets, dry_run)
    try:
        return _mask_file(store, secrets, dry_run) if store.exists() else []
    except sqlite3.Error as error:
        raise MirrorError(f"{store}: {error}") from None


def _changes(
    params: Mapping[str, str], tags: Mapping[str, str], secrets: Secrets
) -> dict[tuple[str, str], str]:
    """The new values of one run, by table and key."""
    own = {*secrets.get(tags[RUN_ID_TAG], ()), *secrets_in([params, tags])}
    return {
        (table, key): new
        for table, values in (("params", params), ("tags", tags))
        for key, old in values.items()
        if old and (new := masked_text(key, old, own)) != old
    }


def _findings(
    tags: Mapping[str, str], changes: Collection[tuple[str, str]]
) -> list[SecretLocation]:
    return [SecretLocation(client.address(), tags[RUN_ID_TAG], " ".join(each)) for each in changes]


def _mask_file(store: Path, secrets: Secrets, dry_run: bool) -> list[SecretLocation]:
    findings = []
    with closing(sqlite3.connect(store, timeout=120)) as connection, connection:
        ours = connection.execute("SELECT run_uuid FROM tags WHERE key = ?", [RUN_ID_TAG])
        for (mlflow_id,) in ours.fetchall():
            params, tags = (
                dict(
                    connection.execute(
                        f"SELECT key, value FROM {t} WHERE run_uuid = ?", [mlflow_id]
                    )
                )
                for t in ("params", "tags")
            )
            changes = _changes(params, tags, secrets)
            findings += _findings(tags, changes)
            for (table, key), value in () if dry_run else changes.items():
                update = f"UPDATE {table} SET value = ? WHERE run_uuid = ? AND key = ?"
                connection.execute(update, [value, mlflow_id, key])
                if key == "mlflow.runName":
                    connection.execute(
                        "UPDATE runs SET name = ? WHERE run_uuid = ?", [value, mlflow_id]
                    )
    if not dry_run:
        vacuum(store)
    return findings


def _mask_server(db: Database, secrets: Secrets, dry_run: bool) -> list[SecretLocation]:
    from mlflow.entities import ViewType

    findings, to_purge = [], []
    with client.connect(long_timeout=True) as mlflow:
        experiments = _all_pages(mlflow.search_experiments, view_type=ViewType.ALL)
        for found in _all_pages(
            mlflow.search_runs,
            experiment_ids=[each.experiment_id for each in experiments],
            filter_string=f"tags.`{RUN_ID_TAG}` LIKE '%'",
            run_view_type=ViewType.ALL,
        ):
            mlflow_id, tags = found.info.run_id, found.data.tags
            changes = _changes(found.data.params, tags, secrets)
            findings += _findings(tags, changes)
            active = found.info.lifecycle_stage == "active"
            if dry_run or not changes:
                continue
            if active and all(table == "tags" for table, _ in changes):
                for (_, key), value in changes.items():
                    mlflow.set_tag(mlflow_id, key, value)
                continue
            to_purge.append(mlflow_id)
            if active:
                # Under another id, a sync does not restore it, and this search still finds it.
                mlflow.set_tag(mlflow_id, RUN_ID_TAG, f"{tags[RUN_ID_TAG]} (replaced)")
                mlflow.delete_run(mlflow_id)
    if to_purge:
        warn(
            "MLflow keeps deleted runs, with their secrets, until this is run on its server: "
            f"mlflow gc --backend-store-uri URI --run-ids {','.join(to_purge)}"
        )
        sync.sync(db)
    return findings


def _all_pages(search: Any, **arguments: Any) -> list[Any]:
    found, page = [], None
    while page is None or page.token:
        page = search(**arguments, page_token=page and page.token)
        found += page
    return found
