"""Runs that can be seen while they run."""

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    pass
