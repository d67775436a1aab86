"""An experiment's description and pictures.

MLflow keeps files under runs, so they go with its first.
"""

import json
from collections.abc import Sequence
from typing import Any

from tracker.analysis import pictures
from tracker.analysis.answer import ComparisonRequest, answer_to
from tracker.analysis.filters import Filters
from tracker.core.catalog import comparisons
from tracker.core.rows import Row
from tracker.core.text import digest
from tracker.mirror import client, description
from tracker.mirror.state import Entry
from tracker.store.database import Database

FOLDER = "experiment"
_DRAWN = (
    "tracker.pictures"  # the runs that they were drawn from, the run that has them, their number
)


def runs_page(experiment_id: str) -> str:
    """Without `workflowType`, an experiment opens on a page for traces that shows no runs."""
    return f"#/experiments/{experiment_id}/runs?workflowType=machine_learning"


def update(
    db: Database, mlflow: Any, name: str, experiment: Any, entries: Sequence[Entry], draw: str
) -> None:
    """Bring an experiment's description up to date, and its pictures as far as `draw` asks.

    Drawing takes seconds. So a launch does it "never", a change to runs "again" if there are
    pictures already, and a sync "always". `experiment` is MLflow's object for the one named.
    """
    if not (host := next((entry.mlflow_run_id for entry in entries if entry.mlflow_run_id), None)):
        return
    own, tag = experiment.experiment_id, experiment.tags.get(_DRAWN, "")
    # An older release left a hash here, and its pictures with the first run.
    drawn: Row = json.loads(tag) if tag.startswith("{") else {"host": host} if tag else {}
    state = digest([host, [(entry.run_id, entry.void, entry.conflict) for entry in entries]])
    if client.keeps_files() and (draw == "always" or (draw == "again" and drawn)):
        there = client.files_in(mlflow, host, FOLDER)
        if drawn.get("state") != state or len(there) < drawn["files"]:
            ask = ComparisonRequest(Filters([name]))
            files = {
                f"{title}.png": content
                for question in comparisons()
                for title, content in pictures.render(answer_to(db, question, ask))
            }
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
        line += f" [Show the pictures](#/experiments/{own}/runs/{drawn['host']}/artifacts)."
    if client.keeps_files() and drawn.get("state") != state:
        line += " `tracker sync` or `tracker ui` draws the pictures of its newest runs."
    present = experiment.tags.get(description.KEY, "")
    if (text := description.merged(present, [line])) != present:
        mlflow.set_experiment_tag(own, description.KEY, text)
