"""Alembic revisions. Their numbers come from the files' names, so a check needs no Alembic."""

from pathlib import Path

REVISIONS = tuple(sorted(file.name[1:5] for file in Path(__file__).parent.glob("versions/r*.py")))
HEAD = REVISIONS[-1]
VERSION_TABLE = "tracker_version"  # MLflow has taken `alembic_version`
