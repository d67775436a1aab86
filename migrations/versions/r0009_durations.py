"""How long each run took to compute, which MLflow shows as its duration."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("run", sa.Column("seconds", sa.Double))
