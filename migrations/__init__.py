"""Alembic revisions. They are listed here so that checking a database needs no Alembic."""

REVISIONS = ("0001", "0002", "0003", "0004", "0005", "0006", "0007", "0008", "0009")
HEAD = REVISIONS[-1]
VERSION_TABLE = "tracker_version"  # MLflow has taken `alembic_version`
