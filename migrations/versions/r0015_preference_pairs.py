"""The pairs of DPO rounds, and the soundness of each round's language model."""

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    pass
