"""Retraining runs: their rounds, forecasts and samples, and the round of a questionnaire."""

import sqlalchemy as sa
from alembic import op

from tracker.migrations.versions import r0003_aliases_and_origins as r0003
from tracker.migrations.versions import r0006_groups as r0006
from tracker.migrations.versions.r0006_groups import columns, part_of_run, replace_views

revision = "0007"
down_revision = "0006"

_NONE = "CAST(NULL AS double precision)"
_NO_FORECASTS = ", ".join(
    f"{_NONE} AS {name}"
    for name in ("forecast_mass", "forecast_mean", "one_step_mass", "one_step_mean")
)
_LIVE_RUN = f"JOIN run r ON r.run_key = x.run_key AND {r0003._LIVE}"


def _details() -> str:
    """`run_details`, in which retraining runs fill the columns that they share with other kinds."""
    view = r0006.REPLACED["run_details"].replace(
        "coalesce(l.seed, x.seed)", "coalesce(l.seed, x.seed, z.seed)"
    )
    for name in (
        "l.k",
        "l.outcome",
        "l.n_groups",
        "l.real_share",
        "l.choice",
        "l.horizon",
        "x.model",
    ):
        view = view.replace(f"{name},", f"coalesce({name}, z.{name[2:]}) AS {name[2:]},")
    view = view.replace("x.samples,", "coalesce(x.samples, z.samples) AS samples,")
    added = ", z.model_type, z.rounds, z.picks, z.uptake, z.replicate_id, x.step FROM run r"
    joined = "LEFT JOIN retraining_run z ON z.run_key = r.run_key WHERE NOT r.alias"
    return view.replace("FROM run r", added).replace("WHERE NOT r.alias", joined)


REPLACED = {
    "run_details": _details(),
    "instrument_runs": r0003.VIEWS["instrument_runs"].replace(
        "FROM instrument_run x", ", x.step FROM instrument_run x"
    ),
    "group_results": r0006.VIEWS["group_results"].replace(
        "g.kept", "g.kept, g.lost_at, g.forecast_kept, g.forecast_limit"
    ),
    "group_traces": r0006.VIEWS["group_traces"].replace(
        "FROM group_result g", f", {_NO_FORECASTS} FROM group_result g"
    )
    + f"""
        UNION ALL
        SELECT r.run_id, g.group_name, t.t, t.mass, t.mean_reward, t.var_reward, t.forecast_mass,
            t.forecast_mean, CASE WHEN t.t > 0 THEN t.one_step_mass END,
            CASE WHEN t.t > 0 THEN t.one_step_mean END
        {r0006._OF_GROUPS}
        JOIN retraining_trace t ON t.run_key = g.run_key AND t.position = g.position""",
}
VIEWS = {
    "retraining_runs": f"""
        SELECT r.run_id, r.name, r.audit_ok, x.model_type, x.model, x.seed, x.rounds, x.samples,
            x.picks, x.data, x.n_groups, x.k, x.choice, x.real_share, x.learning_rate, x.lora_rank,
            x.outcome, x.uptake, x.uptake_noise, x.horizon, x.replicate_id, x.weights_id
        FROM retraining_run x {_LIVE_RUN}""",
    "retraining_rounds": f"""
        SELECT r.run_id, x.t, x.n_samples, x.n_distinct, x.length_entropy, x.share_broken, x.loss
        FROM retraining_round x {_LIVE_RUN}""",
    "retraining_samples": f"""
        SELECT r.run_id, x.t, x.sample, x.prompt, x.text, x.cut_off, x.times_picked
        FROM retraining_sample x {_LIVE_RUN} WHERE x.t >= 0""",
    "sample_rewards": f"""
        SELECT r.run_id, x.t, x.sample, g.group_name, x.reward, s.prompt, s.text, s.times_picked
        FROM sample_reward x {_LIVE_RUN}
        JOIN group_result g ON g.run_key = x.run_key AND g.position = x.position
        JOIN retraining_sample s ON s.run_key = x.run_key AND s.t = x.t AND s.sample = x.sample
        WHERE x.t >= 0""",
}


def upgrade() -> None:
    op.add_column("instrument_run", sa.Column("step", sa.BigInteger))
    for name, type_ in (
        ("lost_at", sa.Integer),
        ("forecast_kept", sa.Boolean),
        ("forecast_limit", sa.Double),
    ):
        op.add_column("group_result", sa.Column(name, type_))
    part_of_run(
        "retraining_run",
        "",
        *columns(sa.Text, "model_type model data choice replicate_id request_id lineage_id", False),
        *columns(sa.BigInteger, "seed", False),
        *columns(sa.Integer, "samples picks"),
        *columns(sa.Integer, "rounds n_groups", False),
        *columns(sa.Integer, "k lora_rank horizon"),
        *columns(sa.Double, "real_share", False),
        *columns(sa.Double, "learning_rate uptake uptake_noise"),
        *columns(sa.Text, "outcome weights_id"),
        long_rows=True,
    )
    op.create_index(op.f("ix_retraining_run_lineage_id"), "retraining_run", ["lineage_id"])
    measured = "mass mean_reward var_reward forecast_mass forecast_mean one_step_mass one_step_mean"
    part_of_run("retraining_trace", "t position", *columns(sa.Double, measured))
    part_of_run(
        "retraining_round",
        "t",
        *columns(sa.Integer, "n_samples n_distinct"),
        *columns(sa.Double, "length_entropy share_broken loss"),
    )
    part_of_run(
        "retraining_sample",
        "t sample",
        *columns(sa.Text, "text", False),
        *columns(sa.Text, "prompt"),
        *columns(sa.Boolean, "cut_off"),
        *columns(sa.Integer, "times_picked"),
        long_rows=True,
    )
    part_of_run("sample_reward", "t sample position", *columns(sa.Double, "reward"))
    replace_views(REPLACED | VIEWS)
