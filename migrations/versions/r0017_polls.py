"""Polls: options for each question, shares for each population, and the scores against them."""

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    pass
