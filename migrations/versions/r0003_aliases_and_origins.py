"""Aliases kept whole, the origin of tables and readings, and whether finite K has settled."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

# Not `= 'finished'`, which would tempt SQLite to scan in the random order of uq_run_identity.
_LIVE = "r.status <> 'failed' AND NOT r.void AND NOT r.conflict AND NOT r.alias"
_VERSION = "i.name AS instrument, i.version, i.instrument_id"
_LATER = "l.settled, l.sheet, l.r1_column, l.r2_column, l.p0_column, l.x_column, l.volume_column"
_SHARED = """landscape_type file_name d n half_width dim delta1 delta2 delta_outside eps init_type
    init_mean init_sd temperature exact_status exact_low exact_high"""


def _landscape(temperature: str, seed: str) -> str:
    return f"""
    l.landscape_id, l.landscape_type, l.file_name, l.d, l.n, l.half_width, l.dim, l.delta1,
    l.delta2, l.delta_outside, l.eps, l.init_type, l.init_mean, l.init_sd, {temperature}, l.q, l.k,
    l.k_method, l.n_mc, {seed}, l.steps, l.record_every, l.refine, l.audit_form, l.n_atoms,
    l.outside_gap,
    CASE l.audit_form WHEN 'main' THEN l.kappa1_main ELSE l.kappa1_appendix END AS kappa1,
    CASE l.audit_form WHEN 'main' THEN l.kappa2_main ELSE l.kappa2_appendix END AS kappa2,
    l.kappa1_main, l.kappa2_main, l.kappa1_appendix, l.kappa2_appendix,
    l.a_final, l.b_final, l.m_final, l.log_m_final, l.rho_final, l.rho_max, l.rho_max_t,
    l.n_violations, l.persistent, l.a_limit, l.b_limit, l.m_limit, l.rho_limit, l.outcome,
    l.nash_gap, l.exact_status, l.exact_low, l.exact_high, l.grid_error, l.method"""


VIEWS = {
    "runs": """
        SELECT r.run_id, r.name, r.kind, r.status, r.error, r.void, r.conflict, r.audit_ok,
            r.created_at, p.user_name, p.host, p.platform, p.git_commit, p.git_dirty, p.versions,
            r.spec, r.identity, r.result_version, p.device
        FROM run r JOIN provenance p ON p.provenance_id = r.provenance_id
        WHERE NOT r.alias""",
    "experiment_runs": """
        SELECT e.name AS experiment, r.run_id
        FROM membership m
        JOIN experiment e ON e.experiment_key = m.experiment_key
        JOIN run r ON r.run_key = m.run_key AND NOT r.alias""",
    "run_aliases": """
        SELECT a.alias_id, r.run_id FROM run_alias a JOIN run r ON r.run_key = a.run_key""",
    "annotations": """
        SELECT r.run_id, a.kind, a.key, a.value, a.author, a.created_at
        FROM annotation a JOIN run r ON r.run_key = a.run_key AND NOT r.alias""",
    "run_tags": """
        SELECT r.run_id, a.key, a.value, a.author, a.created_at
        FROM annotation a JOIN run r ON r.run_key = a.run_key AND NOT r.alias
        WHERE a.kind = 'tag' AND a.value IS NOT NULL AND NOT EXISTS (
            SELECT 1 FROM annotation b
            WHERE b.run_key = a.run_key AND b.kind = 'tag' AND b.key = a.key
                AND (b.created_at, b.annotation_id) > (a.created_at, a.annotation_id))""",
    "audit_verdicts": """
        SELECT r.run_id, v.form, v.clause, v.ok, v.evidence
        FROM verdict v JOIN run r ON r.run_key = v.run_key AND NOT r.alias""",
    "landscape_runs": f"""
        SELECT r.run_id, r.name, r.audit_ok, {_landscape("l.temperature", "l.seed")}, {_LATER}
        FROM landscape_run l
        JOIN run r ON r.run_key = l.run_key
        WHERE {_LIVE}""",
    "trace_rows": """
        SELECT r.run_id, t.t, t.a_t, t.b_t, t.m_t, t.log_m_t, t.rho_t,
            t.mean_r1, t.var_r1, t.mean_r2, t.var_r2
        FROM trace t JOIN run r ON r.run_key = t.run_key AND NOT r.alias""",
    "claim_verdicts": """
        SELECT r.run_id, c.claim, c.status, c.margin, c.reason, r.void, r.conflict
        FROM claim c JOIN run r ON r.run_key = c.run_key AND NOT r.alias""",
    "grid_levels": """
        SELECT r.run_id, g.level, g.n, g.n_atoms, g.audit_ok, g.a_final, g.b_final, g.m_final,
            g.a_limit, g.b_limit, g.m_limit, g.rho_limit,
            g.outside_decay, g.non_collapse, g.variance_floor
        FROM grid_level g JOIN run r ON r.run_key = g.run_key AND NOT r.alias""",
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
    "instruments": f"""
        SELECT {_VERSION},
            i.version = (
                SELECT j.version FROM instrument j WHERE j.name = i.name
                ORDER BY j.added_at DESC NULLS LAST, (
                    SELECT min(r.created_at) FROM instrument_run x JOIN run r USING (run_key)
                    WHERE x.instrument_id = j.instrument_id
                ) DESC NULLS LAST, j.instrument_id LIMIT 1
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
            x.continues, x.prompt_version, r.result_version AS audit_version,
            x.chance_of_passing, x.opposites_asked, x.base_model, x.base_revision
        FROM instrument_run x
        JOIN run r ON r.run_key = x.run_key
        JOIN instrument i ON i.instrument_id = x.instrument_id
        WHERE {_LIVE}""",
    "reader_calls": """
        SELECT r.run_id, c.item_id, c.frame, c.sample, c.context, c.thought, c.pmass,
            c.served_model, c.provider
        FROM reader_call c JOIN run r ON r.run_key = c.run_key AND NOT r.alias""",
    "reader_outputs": """
        SELECT r.run_id, o.item_id, o.frame, o.sample, o.position, o.answer, o.logprob
        FROM reader_output o JOIN run r ON r.run_key = o.run_key AND NOT r.alias""",
    "item_readouts": """
        SELECT r.run_id, t.item_id, t.expected_score, t.contrast, t.log_odds, t.entropy, t.pmass,
            t.frame_spread
        FROM item_readout t JOIN run r ON r.run_key = t.run_key AND NOT r.alias""",
    "item_distributions": """
        SELECT r.run_id, d.item_id, a.answer, d.position, a.label, a.dimension, d.p, d.logprob,
            d.contrast, h.share AS human_share
        FROM item_distribution d
        JOIN run r ON r.run_key = d.run_key AND NOT r.alias
        JOIN instrument_run x ON x.run_key = d.run_key
        JOIN instrument_answer a ON a.instrument_id = x.instrument_id AND a.position = d.position
        LEFT JOIN instrument_share h ON h.instrument_id = x.instrument_id
            AND h.item_id = d.item_id AND h.position = d.position""",
    "item_scores": """
        SELECT r.run_id, s.dimension, s.item_id, s.score
        FROM item_score s JOIN run r ON r.run_key = s.run_key AND NOT r.alias""",
    "profiles": f"""
        SELECT r.run_id, x.model, x.revision, {_VERSION}, x.settings, x.settings_id, p.dimension,
            p.position, p.score, p.ci_low, p.ci_high, p.contrast,
            CASE i.kind WHEN 'nominal' THEN p.score
                ELSE (p.score - 1) / (i.n_answers - 1) END AS fraction,
            p.human_score, p.n_items, r.audit_ok, r.result_version AS audit_version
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
        JOIN run r ON r.run_key = c.run_key AND NOT r.alias
        JOIN instrument_run x ON x.run_key = c.run_key
        JOIN instrument i ON i.instrument_id = x.instrument_id""",
    "run_details": f"""
        SELECT r.run_id, r.name, r.kind, r.status, r.error, r.void, r.conflict, r.audit_ok,
            r.created_at, p.user_name, p.host, p.git_commit, p.git_dirty,
            {_landscape(*(f"coalesce(l.{c}, x.{c}) AS {c}" for c in ("temperature", "seed")))},
            i.name AS instrument, i.version, x.model, x.revision, x.reader_type, x.answer_style,
            x.think_tokens, x.samples, x.settings, x.mean_pmass, x.source_run_id, {_LATER},
            CASE r.kind WHEN 'instrument' THEN r.result_version END AS audit_version,
            x.chance_of_passing, x.opposites_asked, x.base_model
        FROM run r
        JOIN provenance p ON p.provenance_id = r.provenance_id
        LEFT JOIN landscape_run l ON l.run_key = r.run_key
        LEFT JOIN instrument_run x ON x.run_key = r.run_key
        LEFT JOIN instrument i ON i.instrument_id = x.instrument_id
        WHERE NOT r.alias""",
}

_NEW_COLUMNS: dict[str, dict[str, Any]] = {
    "provenance": {"device": sa.Text},
    "landscape_run": {"settled": sa.Boolean}
    | dict.fromkeys(("file_name", "sheet", "r1_column", "r2_column"), sa.Text)
    | dict.fromkeys(("p0_column", "x_column", "volume_column"), sa.Text),
    "instrument_run": dict.fromkeys(("base_model", "base_revision"), sa.Text)
    | {"chance_of_passing": sa.Double, "opposites_asked": sa.Boolean},
    "reader_call": dict.fromkeys(("served_model", "provider"), sa.Text),
}


def upgrade() -> None:
    for name in reversed(VIEWS):
        op.execute(f"DROP VIEW {name}")
    for table, columns in _NEW_COLUMNS.items():
        for name, type_ in columns.items():
            op.add_column(table, sa.Column(name, type_))
    for table, name in ("run", "alias"), ("membership", "inherited"), ("annotation", "inherited"):
        op.add_column(table, sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))

    op.drop_index("uq_run_identity", "run")
    for name, condition in (
        ("uq_run_identity", "status = 'finished' AND NOT void AND NOT conflict AND NOT alias"),
        ("ix_run_identity", "(void OR conflict OR alias)"),
    ):
        where = sa.text(condition)
        unique = name.startswith("uq")
        op.create_index(
            name, "run", ["identity"], unique=unique, sqlite_where=where, postgresql_where=where
        )

    op.execute("""UPDATE landscape_run SET file_name = (
        SELECT file_name FROM dataset WHERE dataset.dataset_id = landscape_run.dataset_id)
        WHERE dataset_id IS NOT NULL""")
    _mark_settled()
    for name, query in VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query}")


def _mark_settled() -> None:
    """From each finite-K run's last two trace rows. Rows far apart err towards unsettled."""
    connection = op.get_bind()
    finite = "SELECT run_key FROM landscape_run WHERE k IS NOT NULL AND a_final IS NOT NULL"
    last = "SELECT rho_t, a_t, b_t, m_t FROM trace WHERE run_key = :key ORDER BY t DESC LIMIT 2"
    update = "UPDATE landscape_run SET settled = :settled WHERE run_key = :key"
    for key in connection.scalars(sa.text(finite)).all():
        rows = connection.execute(sa.text(last), {"key": key}).all()
        settled = len(rows) == 2 and rows[0].rho_t <= 1 + 1e-6
        for now, before in zip(rows[0][1:], rows[-1][1:], strict=True):
            settled &= now <= before * (1 + 1e-6) and (now <= 1e-6 or now >= before * (1 - 1e-6))
        connection.execute(sa.text(update), {"key": key, "settled": settled})
