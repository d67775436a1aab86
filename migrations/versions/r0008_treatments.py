"""Treatments of a model, steering, wordings, the scores of single frames, and drawn replies."""

import sqlalchemy as sa
from alembic import op

from tracker.migrations.versions import r0003_aliases_and_origins as r0003
from tracker.migrations.versions import r0007_retraining as r0007
from tracker.migrations.versions.r0006_groups import columns, replace_views

revision = "0008"
down_revision = "0007"

_TEXTS = """persona adapter series path vector_name vector_id dosing_id targets wording read
    items subject subject_id asking asking_id unsteered_id variant_id"""
_ADDED = ", ".join(f"x.{name}" for name in ["dose", "control", "coefficient", *_TEXTS.split()])
_FILTERED = "x.persona, x.adapter, x.dose, x.control, x.wording"

VIEWS = {
    "instrument_runs": r0007.REPLACED["instrument_runs"].replace(
        "FROM instrument_run x", f", {_ADDED} FROM instrument_run x"
    ),
    "run_details": r0007.REPLACED["run_details"].replace("FROM run r", f", {_FILTERED} FROM run r"),
    "profiles": r0003.VIEWS["profiles"].replace(
        "FROM profile p", f", x.step, {_FILTERED}, x.asking_id FROM profile p"
    ),
    "reader_calls": r0003.VIEWS["reader_calls"].replace(
        "FROM reader_call c", ", c.reply, c.prompt_tokens, c.completion_tokens FROM reader_call c"
    ),
    "frame_scores": """
        SELECT r.run_id, s.dimension, s.frame, s.score
        FROM frame_score s JOIN run r ON r.run_key = s.run_key AND NOT r.alias""",
}


def upgrade() -> None:
    for column in (
        *columns(sa.Text, _TEXTS),
        *columns(sa.Double, "dose coefficient"),
        *columns(sa.Integer, "control"),
    ):
        op.add_column("instrument_run", column)
    for column in (
        *columns(sa.Text, "reply"),
        *columns(sa.Integer, "prompt_tokens completion_tokens"),
    ):
        op.add_column("reader_call", column)
    # The instrument kind works out the rest from each run's spec, after the upgrade.
    op.execute("""UPDATE instrument_run SET dose = 0, wording = 'default', read = 'logprobs',
        subject = model, asking = settings, asking_id = settings_id""")
    op.create_table(
        "frame_score",
        *columns(sa.Integer, "run_key", False),
        *columns(sa.Text, "dimension frame", False),
        *columns(sa.Double, "score"),
        sa.ForeignKeyConstraint(["run_key"], ["run.run_key"], name=op.f("fk_frame_score_run_key")),
        sa.PrimaryKeyConstraint("run_key", "dimension", "frame", name=op.f("pk_frame_score")),
        sqlite_with_rowid=False,
    )
    replace_views(VIEWS)
