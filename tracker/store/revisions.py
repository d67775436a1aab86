"""The schema's revisions. They are read from the files' names, so a check needs no Alembic."""

from pathlib import Path

_FILES = (Path(__file__).parents[1] / "migrations" / "versions").glob("r*.py")

REVISIONS = tuple(sorted(file.name[1:5] for file in _FILES))
HEAD = REVISIONS[-1]
VERSION_TABLE = "tracker_version"  # MLflow has taken `alembic_version`
