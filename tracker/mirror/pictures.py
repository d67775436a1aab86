"""An experiment's pictures. MLflow keeps files under runs, so they go with its first run."""

from collections.abc import Sequence
from typing import Any

from tracker.core.registry import comparisons
from tracker.core.text import digest
from tracker.mirror import client
from tracker.mirror.state import Entry
from tracker.questions import pictures
from tracker.questions.answer import Ask
from tracker.questions.filters import Filters
from tracker.store.database import Database

FOLDER = "experiment"
_DRAWN_FROM = "tracker.pictures"
_DESCRIPTION = "mlflow.note.content"
_LINK = "[This experiment's pictures]"


def update(db: Database, mlflow: Any, name: str, entries: Sequence[Entry]) -> None:
    """Draw every comparison for an experiment, and log the pictures to MLflow.

    Nothing is drawn unless a run has been added or voided since the last time.
    """
    host = next((entry.mlflow_run_id for entry in entries if entry.mlflow_run_id), None)
    if not host or not client.keeps_files():
        return
    experiment = mlflow.get_experiment_by_name(client.experiment_name(name))
    state = digest([host, [(entry.run_id, entry.void) for entry in entries]])
    if experiment.tags.get(_DRAWN_FROM) == state:
        return
    ask = Ask(Filters([name]))
    drawn = (each for question in comparisons() for each in pictures.render(db, question, ask))
    client.log_files(mlflow, host, {f"{title}.png": content for title, content in drawn}, FOLDER)
    if experiment.tags.get(_DESCRIPTION, _LINK).startswith(_LINK):
        page = f"#/experiments/{experiment.experiment_id}/runs/{host}/artifacts"
        mlflow.set_experiment_tag(experiment.experiment_id, _DESCRIPTION, f"{_LINK}({page})")
    mlflow.set_experiment_tag(experiment.experiment_id, _DRAWN_FROM, state)
