"""Each run's stored bands, beside whatever it has measured since."""

from collections.abc import Callable, Iterator, Mapping, Sequence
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
    text = f"""{chosen(request, untrained=True, pilots=False)}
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
    by_run = groupby(rows, lambda row: row["run_id"])
    outlooks = {run_id: wording.outlook(list(own)) for run_id, own in by_run}
    if len(outlooks) > 1:
        yield from _extremes(outlooks, shown, label, len(runs))
    for run_id, outlook in outlooks.items():
        run = shown[run_id]
        audit = " This run did not pass its audit." * (run["audit"] != "passed")
        words = wording.forecast(outlook)
        yield f"{label(run)}, seed {run['seed']}: {words}. The run stopped there.{audit}"
    if rest := len(runs) - len(shown):
        yield Note(f"These sentences leave out the forecasts of {count(rest, 'other setting')}.")


def _extremes(
    outlooks: Mapping[str, Sequence[Row]],
    runs: Mapping[str, Row],
    label: Callable[[Row], str],
    n_in_all: int,
) -> Iterator[str]:
    """Set the riskiest setting beside the safest, so that neither stands for all."""
    risks = [
        max(known, key=lambda row: row["chance_worse_off"])
        for own in outlooks.values()
        if (known := [row for row in own if row["chance_worse_off"] is not None])
    ]
    if len(risks := sorted(risks, key=lambda row: row["chance_worse_off"])) > 1:
        safest, riskiest = (
            f"{wording.chance(row['chance_worse_off'])} for {row['group_name']} in round "
            f"{row['t']:,} ({label(runs[row['run_id']])})"
            for row in (risks[0], risks[-1])
        )
        which = f"{len(risks)} of {n_in_all:,}" if len(risks) < n_in_all else len(risks)
        unsound = sum(runs[row["run_id"]]["audit"] != "passed" for row in risks)
        yield (
            f"Over {which} settings, the highest forecast chance that a group ends worse off than "
            f"it began is {riskiest}. In the safest setting it is {safest}."
            + f" The audit did not pass in {unsound} of them."
            * bool(unsound)
        )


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
