"""An experiment's description and pictures in MLflow.

MLflow keeps files only under runs, so the experiment's first run is the host of its pictures.
"""

import json
from collections.abc import Sequence
from typing import Any, Literal

from tracker.core.rows import Row
from tracker.core.text import digest
from tracker.mirror import client, description
from tracker.mirror.state import Entry
from tracker.store.database import Database

Draw = Literal["never", "again", "always"]

FOLDER, PAGE = "experiment", "all-pictures.html"
# This tag has a hash of the runs that the pictures show, their host, and the number of files.
_DRAWN = "tracker.pictures"
_CLASSIC = "workflowType=machine_learning"


def runs_page(experiment_id: str) -> str:
    """The link to an experiment's runs. Without `workflowType`, MLflow's page shows none."""
    return f"#/experiments/{experiment_id}/runs?{_CLASSIC}"


def update(
    db: Database, mlflow: Any, name: str, experiment: Any, entries: Sequence[Entry], draw: Draw
) -> None:
    """Bring an experiment's description up to date, and its pictures as far as `draw` asks.

    Drawing takes seconds. So a launch does it "never", a change to runs "again" if there are
    pictures already, and a sync "always". `experiment` is MLflow's object for the one named.
    """
    host = next((entry.mlflow_run_id for entry in entries if entry.mlflow_run_id), None)
    if not host and (description.KEY in experiment.tags or experiment.lifecycle_stage != "active"):
        return  # an experiment whose first run is still running needs only the link to its runs
    own, tag = experiment.experiment_id, experiment.tags.get(_DRAWN, "")
    drawn: Row = json.loads(tag) if tag.startswith("{") else {}
    state = digest([PAGE, host, [(entry.run_id, entry.void, entry.conflict) for entry in entries]])
    if host and client.accepts_artifacts() and (draw == "always" or (draw == "again" and drawn)):
        there = client.files_in(mlflow, host, FOLDER)
        if drawn.get("state") != state or len(there) < drawn["files"]:
            files = _files(db, name)
            client.log_files(mlflow, host, files, FOLDER)
            client.delete_files(
                mlflow, host, [f"{FOLDER}/{old}" for old in there if old not in files]
            )
            if drawn.get("host", host) != host:
                client.delete_files(mlflow, drawn["host"], [FOLDER])
            drawn = {"state": state, "host": host, "files": len(files)}
            mlflow.set_experiment_tag(own, _DRAWN, json.dumps(drawn))

    line = f"[Show the runs]({runs_page(own)})."
    if drawn.get("files"):
        page = f"#/experiments/{own}/runs/{drawn['host']}/artifacts/{FOLDER}/{PAGE}"
        line += f" [Show the pictures]({page}?{_CLASSIC})."
    if host and client.accepts_artifacts() and drawn.get("state") != state:
        line += " `tracker sync` or `tracker ui` draws the pictures of its newest runs."
    present = experiment.tags.get(description.KEY, "")
    if (text := description.merged(present, [line])) != present:
        mlflow.set_experiment_tag(own, description.KEY, text)


def _files(db: Database, name: str) -> dict[str, bytes]:
    """An experiment's pictures, and a page that has them all under their findings."""
    from tracker.analysis.report import page_of_pictures

    page, drawn = page_of_pictures(db, name)
    files = {f"{each.name}.png": each.content for each in drawn}
    return files | {PAGE: page.encode()} if files else {}
