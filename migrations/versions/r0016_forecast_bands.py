"""Forecasts with bands, as they were made, and beside what was later measured."""

import sqlalchemy as sa

from tracker.migrations.versions.r0006_groups import columns, part_of_run
from tracker.migrations.versions.r0011_runs_that_count import replace_results

revision = "0016"
down_revision = "0015"

_FORECAST = (
    "mass_low mass_median mass_high gain_low gain_median gain_high chance_worse_off "
    "mass_ideal gain_ideal"
)
_BANDS = """FROM forecast_band x JOIN run r ON r.run_key = x.run_key AND {shown}
        JOIN group_result g ON g.run_key = x.run_key AND g.position = x.position"""


def _checks(measure: str, measured: str, from_start: str, before: str) -> str:
    """One measure's forecasts, beside the rounds that have happened. The slack is for rounding."""
    low, high = f"x.{measure}_low", f"x.{measure}_high"
    return f"""
        SELECT r.run_id, g.group_name, x.made_at, x.t, CAST('{measure}' AS TEXT) AS measure,
            {measured} AS measured, {low} AS low, x.{measure}_median AS median, {high} AS high,
            {measured} BETWEEN {low} - 1e-9 AND {high} + 1e-9 AS covered, {before} AS no_change,
            x.{measure}_ideal AS ideal, {from_start} AS ideal_from_start, z.lineage_id
        {_BANDS}
        JOIN retraining_run z ON z.run_key = x.run_key
        JOIN retraining_trace n ON n.run_key = x.run_key AND n.t = x.t AND n.position = x.position
        JOIN retraining_trace b
            ON b.run_key = x.run_key AND b.t = x.made_at AND b.position = x.position
        WHERE {low} IS NOT NULL"""


def _gain(mean: str) -> str:
    return f"({mean} - g.mean_start) / nullif(g.sd_start, 0)"


RESULTS = {
    "forecast_bands": f"""
        SELECT r.run_id, g.group_name, x.made_at, x.t,
            {", ".join(f"x.{name}" for name in _FORECAST.split())}
        {_BANDS}""",
    "forecast_checks": _checks("mass", "n.mass", "n.forecast_mass", "b.mass")
    + " UNION ALL "
    + _checks("gain", *map(_gain, ("n.mean_reward", "n.forecast_mean", "b.mean_reward"))),
}


def upgrade() -> None:
    part_of_run("forecast_band", "made_at t position", *columns(sa.Double, _FORECAST))
    replace_results(RESULTS)
