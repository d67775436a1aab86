"""Each run's stored bands, beside whatever it has measured since."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from tracker.analysis.answer import ComparisonRequest, query_rows
from tracker.analysis.audience import Note
from tracker.core.rows import Row
from tracker.core.text import count
from tracker.kinds.landscape.compare.typed_keys import among
from tracker.kinds.retraining.compare.seeds import chosen
from tracker.kinds.retraining.summary import bands as wording
from tracker.store.database import Database

_MOST_SETTINGS = 4


def query(request: ComparisonRequest, run_ids: Sequence[str] = ()) -> str:
    """A row for each run, forecast, group and round. Rounds still to come have no measurement."""
    return f"""{chosen(request, untrained=True)}
SELECT c.replicate_id, x.name, x.seed, b.*, t.mass,
  (t.mean_reward - g.mean_start) / nullif(g.sd_start, 0) AS gain
FROM chosen c
JOIN retraining_runs x USING (run_id)
JOIN forecast_bands b USING (run_id)
JOIN group_results g USING (run_id, group_name)
LEFT JOIN group_traces t USING (run_id, group_name, t)
{f"WHERE b.run_id IN ({among(list(run_ids))})" if run_ids else ""}
ORDER BY x.name, b.run_id, b.made_at DESC, g.position, b.t"""


def measured(run_ids: Sequence[str]) -> str:
    """Every round's masses and gains of some runs."""
    return f"""
SELECT run_id, group_name, t, mass, (mean_reward - mean_start) / nullif(sd_start, 0) AS gain
FROM group_traces JOIN group_results USING (run_id, group_name)
WHERE run_id IN ({among(list(run_ids))}) ORDER BY run_id, position, t"""


def open_forecasts(db: Database, request: ComparisonRequest) -> list[Row]:
    """The first seed of each setting whose latest forecast no round has tested yet."""
    text = f"""{chosen(request, untrained=True)}
SELECT c.replicate_id, c.run_id, x.name, x.seed, c.audit
FROM chosen c JOIN retraining_runs x USING (run_id)
WHERE EXISTS (SELECT 1 FROM forecast_bands b WHERE b.run_id = c.run_id AND b.made_at = x.rounds)
ORDER BY x.seed DESC, x.name"""
    firsts = {row["replicate_id"]: row for row in query_rows(db, text)}
    return sorted(firsts.values(), key=lambda row: row["name"])


def settings_without(db: Database, request: ComparisonRequest) -> int:
    """How many trained settings have no bands."""
    text = f"""{chosen(request)}
SELECT count(*) AS n FROM settings s
WHERE NOT EXISTS (SELECT 1 FROM forecast_bands b WHERE b.run_id = s.run_id)"""
    return query_rows(db, text)[0]["n"]


def findings(
    db: Database, request: ComparisonRequest, runs: Sequence[Row], label: Callable[[Row], str]
) -> Iterator[str]:
    """Say what some `open_forecasts` expect."""
    shown = {run["run_id"]: run for run in runs[:_MOST_SETTINGS]}
    rows = query_rows(db, query(request, list(shown))) if shown else []
    for run_id, own in groupby(rows, lambda row: row["run_id"]):
        run = shown[run_id]
        audit = " This run did not pass its audit." * (run["audit"] != "passed")
        words = wording.forecast(wording.outlook(list(own)))
        yield f"{label(run)}, seed {run['seed']}: {words}. The run stopped there.{audit}"
    if rest := len(runs) - len(shown):
        yield Note(f"These sentences leave out the forecasts of {count(rest, 'other setting')}.")


def display(row: Row) -> Row:
    def two(key: str) -> float | None:
        return None if row[key] is None else round(row[key], 2) + 0.0

    return {
        "group": row["group_name"],
        "round": row["t"],
        "mass": two("mass"),
        "mass forecast": wording.band(row, "mass"),
        "gain": two("gain"),
        "gain forecast": wording.band(row, "gain"),
        "chance worse off": wording.chance(row["chance_worse_off"]),
    }
