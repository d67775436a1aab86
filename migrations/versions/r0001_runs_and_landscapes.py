"""Runs and landscapes."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0001"
down_revision = None

_JSON = sa.JSON().with_variant(postgresql.JSONB(), "postgresql")
# Not `= 'finished'`, which would tempt SQLite to scan in the random order of uq_run_identity.
_LIVE = "r.status <> 'failed' AND NOT r.void AND NOT r.conflict"
_LANDSCAPE = """
    l.landscape_id, l.landscape_type, s.file_name, l.d, l.n, l.half_width, l.dim, l.delta1,
    l.delta2, l.delta_outside, l.eps, l.init_type, l.init_mean, l.init_sd, l.temperature, l.q, l.k,
    l.k_method, l.n_mc, l.seed, l.steps, l.record_every, l.refine, l.audit_form, l.n_atoms,
    l.outside_gap,
    CASE l.audit_form WHEN 'main' THEN l.kappa1_main ELSE l.kappa1_appendix END AS kappa1,
    CASE l.audit_form WHEN 'main' THEN l.kappa2_main ELSE l.kappa2_appendix END AS kappa2,
    l.kappa1_main, l.kappa2_main, l.kappa1_appendix, l.kappa2_appendix,
    l.a_final, l.b_final, l.m_final, l.log_m_final, l.rho_final, l.rho_max, l.rho_max_t,
    l.n_violations, l.persistent, l.a_limit, l.b_limit, l.m_limit, l.rho_limit, l.outcome,
    l.nash_gap, l.exact_status, l.exact_low, l.exact_high, l.grid_error, l.method"""
_SHARED = """landscape_type file_name d n half_width dim delta1 delta2 delta_outside eps init_type
    init_mean init_sd temperature exact_status exact_low exact_high"""

VIEWS = {
    "runs": """
        SELECT r.run_id, r.name, r.kind, r.status, r.error, r.void, r.conflict, r.audit_ok,
            r.created_at, p.user_name, p.host, p.platform, p.git_commit, p.git_dirty, p.versions,
            r.spec, r.identity, r.result_version
        FROM run r JOIN provenance p ON p.provenance_id = r.provenance_id""",
    "experiment_runs": """
        SELECT e.name AS experiment, r.run_id
        FROM membership m
        JOIN experiment e ON e.experiment_key = m.experiment_key
        JOIN run r ON r.run_key = m.run_key""",
    "run_aliases": """
        SELECT a.alias_id, r.run_id FROM run_alias a JOIN run r ON r.run_key = a.run_key""",
    "annotations": """
        SELECT r.run_id, a.kind, a.key, a.value, a.author, a.created_at
        FROM annotation a JOIN run r ON r.run_key = a.run_key""",
    "run_tags": """
        SELECT r.run_id, a.key, a.value, a.author, a.created_at
        FROM annotation a JOIN run r ON r.run_key = a.run_key
        WHERE a.kind = 'tag' AND a.value IS NOT NULL AND NOT EXISTS (
            SELECT 1 FROM annotation b
            WHERE b.run_key = a.run_key AND b.kind = 'tag' AND b.key = a.key
                AND (b.created_at, b.annotation_id) > (a.created_at, a.annotation_id))""",
    "audit_verdicts": """
        SELECT r.run_id, v.form, v.clause, v.ok, v.evidence
        FROM verdict v JOIN run r ON r.run_key = v.run_key""",
    "landscape_runs": f"""
        SELECT r.run_id, r.name, r.audit_ok, {_LANDSCAPE}
        FROM landscape_run l
        JOIN run r ON r.run_key = l.run_key
        LEFT JOIN dataset s ON s.dataset_id = l.dataset_id
        WHERE {_LIVE}""",
    "trace_rows": """
        SELECT r.run_id, t.t, t.a_t, t.b_t, t.m_t, t.log_m_t, t.rho_t,
            t.mean_r1, t.var_r1, t.mean_r2, t.var_r2
        FROM trace t JOIN run r ON r.run_key = t.run_key""",
    "claim_verdicts": """
        SELECT r.run_id, c.claim, c.status, c.margin, c.reason, r.void, r.conflict
        FROM claim c JOIN run r ON r.run_key = c.run_key""",
    "grid_levels": """
        SELECT r.run_id, g.level, g.n, g.n_atoms, g.audit_ok, g.a_final, g.b_final, g.m_final,
            g.a_limit, g.b_limit, g.m_limit, g.rho_limit,
            g.outside_decay, g.non_collapse, g.variance_floor
        FROM grid_level g JOIN run r ON r.run_key = g.run_key""",
    "rho_violations": f"""
        SELECT r.run_id, r.name, l.first_t, l.last_t, l.n_violations AS n_steps, l.rho_max,
            l.rho_max_t, l.rho_limit, l.persistent, r.audit_ok
        FROM landscape_run l JOIN run r ON r.run_key = l.run_key
        WHERE {_LIVE} AND (l.n_violations > 0 OR l.persistent)""",
    "q_windows": f"""
        SELECT landscape_id, audit_form, k,
            {", ".join(f"min({name}) AS {name}" for name in _SHARED.split())},
            min(kappa1) AS lemma_low, 1 - min(kappa2) AS lemma_high,
            min(kappa1_main) AS main_low, 1 - min(kappa2_main) AS main_high,
            min(kappa1_appendix) AS appendix_low, 1 - min(kappa2_appendix) AS appendix_high,
            count(*) AS n_runs
        FROM landscape_runs GROUP BY landscape_id, audit_form, k""",
    "run_details": f"""
        SELECT r.run_id, r.name, r.kind, r.status, r.error, r.void, r.conflict, r.audit_ok,
            r.created_at, p.user_name, p.host, p.git_commit, p.git_dirty, {_LANDSCAPE}
        FROM run r
        JOIN provenance p ON p.provenance_id = r.provenance_id
        LEFT JOIN landscape_run l ON l.run_key = r.run_key
        LEFT JOIN dataset s ON s.dataset_id = l.dataset_id""",
}


def upgrade() -> None:
    _create_tables()
    for name, query in VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query}")


def _create_tables() -> None:
    op.create_table(
        "dataset",
        sa.Column("dataset_id", sa.Text(), nullable=False),
        sa.Column("file_name", sa.Text(), nullable=False),
        sa.Column("n_rows", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("dataset_id", name=op.f("pk_dataset")),
    )
    op.create_table(
        "experiment",
        sa.Column("experiment_key", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("experiment_key", name=op.f("pk_experiment")),
        sa.UniqueConstraint("name", name=op.f("uq_experiment_name")),
    )
    op.create_table(
        "provenance",
        sa.Column("provenance_id", sa.Text(), nullable=False),
        sa.Column("user_name", sa.Text(), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("platform", sa.Text(), nullable=False),
        sa.Column("git_commit", sa.Text(), nullable=True),
        sa.Column("git_dirty", sa.Boolean(), nullable=True),
        sa.Column("versions", _JSON, nullable=False),
        sa.PrimaryKeyConstraint("provenance_id", name=op.f("pk_provenance")),
    )
    op.create_table(
        "dataset_chunk",
        sa.Column("dataset_id", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("first_row", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("doubles", sa.LargeBinary(), nullable=False),
        sa.CheckConstraint(
            "role IN ('r1', 'r2', 'p0', 'x', 'volume')", name=op.f("ck_dataset_chunk_role")
        ),
        sa.ForeignKeyConstraint(
            ["dataset_id"], ["dataset.dataset_id"], name=op.f("fk_dataset_chunk_dataset_id")
        ),
        sa.PrimaryKeyConstraint("dataset_id", "role", "first_row", name=op.f("pk_dataset_chunk")),
    )
    op.create_table(
        "mirrored_experiment",
        sa.Column("mirror_key", sa.Integer(), nullable=False),
        sa.Column("address", sa.Text(), nullable=False),
        sa.Column("experiment_key", sa.Integer(), nullable=False),
        sa.Column("mlflow_experiment_id", sa.Text(), nullable=False),
        sa.Column("mlflow_created", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(
            ["experiment_key"],
            ["experiment.experiment_key"],
            name=op.f("fk_mirrored_experiment_experiment_key"),
        ),
        sa.PrimaryKeyConstraint("mirror_key", name=op.f("pk_mirrored_experiment")),
        sa.UniqueConstraint(
            "address", "experiment_key", name=op.f("uq_mirrored_experiment_address")
        ),
    )
    op.create_table(
        "run",
        sa.Column("run_key", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("identity", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("void", sa.Boolean(), nullable=False),
        sa.Column("conflict", sa.Boolean(), nullable=False),
        sa.Column("audit_ok", sa.Boolean(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("provenance_id", sa.Text(), nullable=False),
        sa.Column("result_version", sa.Integer(), nullable=False),
        sa.Column("spec", _JSON, nullable=False),
        sa.CheckConstraint(
            "(status = 'failed') = (audit_ok IS NULL)", name=op.f("ck_run_audit_ok")
        ),
        sa.CheckConstraint("(status = 'failed') = (error IS NOT NULL)", name=op.f("ck_run_error")),
        sa.CheckConstraint("kind IN ('landscape', 'instrument')", name=op.f("ck_run_kind")),
        sa.CheckConstraint("status IN ('finished', 'failed')", name=op.f("ck_run_status")),
        sa.ForeignKeyConstraint(
            ["provenance_id"], ["provenance.provenance_id"], name=op.f("fk_run_provenance_id")
        ),
        sa.PrimaryKeyConstraint("run_key", name=op.f("pk_run")),
        sa.UniqueConstraint("run_id", name=op.f("uq_run_run_id")),
    )
    op.create_index(op.f("ix_run_created_at"), "run", ["created_at"], unique=False)
    op.create_index(
        "uq_run_identity",
        "run",
        ["identity"],
        unique=True,
        sqlite_where=sa.text("status = 'finished' AND NOT void AND NOT conflict"),
        postgresql_where=sa.text("status = 'finished' AND NOT void AND NOT conflict"),
    )
    op.create_table(
        "annotation",
        sa.Column("annotation_id", sa.Text(), nullable=False),
        sa.Column("run_key", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=True),
        sa.Column("value", sa.Text(), nullable=True),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.CheckConstraint(
            "kind IN ('tag', 'note', 'void', 'verification')", name=op.f("ck_annotation_kind")
        ),
        sa.ForeignKeyConstraint(["run_key"], ["run.run_key"], name=op.f("fk_annotation_run_key")),
        sa.PrimaryKeyConstraint("annotation_id", "run_key", name=op.f("pk_annotation")),
    )
    op.create_index("ix_annotation_run_key", "annotation", ["run_key", "kind", "key"], unique=False)
    op.create_table(
        "claim",
        sa.Column("run_key", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("claim", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("margin", sa.Double(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.CheckConstraint(
            "status IN ('holds', 'violated', 'refused', 'not_applicable', 'unresolved')",
            name=op.f("ck_claim_status"),
        ),
        sa.ForeignKeyConstraint(["run_key"], ["run.run_key"], name=op.f("fk_claim_run_key")),
        sa.PrimaryKeyConstraint("run_key", "claim", name=op.f("pk_claim")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "grid_level",
        sa.Column("run_key", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("level", sa.Text(), nullable=False),
        sa.Column("n", sa.Integer(), nullable=False),
        sa.Column("n_atoms", sa.Integer(), nullable=False),
        sa.Column("audit_ok", sa.Boolean(), nullable=False),
        sa.Column("a_final", sa.Double(), nullable=True),
        sa.Column("b_final", sa.Double(), nullable=True),
        sa.Column("m_final", sa.Double(), nullable=True),
        sa.Column("a_limit", sa.Double(), nullable=True),
        sa.Column("b_limit", sa.Double(), nullable=True),
        sa.Column("m_limit", sa.Double(), nullable=True),
        sa.Column("rho_limit", sa.Double(), nullable=True),
        sa.Column("outside_decay", sa.Text(), nullable=False),
        sa.Column("non_collapse", sa.Text(), nullable=False),
        sa.Column("variance_floor", sa.Text(), nullable=False),
        sa.CheckConstraint("level IN ('coarse', 'base', 'fine')", name=op.f("ck_grid_level_level")),
        sa.ForeignKeyConstraint(["run_key"], ["run.run_key"], name=op.f("fk_grid_level_run_key")),
        sa.PrimaryKeyConstraint("run_key", "level", name=op.f("pk_grid_level")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "landscape_run",
        sa.Column("run_key", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("landscape_id", sa.Text(), nullable=False),
        sa.Column("landscape_type", sa.Text(), nullable=False),
        sa.Column("init_type", sa.Text(), nullable=False),
        sa.Column("audit_form", sa.Text(), nullable=False),
        sa.Column("dataset_id", sa.Text(), nullable=True),
        sa.Column("d", sa.Double(), nullable=True),
        sa.Column("half_width", sa.Double(), nullable=True),
        sa.Column("delta1", sa.Double(), nullable=True),
        sa.Column("delta2", sa.Double(), nullable=True),
        sa.Column("delta_outside", sa.Double(), nullable=True),
        sa.Column("init_mean", sa.Double(), nullable=True),
        sa.Column("init_sd", sa.Double(), nullable=True),
        sa.Column("n", sa.Integer(), nullable=True),
        sa.Column("dim", sa.Integer(), nullable=True),
        sa.Column("k", sa.Integer(), nullable=True),
        sa.Column("n_mc", sa.Integer(), nullable=True),
        sa.Column("eps", sa.Double(), nullable=False),
        sa.Column("temperature", sa.Double(), nullable=False),
        sa.Column("q", sa.Double(), nullable=False),
        sa.Column("steps", sa.Integer(), nullable=False),
        sa.Column("record_every", sa.Integer(), nullable=False),
        sa.Column("n_atoms", sa.Integer(), nullable=False),
        sa.Column("refine", sa.Boolean(), nullable=True),
        sa.Column("persistent", sa.Boolean(), nullable=True),
        sa.Column("k_method", sa.Text(), nullable=True),
        sa.Column("seed", sa.BigInteger(), nullable=True),
        sa.Column("outside_gap", sa.Double(), nullable=False),
        sa.Column("kappa1_main", sa.Double(), nullable=False),
        sa.Column("kappa2_main", sa.Double(), nullable=False),
        sa.Column("kappa1_appendix", sa.Double(), nullable=False),
        sa.Column("kappa2_appendix", sa.Double(), nullable=False),
        sa.Column("a_final", sa.Double(), nullable=True),
        sa.Column("b_final", sa.Double(), nullable=True),
        sa.Column("m_final", sa.Double(), nullable=True),
        sa.Column("a_limit", sa.Double(), nullable=True),
        sa.Column("b_limit", sa.Double(), nullable=True),
        sa.Column("m_limit", sa.Double(), nullable=True),
        sa.Column("rho_limit", sa.Double(), nullable=True),
        sa.Column("log_m_final", sa.Double(), nullable=True),
        sa.Column("rho_final", sa.Double(), nullable=True),
        sa.Column("rho_max", sa.Double(), nullable=True),
        sa.Column("nash_gap", sa.Double(), nullable=True),
        sa.Column("grid_error", sa.Double(), nullable=True),
        sa.Column("rho_max_t", sa.Integer(), nullable=True),
        sa.Column("n_violations", sa.Integer(), nullable=True),
        sa.Column("first_t", sa.Integer(), nullable=True),
        sa.Column("last_t", sa.Integer(), nullable=True),
        sa.Column("outcome", sa.Text(), nullable=True),
        sa.Column("method", sa.Text(), nullable=True),
        sa.Column("exact_status", sa.Text(), nullable=False),
        sa.Column("exact_low", sa.Double(), nullable=True),
        sa.Column("exact_high", sa.Double(), nullable=True),
        sa.CheckConstraint(
            "(exact_status = 'open') = (exact_low IS NOT NULL)",
            name=op.f("ck_landscape_run_exact_ends"),
        ),
        sa.CheckConstraint(
            "audit_form IN ('main', 'appendix')", name=op.f("ck_landscape_run_audit_form")
        ),
        sa.CheckConstraint(
            "exact_status IN ('open', 'empty', 'undefined')",
            name=op.f("ck_landscape_run_exact_status"),
        ),
        sa.CheckConstraint(
            "eps >= 0 AND temperature > 0 AND steps >= 0 AND k >= 2",
            name=op.f("ck_landscape_run_ranges"),
        ),
        sa.CheckConstraint("q >= 0 AND q <= 1", name=op.f("ck_landscape_run_q")),
        sa.ForeignKeyConstraint(
            ["dataset_id"], ["dataset.dataset_id"], name=op.f("fk_landscape_run_dataset_id")
        ),
        sa.ForeignKeyConstraint(
            ["run_key"], ["run.run_key"], name=op.f("fk_landscape_run_run_key")
        ),
        sa.PrimaryKeyConstraint("run_key", name=op.f("pk_landscape_run")),
        sqlite_with_rowid=True,
    )
    op.create_index(
        op.f("ix_landscape_run_landscape_id"), "landscape_run", ["landscape_id"], unique=False
    )
    op.create_table(
        "membership",
        sa.Column("experiment_key", sa.Integer(), nullable=False),
        sa.Column("run_key", sa.Integer(), nullable=False),
        sa.Column("wants_curves", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["experiment_key"],
            ["experiment.experiment_key"],
            name=op.f("fk_membership_experiment_key"),
        ),
        sa.ForeignKeyConstraint(["run_key"], ["run.run_key"], name=op.f("fk_membership_run_key")),
        sa.PrimaryKeyConstraint("experiment_key", "run_key", name=op.f("pk_membership")),
        sqlite_with_rowid=False,
    )
    op.create_index(op.f("ix_membership_run_key"), "membership", ["run_key"], unique=False)
    op.create_table(
        "mirrored_run",
        sa.Column("mirror_key", sa.Integer(), nullable=False),
        sa.Column("run_key", sa.Integer(), nullable=False),
        sa.Column("mlflow_run_id", sa.Text(), nullable=False),
        sa.Column("has_curves", sa.Boolean(), nullable=False),
        sa.Column("annotations", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["mirror_key"],
            ["mirrored_experiment.mirror_key"],
            name=op.f("fk_mirrored_run_mirror_key"),
        ),
        sa.ForeignKeyConstraint(["run_key"], ["run.run_key"], name=op.f("fk_mirrored_run_run_key")),
        sa.PrimaryKeyConstraint("mirror_key", "run_key", name=op.f("pk_mirrored_run")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "run_alias",
        sa.Column("alias_id", sa.Text(), nullable=False),
        sa.Column("run_key", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["run_key"], ["run.run_key"], name=op.f("fk_run_alias_run_key")),
        sa.PrimaryKeyConstraint("alias_id", name=op.f("pk_run_alias")),
    )
    op.create_index(op.f("ix_run_alias_run_key"), "run_alias", ["run_key"], unique=False)
    op.create_table(
        "trace",
        sa.Column("run_key", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("t", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("a_t", sa.Double(), nullable=True),
        sa.Column("b_t", sa.Double(), nullable=True),
        sa.Column("m_t", sa.Double(), nullable=True),
        sa.Column("log_m_t", sa.Double(), nullable=True),
        sa.Column("rho_t", sa.Double(), nullable=True),
        sa.Column("mean_r1", sa.Double(), nullable=True),
        sa.Column("var_r1", sa.Double(), nullable=True),
        sa.Column("mean_r2", sa.Double(), nullable=True),
        sa.Column("var_r2", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["run_key"], ["run.run_key"], name=op.f("fk_trace_run_key")),
        sa.PrimaryKeyConstraint("run_key", "t", name=op.f("pk_trace")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "verdict",
        sa.Column("run_key", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("form", sa.Text(), nullable=False),
        sa.Column("clause", sa.Text(), nullable=False),
        sa.Column("ok", sa.Boolean(), nullable=False),
        sa.Column("evidence", _JSON, nullable=False),
        sa.ForeignKeyConstraint(["run_key"], ["run.run_key"], name=op.f("fk_verdict_run_key")),
        sa.PrimaryKeyConstraint("run_key", "form", "clause", name=op.f("pk_verdict")),
        sqlite_with_rowid=False,
    )
