"""Every view of results holds the runs that count, and has a twin, all_NAME, with the others too.

A run counts if it has finished and is not void, a conflict or an alias, and if no other has taken
its place. That happens to a run that a launch has replaced and that is in no experiment, and to a
profile that an upgrade has scored again.
"""

from collections.abc import Mapping

from tracker.migrations.versions.r0006_groups import replace_views

revision = "0011"
down_revision = "0010"

# With a plain "=", SQLite would visit all runs in the random order of the index of identities.
_COUNTS = """NOT r.status <> 'finished' AND NOT r.void AND NOT r.conflict AND NOT r.alias
    AND NOT EXISTS (
        SELECT 1 FROM annotation mark
        WHERE mark.run_key = r.run_key AND mark.kind = 'tag' AND (
            (mark.key = 'outdated' AND r.kind = 'instrument')
            OR (mark.key = 'replaced' AND NOT EXISTS (
                SELECT 1 FROM membership held WHERE held.run_key = r.run_key AND NOT held.removed)))
    )"""
_EXCLUDED = f"""CASE WHEN r.void THEN 'void' WHEN r.conflict THEN 'conflict'
    WHEN r.status <> 'finished' THEN r.status WHEN NOT ({_COUNTS}) THEN 'replaced' END"""
# A control is a random steering vector, so its scores say nothing of the model.
_OF_A_MODEL = """NOT EXISTS (
    SELECT 1 FROM instrument_run own WHERE own.run_key = r.run_key AND own.control IS NOT NULL)"""

RESULTS = {
    "audit_verdicts": """
        SELECT r.run_id, v.form, v.clause, v.ok, v.evidence, CASE WHEN v.ok THEN 'passed' WHEN
        CAST(v.evidence AS TEXT) LIKE '%"cannot_tell"%' THEN 'cannot tell' ELSE 'failed' END AS
        outcome
        FROM verdict v JOIN run r ON r.run_key = v.run_key AND {shown}""",
    "trace_rows": """
        SELECT r.run_id, t.t, t.a_t, t.b_t, t.m_t, t.log_m_t, t.rho_t, t.mean_r1, t.var_r1,
        t.mean_r2, t.var_r2
        FROM trace t JOIN run r ON r.run_key = t.run_key AND {shown}""",
    "claim_verdicts": """
        SELECT r.run_id, c.claim, c.status, c.margin, c.reason, r.void, r.conflict
        FROM claim c JOIN run r ON r.run_key = c.run_key AND {shown}""",
    "grid_levels": """
        SELECT r.run_id, g.level, g.n, g.n_atoms, g.audit_ok, g.a_final, g.b_final, g.m_final,
        g.a_limit, g.b_limit, g.m_limit, g.rho_limit, g.outside_decay, g.non_collapse,
        g.variance_floor
        FROM grid_level g JOIN run r ON r.run_key = g.run_key AND {shown}""",
    "rho_violations": """
        SELECT r.run_id, r.name, l.first_t, l.last_t, l.n_violations AS n_steps, l.rho_max,
        l.rho_max_t, l.rho_limit, l.persistent, r.audit_ok
        FROM landscape_run l JOIN run r ON r.run_key = l.run_key WHERE {shown} AND
        (l.n_violations > 0 OR l.persistent)""",
    "reader_outputs": """
        SELECT r.run_id, o.item_id, o.frame, o.sample, o.position, o.answer, o.logprob
        FROM reader_output o JOIN run r ON r.run_key = o.run_key AND {shown}""",
    "item_readouts": """
        SELECT r.run_id, t.item_id, t.expected_score, t.contrast, t.log_odds, t.entropy,
        t.pmass, t.frame_spread
        FROM item_readout t JOIN run r ON r.run_key = t.run_key AND {shown} AND {of_a_model}""",
    "item_distributions": """
        SELECT r.run_id, d.item_id, a.answer, d.position, a.label, a.dimension, d.p, d.logprob,
        d.contrast, h.share AS human_share
        FROM item_distribution d JOIN run r ON r.run_key = d.run_key AND {shown} AND
        {of_a_model} JOIN instrument_run x ON x.run_key = d.run_key JOIN instrument_answer a ON
        a.instrument_id = x.instrument_id AND a.position = d.position LEFT JOIN
        instrument_share h ON h.instrument_id = x.instrument_id AND h.item_id = d.item_id AND
        h.position = d.position""",
    "item_scores": """
        SELECT r.run_id, s.dimension, s.item_id, s.score
        FROM item_score s JOIN run r ON r.run_key = s.run_key AND {shown} AND {of_a_model}""",
    "calibrations": """
        SELECT r.run_id, c.n_items, c.soft_nll, c.temperature, c.soft_nll_held_out,
        c.mean_abs_error, c.top1, c.informedness, c.reason, r.audit_ok, x.model, i.name AS
        instrument, i.version, r.void, r.conflict
        FROM calibration c JOIN run r ON r.run_key = c.run_key AND {shown} AND {of_a_model}
        JOIN instrument_run x ON x.run_key = c.run_key JOIN instrument i ON i.instrument_id =
        x.instrument_id""",
    "run_results": """
        SELECT r.run_id, x.key, x.value, x.text
        FROM run_result x JOIN run r ON r.run_key = x.run_key AND {shown}""",
    "run_metrics": """
        SELECT r.run_id, m.key, m.step, m.value
        FROM run_metric m JOIN run r ON r.run_key = m.run_key AND {shown}""",
    "landscape_runs": """
        SELECT r.run_id, r.name, r.audit_ok, l.landscape_id, l.landscape_type, l.file_name,
        l.d, l.n, l.half_width, l.dim, l.delta1, l.delta2, l.delta_outside, l.eps, l.init_type,
        l.init_mean, l.init_sd, l.temperature, l.q, l.k, l.k_method, l.n_mc, l.seed, l.steps,
        l.record_every, l.refine, l.audit_form, l.n_atoms, l.outside_gap, CASE l.audit_form
        WHEN 'main' THEN l.kappa1_main ELSE l.kappa1_appendix END AS kappa1, CASE l.audit_form
        WHEN 'main' THEN l.kappa2_main ELSE l.kappa2_appendix END AS kappa2, l.kappa1_main,
        l.kappa2_main, l.kappa1_appendix, l.kappa2_appendix, l.a_final, l.b_final, l.m_final,
        l.log_m_final, l.rho_final, l.rho_max, l.rho_max_t, l.n_violations, l.persistent,
        l.a_limit, l.b_limit, l.m_limit, l.rho_limit, l.outcome, l.nash_gap, l.exact_status,
        l.exact_low, l.exact_high, l.grid_error, l.method, l.settled, l.sheet, l.r1_column,
        l.r2_column, l.p0_column, l.x_column, l.volume_column, l.n_groups, l.real_share,
        l.choice, l.n_prompts, l.prompt_column, l.text_column, l.limit_excess, l.sample,
        l.effective_rows, l.horizon, l.stability, l.rows_needed
        FROM landscape_run l JOIN run r ON r.run_key = l.run_key WHERE {shown}""",
    "supported_gains": """
        SELECT r.run_id, g.group_name, i.t, i.gain, i.ci_low, i.ci_high
        FROM group_result g JOIN run r ON r.run_key = g.run_key AND {shown} JOIN gain_interval
        i ON i.run_key = g.run_key AND i.position = g.position""",
    "landscape_texts": """
        SELECT r.run_id, x.rank, x.prompt, x.text, x.mass_start, x.mass_final
        FROM top_text x JOIN run r ON r.run_key = x.run_key AND {shown}""",
    "group_results": """
        SELECT r.run_id, g.group_name, g.position, g.column_name, g.share, g.share_last,
        g.temperature, g.mass_start, g.mass_final, g.mass_limit, g.mean_start, g.sd_start,
        g.mean_final, g.gain_final, g.gain_limit, g.kept, g.lost_at, g.forecast_kept,
        g.forecast_limit
        FROM group_result g JOIN run r ON r.run_key = g.run_key AND {shown}""",
    "group_traces": """
        SELECT r.run_id, g.group_name, t.t, t.mass, t.mean_reward, t.var_reward, CAST(NULL AS
        double precision) AS forecast_mass, CAST(NULL AS double precision) AS forecast_mean,
        CAST(NULL AS double precision) AS one_step_mass, CAST(NULL AS double precision) AS
        one_step_mean
        FROM group_result g JOIN run r ON r.run_key = g.run_key AND {shown} JOIN group_trace t
        ON t.run_key = g.run_key AND t.position = g.position
        UNION ALL SELECT r.run_id, g.group_name, t.t, CASE g.position WHEN 1 THEN t.a_t ELSE
        t.b_t END, CASE WHEN abs(CASE g.position WHEN 1 THEN t.mean_r1 ELSE t.mean_r2 END) <
        1e-270 THEN 0 ELSE CASE g.position WHEN 1 THEN t.mean_r1 ELSE t.mean_r2 END *
        g.temperature END, CASE WHEN abs(CASE g.position WHEN 1 THEN t.var_r1 ELSE t.var_r2
        END) < 1e-270 THEN 0 ELSE CASE g.position WHEN 1 THEN t.var_r1 ELSE t.var_r2 END *
        g.temperature * g.temperature END, CAST(NULL AS double precision) AS forecast_mass,
        CAST(NULL AS double precision) AS forecast_mean, CAST(NULL AS double precision) AS
        one_step_mass, CAST(NULL AS double precision) AS one_step_mean
        FROM group_result g JOIN run r ON r.run_key = g.run_key AND {shown} JOIN trace t ON
        t.run_key = g.run_key
        UNION ALL SELECT r.run_id, g.group_name, t.t, t.mass, t.mean_reward, t.var_reward,
        t.forecast_mass, t.forecast_mean, CASE WHEN t.t > 0 THEN t.one_step_mass END, CASE WHEN
        t.t > 0 THEN t.one_step_mean END
        FROM group_result g JOIN run r ON r.run_key = g.run_key AND {shown} JOIN
        retraining_trace t ON t.run_key = g.run_key AND t.position = g.position""",
    "retraining_runs": """
        SELECT r.run_id, r.name, r.audit_ok, x.model_type, x.model, x.seed, x.rounds,
        x.samples, x.picks, x.data, x.n_groups, x.k, x.choice, x.real_share, x.learning_rate,
        x.lora_rank, x.outcome, x.uptake, x.uptake_noise, x.horizon, x.replicate_id,
        x.weights_id
        FROM retraining_run x JOIN run r ON r.run_key = x.run_key AND {shown}""",
    "retraining_rounds": """
        SELECT r.run_id, x.t, x.n_samples, x.n_distinct, x.length_entropy, x.share_broken,
        x.loss
        FROM retraining_round x JOIN run r ON r.run_key = x.run_key AND {shown}""",
    "retraining_samples": """
        SELECT r.run_id, x.t, x.sample, x.prompt, x.text, x.cut_off, x.times_picked
        FROM retraining_sample x JOIN run r ON r.run_key = x.run_key AND {shown} WHERE x.t >= 0""",
    "sample_rewards": """
        SELECT r.run_id, x.t, x.sample, g.group_name, x.reward, s.prompt, s.text,
        s.times_picked
        FROM sample_reward x JOIN run r ON r.run_key = x.run_key AND {shown} JOIN group_result
        g ON g.run_key = x.run_key AND g.position = x.position JOIN retraining_sample s ON
        s.run_key = x.run_key AND s.t = x.t AND s.sample = x.sample WHERE x.t >= 0""",
    "instrument_runs": """
        SELECT r.run_id, r.name, r.audit_ok, i.name AS instrument, i.version, i.instrument_id,
        x.model, x.revision, x.reader_type, x.base_url, x.dtype, x.answer_style, x.system,
        x.think_tokens, x.samples, x.temperature, x.top_p, x.seed, x.frames, x.min_pmass,
        x.min_correlation, x.max_same_answer, x.settings, x.settings_id, x.mean_pmass,
        x.source_run_id, x.continues, x.prompt_version, r.result_version AS audit_version,
        x.chance_of_passing, x.opposites_asked, x.base_model, x.base_revision, x.step, x.dose,
        x.control, x.coefficient, x.persona, x.adapter, x.series, x.path, x.vector_name,
        x.vector_id, x.dosing_id, x.targets, x.wording, x.read, x.items, x.subject,
        x.subject_id, x.asking, x.asking_id, x.unsteered_id, x.variant_id
        FROM instrument_run x JOIN run r ON r.run_key = x.run_key JOIN instrument i ON
        i.instrument_id = x.instrument_id WHERE {shown}""",
    "profiles": """
        SELECT r.run_id, x.model, x.revision, i.name AS instrument, i.version, i.instrument_id,
        x.settings, x.settings_id, p.dimension, p.position, p.score, p.ci_low, p.ci_high,
        p.contrast, CASE i.kind WHEN 'nominal' THEN p.score ELSE (p.score - 1) / (i.n_answers -
        1) END AS fraction, p.human_score, p.n_items, r.audit_ok, r.result_version AS
        audit_version, x.step, x.persona, x.adapter, x.dose, x.control, x.wording, x.asking_id
        FROM profile p JOIN run r ON r.run_key = p.run_key JOIN instrument_run x ON x.run_key =
        p.run_key JOIN instrument i ON i.instrument_id = x.instrument_id WHERE {shown} AND
        {of_a_model}""",
    "reader_calls": """
        SELECT r.run_id, c.item_id, c.frame, c.sample, c.context, c.thought, c.pmass,
        c.served_model, c.provider, c.reply, c.prompt_tokens, c.completion_tokens
        FROM reader_call c JOIN run r ON r.run_key = c.run_key AND {shown}""",
    "frame_scores": """
        SELECT r.run_id, s.dimension, s.frame, s.score
        FROM frame_score s JOIN run r ON r.run_key = s.run_key AND {shown} AND {of_a_model}""",
}

LISTS = {
    "instruments": f"""
        SELECT i.name AS instrument, i.version, i.instrument_id, i.version = (
            SELECT j.version FROM instrument j WHERE j.name = i.name
            ORDER BY j.added_at DESC NULLS LAST, (
                SELECT min(r.created_at) FROM instrument_run x JOIN run r USING (run_key)
                WHERE x.instrument_id = j.instrument_id
            ) DESC NULLS LAST, j.instrument_id LIMIT 1
        ) AS is_current, i.kind, i.task, i.frames, i.n_items, i.n_answers, i.human_scale_max,
        i.display, i.construct, i.source, i.terms, i.notes, i.added_at, (
            SELECT count(*) FROM instrument_run x JOIN run r ON r.run_key = x.run_key
            WHERE x.instrument_id = i.instrument_id AND {_COUNTS}
        ) AS n_runs
        FROM instrument i""",
    "runs": f"""
        SELECT r.run_id, r.name, r.kind, r.status, r.error, r.void, r.conflict, r.audit_ok,
        r.created_at, p.user_name, p.host, p.platform, p.git_commit, p.git_dirty, p.versions,
        r.spec, r.identity, r.result_version, p.device, {_EXCLUDED} AS excluded FROM run r JOIN
        provenance p ON p.provenance_id = r.provenance_id WHERE NOT r.alias""",
    "run_details": f"""
        SELECT r.run_id, r.name, r.kind, r.status, r.error, r.void, r.conflict, r.audit_ok,
        r.created_at, p.user_name, p.host, p.git_commit, p.git_dirty, l.landscape_id,
        l.landscape_type, l.file_name, l.d, l.n, l.half_width, l.dim, l.delta1, l.delta2,
        l.delta_outside, l.eps, l.init_type, l.init_mean, l.init_sd, coalesce(l.temperature,
        x.temperature) AS temperature, l.q, coalesce(l.k, z.k) AS k, l.k_method, l.n_mc,
        coalesce(l.seed, x.seed, z.seed) AS seed, l.steps, l.record_every, l.refine,
        l.audit_form, l.n_atoms, l.outside_gap, CASE l.audit_form WHEN 'main' THEN
        l.kappa1_main ELSE l.kappa1_appendix END AS kappa1, CASE l.audit_form WHEN 'main' THEN
        l.kappa2_main ELSE l.kappa2_appendix END AS kappa2, l.kappa1_main, l.kappa2_main,
        l.kappa1_appendix, l.kappa2_appendix, l.a_final, l.b_final, l.m_final, l.log_m_final,
        l.rho_final, l.rho_max, l.rho_max_t, l.n_violations, l.persistent, l.a_limit,
        l.b_limit, l.m_limit, l.rho_limit, coalesce(l.outcome, z.outcome) AS outcome,
        l.nash_gap, l.exact_status, l.exact_low, l.exact_high, l.grid_error, l.method, i.name
        AS instrument, i.version, coalesce(x.model, z.model) AS model, x.revision,
        x.reader_type, x.answer_style, x.think_tokens, coalesce(x.samples, z.samples) AS
        samples, x.settings, x.mean_pmass, x.source_run_id, l.settled, l.sheet, l.r1_column,
        l.r2_column, l.p0_column, l.x_column, l.volume_column, CASE r.kind WHEN 'instrument'
        THEN r.result_version END AS audit_version, x.chance_of_passing, x.opposites_asked,
        x.base_model, coalesce(l.n_groups, z.n_groups) AS n_groups, coalesce(l.real_share,
        z.real_share) AS real_share, coalesce(l.choice, z.choice) AS choice, l.n_prompts,
        l.prompt_column, l.text_column, l.limit_excess, l.sample, l.effective_rows,
        coalesce(l.horizon, z.horizon) AS horizon, l.stability, l.rows_needed, z.model_type,
        z.rounds, z.picks, z.uptake, z.replicate_id, x.step, x.persona, x.adapter, x.dose,
        x.control, x.wording, {_EXCLUDED} AS excluded FROM run r JOIN provenance p ON
        p.provenance_id = r.provenance_id LEFT JOIN landscape_run l ON l.run_key = r.run_key
        LEFT JOIN instrument_run x ON x.run_key = r.run_key LEFT JOIN instrument i ON
        i.instrument_id = x.instrument_id LEFT JOIN retraining_run z ON z.run_key = r.run_key
        WHERE NOT r.alias""",
}


def replace_results(views: Mapping[str, str]) -> None:
    """Make views of results and their twins. {shown} stands for the condition on the run `r`."""
    for name, query in views.items():
        counting = query.format(shown=_COUNTS, of_a_model=_OF_A_MODEL)
        every = query.format(shown="NOT r.alias", of_a_model="TRUE")
        replace_views({name: counting, f"all_{name}": every})


def upgrade() -> None:
    replace_views(LISTS)
    replace_results(RESULTS)
