"""The pairs of DPO rounds, each round's soundness, and the gains of users' own trainings."""

import sqlalchemy as sa
from alembic import op

from tracker.migrations.versions.r0006_groups import columns, part_of_run
from tracker.migrations.versions.r0011_runs_that_count import replace_results
from tracker.migrations.versions.r0013_votes_and_rules import _RUN, NEW_RESULTS, _with

revision = "0015"
down_revision = "0014"

_SOUNDNESS = (
    "log_perplexity log_perplexity_noise kl_from_start kl_noise share_repeated "
    "share_repeated_ngrams mean_words"
)
_METHOD = "CASE x.model_type WHEN 'transformers' THEN coalesce(x.method, 'sft') END AS method"


def _sample(alias: str, number: str) -> str:
    on = f"{alias}.run_key = x.run_key AND {alias}.t = x.t AND {alias}.sample = x.{number}"
    return f"JOIN retraining_sample {alias} ON {on}"


RESULTS = {
    "retraining_runs": _with(
        NEW_RESULTS["retraining_runs"], f"{_METHOD}, x.beta", "retraining_run x"
    ),
    "retraining_rounds": f"""
        SELECT r.run_id, x.t, x.n_samples, x.n_distinct, x.length_entropy, x.share_broken, x.loss,
            {", ".join(f"s.{name}" for name in _SOUNDNESS.split())}
        FROM retraining_round x {_RUN}
        LEFT JOIN round_soundness s ON s.run_key = x.run_key AND s.t = x.t""",
    "retraining_samples": f"""
        SELECT r.run_id, x.t, x.sample, x.prompt, x.text, x.cut_off, x.times_picked, s.log_p,
            s.log_p0, s.log_perplexity
        FROM retraining_sample x {_RUN}
        LEFT JOIN sample_likelihood s ON s.run_key = x.run_key AND s.t = x.t AND s.sample = x.sample
        WHERE x.t >= 0""",
    "preference_pairs": f"""
        SELECT r.run_id, x.t, x.pair, g.group_name, a.prompt, a.text AS chosen, b.text AS rejected,
            x.margin, x.chosen_sample, x.rejected_sample
        FROM preference_pair x {_RUN}
        {_sample("a", "chosen_sample")} {_sample("b", "rejected_sample")}
        LEFT JOIN group_result g ON g.run_key = x.run_key AND g.position = x.position""",
}

TRAININGS = {
    "training_steps": f"""
        SELECT r.run_id, x.t, x.step, n.n_samples, x.n_prompts, x.design,
            g.group_name AS worst_group, x.worst_gain, x.worst_gain_low, x.worst_gain_high
        FROM training_step x {_RUN}
        JOIN retraining_round n ON n.run_key = x.run_key AND n.t = x.t
        LEFT JOIN group_result g ON g.run_key = x.run_key AND g.position = x.worst_position""",
    "training_gains": f"""
        SELECT r.run_id, x.t, s.step, g.group_name, m.mean_reward, x.gain, x.gain_low, x.gain_high,
            x.change, x.change_low, x.change_high, x.n_scored, x.n_units
        FROM training_gain x {_RUN}
        JOIN training_step s ON s.run_key = x.run_key AND s.t = x.t
        JOIN group_result g ON g.run_key = x.run_key AND g.position = x.position
        JOIN retraining_trace m
            ON m.run_key = x.run_key AND m.t = x.t AND m.position = x.position""",
}


def upgrade() -> None:
    op.add_column("retraining_run", sa.Column("method", sa.Text))
    op.add_column("retraining_run", sa.Column("beta", sa.Double))
    part_of_run("round_soundness", "t", *columns(sa.Double, _SOUNDNESS))
    part_of_run("sample_likelihood", "t sample", *columns(sa.Double, "log_p log_p0 log_perplexity"))
    part_of_run(
        "preference_pair",
        "t pair",
        *columns(sa.Integer, "position chosen_sample rejected_sample", False),
        *columns(sa.Double, "margin"),
    )
    replace_results(RESULTS)
    _trainings()


def _trainings() -> None:
    part_of_run(
        "training_step",
        "t",
        *columns(sa.Integer, "step", False),
        *columns(sa.Text, "design", False),
        *columns(sa.Integer, "n_prompts worst_position"),
        *columns(sa.Double, "worst_gain worst_gain_low worst_gain_high"),
    )
    part_of_run(
        "training_gain",
        "t position",
        *columns(sa.Integer, "n_scored n_units", False),
        *columns(sa.Double, "change change_low change_high gain gain_low gain_high"),
    )
    replace_results(TRAININGS)
