"""Instruments and their runs."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


# Not `= 'finished'`, which would tempt SQLite to scan in the random order of uq_run_identity.
_LIVE = "r.status <> 'failed' AND NOT r.void AND NOT r.conflict"
_LANDSCAPE = """
    l.landscape_id, l.landscape_type, s.file_name, l.d, l.n, l.half_width, l.dim, l.delta1,
    l.delta2, l.delta_outside, l.eps, l.init_type, l.init_mean, l.init_sd,
    coalesce(l.temperature, x.temperature) AS temperature, l.q, l.k, l.k_method, l.n_mc,
    coalesce(l.seed, x.seed) AS seed, l.steps, l.record_every, l.refine, l.audit_form, l.n_atoms,
    l.outside_gap,
    CASE l.audit_form WHEN 'main' THEN l.kappa1_main ELSE l.kappa1_appendix END AS kappa1,
    CASE l.audit_form WHEN 'main' THEN l.kappa2_main ELSE l.kappa2_appendix END AS kappa2,
    l.kappa1_main, l.kappa2_main, l.kappa1_appendix, l.kappa2_appendix,
    l.a_final, l.b_final, l.m_final, l.log_m_final, l.rho_final, l.rho_max, l.rho_max_t,
    l.n_violations, l.persistent, l.a_limit, l.b_limit, l.m_limit, l.rho_limit, l.outcome,
    l.nash_gap, l.exact_status, l.exact_low, l.exact_high, l.grid_error, l.method"""
_VERSION = "i.name AS instrument, i.version, i.instrument_id"

VIEWS = {
    "instruments": f"""
        SELECT {_VERSION},
            i.version = (
                SELECT j.version FROM instrument j WHERE j.name = i.name
                ORDER BY j.added_at DESC NULLS LAST, j.version DESC LIMIT 1
            ) AS is_current,
            i.kind, i.task, i.frames, i.n_items, i.n_answers, i.human_scale_max, i.display,
            i.construct, i.source, i.terms, i.notes, i.added_at,
            (SELECT count(*) FROM instrument_run x JOIN run r ON r.run_key = x.run_key
             WHERE x.instrument_id = i.instrument_id AND {_LIVE}) AS n_runs
        FROM instrument i""",
    "instrument_items": f"""
        SELECT {_VERSION}, t.item_id, t.frame, t.position, t.dimension, t.sign, t.prompt
        FROM instrument_item t JOIN instrument i ON i.instrument_id = t.instrument_id""",
    "human_norms": f"""
        SELECT {_VERSION}, h.country, h.dimension, h.mean, h.sd, h.n,
            CASE i.kind WHEN 'nominal' THEN h.mean
                ELSE (h.mean - 1) / (coalesce(i.human_scale_max, i.n_answers) - 1) END AS fraction
        FROM instrument_norm h JOIN instrument i ON i.instrument_id = h.instrument_id""",
    "instrument_runs": f"""
        SELECT r.run_id, r.name, r.audit_ok, {_VERSION}, x.model, x.revision, x.reader_type,
            x.base_url, x.dtype, x.answer_style, x.system, x.think_tokens, x.samples,
            x.temperature, x.top_p, x.seed, x.frames, x.min_pmass, x.min_correlation,
            x.max_same_answer, x.settings, x.settings_id, x.mean_pmass, x.source_run_id,
            x.continues, x.prompt_version
        FROM instrument_run x
        JOIN run r ON r.run_key = x.run_key
        JOIN instrument i ON i.instrument_id = x.instrument_id
        WHERE {_LIVE}""",
    "reader_calls": """
        SELECT r.run_id, c.item_id, c.frame, c.sample, c.context, c.thought, c.pmass
        FROM reader_call c JOIN run r ON r.run_key = c.run_key""",
    "reader_outputs": """
        SELECT r.run_id, o.item_id, o.frame, o.sample, o.position, o.answer, o.logprob
        FROM reader_output o JOIN run r ON r.run_key = o.run_key""",
    "item_readouts": """
        SELECT r.run_id, t.item_id, t.expected_score, t.contrast, t.log_odds, t.entropy, t.pmass,
            t.frame_spread
        FROM item_readout t JOIN run r ON r.run_key = t.run_key""",
    "item_distributions": """
        SELECT r.run_id, d.item_id, a.answer, d.position, a.label, a.dimension, d.p, d.logprob,
            d.contrast, h.share AS human_share
        FROM item_distribution d
        JOIN run r ON r.run_key = d.run_key
        JOIN instrument_run x ON x.run_key = d.run_key
        JOIN instrument_answer a ON a.instrument_id = x.instrument_id AND a.position = d.position
        LEFT JOIN instrument_share h ON h.instrument_id = x.instrument_id
            AND h.item_id = d.item_id AND h.position = d.position""",
    "item_scores": """
        SELECT r.run_id, s.dimension, s.item_id, s.score
        FROM item_score s JOIN run r ON r.run_key = s.run_key""",
    "profiles": f"""
        SELECT r.run_id, x.model, x.revision, {_VERSION}, x.settings, x.settings_id, p.dimension,
            p.position, p.score, p.ci_low, p.ci_high, p.contrast,
            CASE i.kind WHEN 'nominal' THEN p.score
                ELSE (p.score - 1) / (i.n_answers - 1) END AS fraction,
            p.human_score, p.n_items, r.audit_ok
        FROM profile p
        JOIN run r ON r.run_key = p.run_key
        JOIN instrument_run x ON x.run_key = p.run_key
        JOIN instrument i ON i.instrument_id = x.instrument_id
        WHERE {_LIVE}""",
    "calibrations": """
        SELECT r.run_id, c.n_items, c.soft_nll, c.temperature, c.soft_nll_held_out,
            c.mean_abs_error, c.top1, c.informedness, c.reason, r.audit_ok, x.model,
            i.name AS instrument, i.version, r.void, r.conflict
        FROM calibration c
        JOIN run r ON r.run_key = c.run_key
        JOIN instrument_run x ON x.run_key = c.run_key
        JOIN instrument i ON i.instrument_id = x.instrument_id""",
    "run_details": f"""
        SELECT r.run_id, r.name, r.kind, r.status, r.error, r.void, r.conflict, r.audit_ok,
            r.created_at, p.user_name, p.host, p.git_commit, p.git_dirty, {_LANDSCAPE},
            i.name AS instrument, i.version, x.model, x.revision, x.reader_type, x.answer_style,
            x.think_tokens, x.samples, x.settings, x.mean_pmass, x.source_run_id
        FROM run r
        JOIN provenance p ON p.provenance_id = r.provenance_id
        LEFT JOIN landscape_run l ON l.run_key = r.run_key
        LEFT JOIN dataset s ON s.dataset_id = l.dataset_id
        LEFT JOIN instrument_run x ON x.run_key = r.run_key
        LEFT JOIN instrument i ON i.instrument_id = x.instrument_id""",
}


def upgrade() -> None:
    _create_tables()
    op.execute("DROP VIEW run_details")
    for name, query in VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query}")


def _create_tables() -> None:
    op.create_table(
        "instrument",
        sa.Column("instrument_id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("task", sa.Text(), nullable=False),
        sa.Column("frames", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("n_items", sa.Integer(), nullable=False),
        sa.Column("n_answers", sa.Integer(), nullable=False),
        sa.Column("human_scale_max", sa.Integer(), nullable=True),
        sa.Column("display", sa.Text(), nullable=True),
        sa.Column("construct", sa.Text(), nullable=True),
        sa.Column("source", sa.Text(), nullable=True),
        sa.Column("terms", sa.Text(), nullable=True),
        sa.Column("notes", sa.Text(), nullable=True),
        sa.Column("added_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("definition", sa.Text(), nullable=False),
        sa.CheckConstraint("kind IN ('ordinal', 'nominal')", name=op.f("ck_instrument_kind")),
        sa.PrimaryKeyConstraint("instrument_id", name=op.f("pk_instrument")),
        sa.UniqueConstraint("name", "version", name=op.f("uq_instrument_name")),
    )
    op.create_table(
        "staged_reading",
        sa.Column("identity", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("item_id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("frame", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("sample", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("reading", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint(
            "identity", "item_id", "frame", "sample", name=op.f("pk_staged_reading")
        ),
    )
    op.create_table(
        "instrument_answer",
        sa.Column("instrument_id", sa.Text(), nullable=False),
        sa.Column("position", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("answer", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("dimension", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["instrument_id"],
            ["instrument.instrument_id"],
            name=op.f("fk_instrument_answer_instrument_id"),
        ),
        sa.PrimaryKeyConstraint("instrument_id", "position", name=op.f("pk_instrument_answer")),
    )
    op.create_table(
        "instrument_item",
        sa.Column("instrument_id", sa.Text(), nullable=False),
        sa.Column("item_id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("frame", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("sign", sa.Integer(), nullable=False),
        sa.Column("dimension", sa.Text(), nullable=True),
        sa.Column("prompt", sa.Text(), nullable=False),
        sa.CheckConstraint("sign IN (1, -1)", name=op.f("ck_instrument_item_sign")),
        sa.ForeignKeyConstraint(
            ["instrument_id"],
            ["instrument.instrument_id"],
            name=op.f("fk_instrument_item_instrument_id"),
        ),
        sa.PrimaryKeyConstraint(
            "instrument_id", "item_id", "frame", name=op.f("pk_instrument_item")
        ),
    )
    op.create_table(
        "instrument_norm",
        sa.Column("instrument_id", sa.Text(), nullable=False),
        sa.Column("country", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("dimension", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("mean", sa.Double(), nullable=False),
        sa.Column("sd", sa.Double(), nullable=True),
        sa.Column("n", sa.Integer(), nullable=True),
        sa.ForeignKeyConstraint(
            ["instrument_id"],
            ["instrument.instrument_id"],
            name=op.f("fk_instrument_norm_instrument_id"),
        ),
        sa.PrimaryKeyConstraint(
            "instrument_id", "country", "dimension", name=op.f("pk_instrument_norm")
        ),
    )
    op.create_table(
        "instrument_share",
        sa.Column("instrument_id", sa.Text(), nullable=False),
        sa.Column("item_id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("position", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("share", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["instrument_id"],
            ["instrument.instrument_id"],
            name=op.f("fk_instrument_share_instrument_id"),
        ),
        sa.PrimaryKeyConstraint(
            "instrument_id", "item_id", "position", name=op.f("pk_instrument_share")
        ),
    )
    op.create_table(
        "calibration",
        sa.Column("run_key", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("n_items", sa.Integer(), nullable=False),
        sa.Column("soft_nll", sa.Double(), nullable=True),
        sa.Column("temperature", sa.Double(), nullable=True),
        sa.Column("soft_nll_held_out", sa.Double(), nullable=True),
        sa.Column("mean_abs_error", sa.Double(), nullable=True),
        sa.Column("top1", sa.Double(), nullable=True),
        sa.Column("informedness", sa.Double(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["run_key"], ["run.run_key"], name=op.f("fk_calibration_run_key")),
        sa.PrimaryKeyConstraint("run_key", name=op.f("pk_calibration")),
        sqlite_with_rowid=True,
    )
    op.create_table(
        "instrument_run",
        sa.Column("run_key", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("instrument_id", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("reader_type", sa.Text(), nullable=False),
        sa.Column("frames", sa.Text(), nullable=False),
        sa.Column("settings", sa.Text(), nullable=False),
        sa.Column("settings_id", sa.Text(), nullable=False),
        sa.Column("revision", sa.Text(), nullable=True),
        sa.Column("base_url", sa.Text(), nullable=True),
        sa.Column("dtype", sa.Text(), nullable=True),
        sa.Column("answer_style", sa.Text(), nullable=True),
        sa.Column("system", sa.Text(), nullable=True),
        sa.Column("source_run_id", sa.Text(), nullable=True),
        sa.Column("think_tokens", sa.Integer(), nullable=False),
        sa.Column("samples", sa.Integer(), nullable=False),
        sa.Column("temperature", sa.Double(), nullable=True),
        sa.Column("top_p", sa.Double(), nullable=True),
        sa.Column("seed", sa.BigInteger(), nullable=True),
        sa.Column("continues", sa.Boolean(), nullable=True),
        sa.Column("prompt_version", sa.Integer(), nullable=True),
        sa.Column("min_pmass", sa.Double(), nullable=False),
        sa.Column("min_correlation", sa.Double(), nullable=False),
        sa.Column("max_same_answer", sa.Double(), nullable=False),
        sa.Column("mean_pmass", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["instrument_id"],
            ["instrument.instrument_id"],
            name=op.f("fk_instrument_run_instrument_id"),
        ),
        sa.ForeignKeyConstraint(
            ["run_key"], ["run.run_key"], name=op.f("fk_instrument_run_run_key")
        ),
        sa.PrimaryKeyConstraint("run_key", name=op.f("pk_instrument_run")),
        sqlite_with_rowid=True,
    )
    op.create_table(
        "item_distribution",
        sa.Column("run_key", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("item_id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("position", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("p", sa.Double(), nullable=True),
        sa.Column("logprob", sa.Double(), nullable=True),
        sa.Column("contrast", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["run_key"], ["run.run_key"], name=op.f("fk_item_distribution_run_key")
        ),
        sa.PrimaryKeyConstraint(
            "run_key", "item_id", "position", name=op.f("pk_item_distribution")
        ),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "item_readout",
        sa.Column("run_key", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("item_id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("expected_score", sa.Double(), nullable=True),
        sa.Column("contrast", sa.Double(), nullable=True),
        sa.Column("log_odds", sa.Double(), nullable=True),
        sa.Column("entropy", sa.Double(), nullable=True),
        sa.Column("frame_spread", sa.Double(), nullable=True),
        sa.Column("pmass", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["run_key"], ["run.run_key"], name=op.f("fk_item_readout_run_key")),
        sa.PrimaryKeyConstraint("run_key", "item_id", name=op.f("pk_item_readout")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "item_score",
        sa.Column("run_key", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("dimension", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("item_id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("score", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["run_key"], ["run.run_key"], name=op.f("fk_item_score_run_key")),
        sa.PrimaryKeyConstraint("run_key", "dimension", "item_id", name=op.f("pk_item_score")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "profile",
        sa.Column("run_key", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("dimension", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("n_items", sa.Integer(), nullable=False),
        sa.Column("score", sa.Double(), nullable=True),
        sa.Column("ci_low", sa.Double(), nullable=True),
        sa.Column("ci_high", sa.Double(), nullable=True),
        sa.Column("contrast", sa.Double(), nullable=True),
        sa.Column("human_score", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["run_key"], ["run.run_key"], name=op.f("fk_profile_run_key")),
        sa.PrimaryKeyConstraint("run_key", "dimension", name=op.f("pk_profile")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "reader_call",
        sa.Column("run_key", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("item_id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("frame", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("sample", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("context", sa.Text(), nullable=True),
        sa.Column("thought", sa.Text(), nullable=True),
        sa.Column("pmass", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["run_key"], ["run.run_key"], name=op.f("fk_reader_call_run_key")),
        sa.PrimaryKeyConstraint(
            "run_key", "item_id", "frame", "sample", name=op.f("pk_reader_call")
        ),
        sqlite_with_rowid=True,
    )
    op.create_table(
        "reader_output",
        sa.Column("run_key", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("item_id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("frame", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("sample", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("position", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("answer", sa.Text(), nullable=False),
        sa.Column("logprob", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["run_key", "item_id", "frame", "sample"],
            [
                "reader_call.run_key",
                "reader_call.item_id",
                "reader_call.frame",
                "reader_call.sample",
            ],
            name="fk_reader_output_call",
        ),
        sa.ForeignKeyConstraint(
            ["run_key"], ["run.run_key"], name=op.f("fk_reader_output_run_key")
        ),
        sa.PrimaryKeyConstraint(
            "run_key", "item_id", "frame", "sample", "position", name=op.f("pk_reader_output")
        ),
        sqlite_with_rowid=False,
    )
