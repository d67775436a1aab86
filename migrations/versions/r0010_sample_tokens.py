"""The tokens of a language model's samples, with which a reward can score them again."""

import sqlalchemy as sa

from tracker.migrations.versions.r0006_groups import columns, part_of_run

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    part_of_run(
        "sample_tokens", "t sample", *columns(sa.Text, "spacing ids", False), long_rows=True
    )
