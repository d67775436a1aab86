"""Polls: options for each question, shares for each population, and the scores against them."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from tracker.migrations.versions.r0006_groups import columns, replace_views
from tracker.migrations.versions.r0011_runs_that_count import replace_results

revision = "0017"
down_revision = "0016"

_SCORES = """js_similarity uniform_js_similarity others_js_similarity
    tv_similarity uniform_tv_similarity others_tv_similarity
    ordinal_alignment uniform_ordinal_alignment others_ordinal_alignment refusal human_refusal"""
_VERSION = "i.name AS instrument, i.version, i.instrument_id"


def _option_of(owner: str, row: str) -> str:
    return f"""JOIN poll_option o ON o.instrument_id = {owner}.instrument_id
        AND o.item_id = {row}.item_id AND o.position = {row}.position"""


LISTS = {
    "poll_options": f"""
        SELECT {_VERSION}, o.item_id, o.position, o.label, o.ordinal, o.refusal
        FROM poll_option o JOIN instrument i ON i.instrument_id = o.instrument_id""",
    "poll_shares": f"""
        SELECT {_VERSION}, s.item_id, s.population, s.position, o.label, s.share, s.n
        FROM poll_share s JOIN instrument i ON i.instrument_id = s.instrument_id
        {_option_of("s", "s")}""",
}
RESULTS = {
    "poll_answers": f"""
        SELECT r.run_id, x.instrument_id, d.item_id, d.position, o.label, d.p
        FROM item_distribution d JOIN run r ON r.run_key = d.run_key AND {{shown}}
        AND {{of_a_model}} JOIN instrument_run x ON x.run_key = d.run_key {_option_of("x", "d")}""",
    "poll_scores": f"""
        SELECT r.run_id, x.model, {_VERSION}, s.population, r.audit_ok, s.n_items, s.n_ordinal,
        {", ".join(f"s.{name}" for name in _SCORES.split())},
        x.step, x.persona, x.adapter, x.dose, x.control, x.wording, x.asking_id
        FROM poll_score s JOIN run r ON r.run_key = s.run_key
        JOIN instrument_run x ON x.run_key = s.run_key
        JOIN instrument i ON i.instrument_id = x.instrument_id
        WHERE {{shown}} AND {{of_a_model}}""",
}


def upgrade() -> None:
    with op.batch_alter_table("instrument") as batch:
        check = op.f("ck_instrument_kind")
        batch.drop_constraint(check, type_="check")
        batch.create_check_constraint(check, "kind IN ('ordinal', 'nominal', 'poll')")
    _create(
        "poll_option",
        "instrument.instrument_id",
        [
            *columns(sa.Text, "instrument_id item_id", False),
            *columns(sa.Integer, "position", False),
        ],
        *columns(sa.Text, "label", False),
        *columns(sa.Double, "ordinal"),
        *columns(sa.Boolean, "refusal", False),
    )
    _create(
        "poll_share",
        "instrument.instrument_id",
        [
            *columns(sa.Text, "instrument_id item_id population", False),
            *columns(sa.Integer, "position", False),
        ],
        *columns(sa.Double, "share", False),
        *columns(sa.Integer, "n"),
    )
    _create(
        "poll_score",
        "run.run_key",
        [*columns(sa.Integer, "run_key", False), *columns(sa.Text, "population", False)],
        *columns(sa.Integer, "n_items n_ordinal", False),
        *columns(sa.Double, _SCORES),
    )
    replace_views(LISTS)
    replace_results(RESULTS)


def _create(name: str, owner: str, keys: list[Any], *others: Any) -> None:
    """Make a table whose first key refers to its `owner`."""
    first = keys[0].name
    op.create_table(
        name,
        *keys,
        *others,
        sa.ForeignKeyConstraint([first], [owner], name=op.f(f"fk_{name}_{first}")),
        sa.PrimaryKeyConstraint(*(key.name for key in keys), name=op.f(f"pk_{name}")),
        sqlite_with_rowid=False,
    )
