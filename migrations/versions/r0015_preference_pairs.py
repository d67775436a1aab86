"""The pairs of DPO rounds, and the soundness of each round's language model."""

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
