"""`compare survival`: each group's chance of being kept, beside the landscape's forecast."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

from tracker.analysis.answer import Answer, AnswerTable, ComparisonRequest, query_rows
from tracker.analysis.audience import Note, advice
from tracker.core.rows import Row, Rows
from tracker.core.text import cell, count, listing
from tracker.engine.seeds import share_interval
from tracker.kinds.landscape.compare import break_even
from tracker.kinds.landscape.compare.families import (
    Family,
    Run,
    families,
    rounded,
    short,
    shown_keys,
    with_keys,
)
from tracker.kinds.retraining.compare.seeds import COUNTED, caveats, chosen, excused, not_passed
from tracker.store.database import Database
from tracker.store.readonly import fetch

_MOST_FAMILIES, _MOST_GROUPS = 4, 4
_LEAST_LOSS = 0.1  # in SD, of a loss that a finding mentions
_SAFE = break_even.Threshold("chance of being kept", 0.95, "0.95")


@dataclass(frozen=True, kw_only=True)
class Survival(Answer):
    """`families` gives the settings that have a seed that counts. A `Run` stands for its seeds."""

    families: Callable[[], list[Family]]

    def not_passed(self) -> str:
        """Count in words the runs that are left out for their audit, if any."""
        settings = {row["run_id"]: row for row in self.tables["survival"].head(self.db)}
        return not_passed([*settings.values()])


def forecast_keeps(row: Row) -> bool:
    """Whether the landscape keeps a row's group in most of its seeds."""
    return 2 * row["n_forecast_kept"] > row["seeds"]


def query(request: ComparisonRequest) -> str:
    """A row for each setting and group. `seeds` has the number of runs that count."""
    return f"""{chosen(request, excusing=True)}, counted AS (
  SELECT c.replicate_id, g.position, count(*) AS seeds, count(*) FILTER (WHERE g.kept) AS n_kept,
    count(*) FILTER (WHERE g.kept AND g.mass_final = 0) AS n_unsampled,
    count(*) FILTER (WHERE x.outcome = 'all_kept') AS n_all_kept,
    avg(g.mass_final) AS mean_mass_final, avg(g.mass_start) AS mean_mass_start,
    avg(g.gain_final) AS mean_gain_final, count(*) FILTER (WHERE g.gain_final < 0) AS n_losing,
    median(g.lost_at) AS median_lost_at, min(g.lost_at) AS first_lost_at,
    count(*) FILTER (WHERE g.forecast_kept) AS n_forecast_kept
  FROM chosen c JOIN group_results g USING (run_id) JOIN retraining_runs x USING (run_id)
  WHERE {COUNTED}
  GROUP BY c.replicate_id, g.position
)
SELECT s.run_id, x.name, x.model AS file_name, g.group_name, g.column_name, g.share,
  coalesce(n.seeds, 0) AS seeds, coalesce(n.n_kept, 0) AS n_kept,
  coalesce(n.n_unsampled, 0) AS n_unsampled, n.mean_mass_final, n.median_lost_at, n.first_lost_at,
  coalesce(n.n_all_kept, 0) AS n_all_kept, coalesce(n.n_forecast_kept, 0) AS n_forecast_kept,
  s.n_failed_audit, s.n_cannot_tell, s.n_outdated, CAST(s.repeats AS integer) AS repeats,
  s.n_uptake_excused, n.mean_mass_start, n.mean_gain_final, coalesce(n.n_losing, 0) AS n_losing,
  s.replicate_id, CAST(r.spec AS TEXT) AS spec
FROM settings s
JOIN runs r ON r.run_id = s.run_id
JOIN retraining_runs x ON x.run_id = s.run_id
JOIN group_results g ON g.run_id = s.run_id
LEFT JOIN counted n ON n.replicate_id = s.replicate_id AND n.position = g.position
ORDER BY s.run_id, g.position"""


def _unfinished(request: ComparisonRequest) -> str:
    unfinished = "kind = 'retraining' AND outcome IS NULL AND NOT void AND NOT conflict"
    where = request.filters.clause(
        unfinished, "status IN ('finished', 'failed')", run_id="d.run_id"
    )
    return f"SELECT count(*) AS n FROM run_details d {where}"


def _with_chances(rows: Rows) -> Rows:
    def more(kept: int, seeds: int) -> list[float | None]:
        return [kept / seeds, *share_interval(kept, seeds)] if seeds else [None] * 3

    found = [[*row.values(), *more(row["n_kept"], row["seeds"])] for row in rows.dicts()]
    return Rows([*rows.columns, "chance_kept", "ci_low", "ci_high"], found)


def answer(db: Database, request: ComparisonRequest) -> Survival:
    """Count, over the seeds of each setting, how often each group is kept."""
    against = request.options["against"]

    @cache
    def rows() -> Rows:
        return _with_chances(fetch(db, query(request)))

    @cache
    def counted() -> list[Family]:
        return families((row for row in rows().dicts() if row["seeds"]), against, True, db=db)

    def findings() -> Iterator[str]:
        found, heads = counted(), list({row["run_id"]: row for row in rows().dicts()}.values())
        for family in found[:_MOST_FAMILIES]:
            yield from _findings(family)
            yield from break_even.findings(_break_evens(family), _SAFE)
        if rest := found[_MOST_FAMILIES:]:
            yield Note(
                f"These sentences leave out {count(sum(len(f.runs) for f in rest), 'setting')}."
            )
        if single := sum(head["seeds"] == 1 for head in heads):
            yield Note(
                f"{count(single, 'setting')} had a single seed, which is an anecdote."
                + advice("Sweep `seed` for a chance.")
            )
        if words := excused(heads):
            yield Note(words)
        if others := not_passed(heads):
            yield Note(
                f"The counts leave out {others}."
                + advice("`tracker show RUN` gives a run's reason.")
            )
        if empty := sum(not head["seeds"] for head in heads):
            yield Note(
                f"No seed counts in {count(empty, 'setting')}, so no chance can be given there."
            )
        if unfinished := query_rows(db, _unfinished(request))[0]["n"]:
            yield Note(
                f"The counts leave out {count(unfinished, 'attempt')} that failed, or whose "
                "rewards were not finite." + advice("`tracker runs` lists them.")
            )
        if repeats := sum(head["repeats"] for head in heads):
            yield Note(
                f"The counts leave out {count(repeats, 'run')} whose seed another machine's run "
                "has too."
            )
        yield from map(Note, caveats(db, request)) if heads else ()

    table = AnswerTable(
        "Survival",
        query(request),
        _shown,
        lambda row: row["family"],
        whole=True,
        computed=lambda: with_keys(rows(), against, True, db=db),
    )
    crossings = break_even.table(
        lambda: [row for family in counted() for row in _break_evens(family)], query(request), _SAFE
    )
    tables = {"survival": table, "break_even": crossings}
    return Survival("retraining runs", findings, tables, example="finite-samples", families=counted)


def _break_evens(family: Family) -> list[Row]:
    def chance(run: Run, n: int) -> list[float]:
        return [run.groups[n][column] for column in ("chance_kept", "ci_low", "ci_high")]

    return break_even.break_evens(family, chance, _SAFE)


def _findings(family: Family) -> Iterator[str]:
    def at(run: Run) -> str:
        keys = [f"{short(key)} = {cell(rounded(run.keys.get(key)))}" for key in family.varying[:3]]
        return f" with {listing(keys)}" if keys else ""

    def chance(row: Row) -> str:
        return (
            f"{row['n_kept']:,} of {count(row['seeds'], 'seed')} (95% interval "
            f"{row['ci_low']:.0%} to {row['ci_high']:.0%})"
        )

    runs = family.in_order()
    risky = [
        n for n in range(len(family.names)) if any(run.groups[n]["chance_kept"] < 1 for run in runs)
    ]
    if not risky:
        total = count(sum(run.groups[0]["seeds"] for run in runs), "run")
        some_excused = any(run.groups[0]["n_uptake_excused"] for run in runs)
        which = "counted here" if some_excused else "that passed the audit"
        words = f"On {family.title}, every group is kept in all {total} {which}."
        every = ((run, row) for run in runs for row in run.groups)
        worst, row = min(every, key=lambda each: each[1]["mean_gain_final"] or 0)
        if (row["mean_gain_final"] or 0) <= -_LEAST_LOSS:
            words += (
                f" But a group that is kept can still lose. The largest loss is that of "
                f"{row['group_name']}{at(worst)}: its mean gain is {row['mean_gain_final']:z.2f} "
                f"SD (below 0 in {row['n_losing']:,} of {count(row['seeds'], 'seed')}), and its "
                f"mean mass goes from {row['mean_mass_start']:.2f} to {row['mean_mass_final']:.2f}."
            )
        yield words
    for n in range(len(family.names))[:_MOST_GROUPS]:
        worst = max(runs, key=lambda run: run.groups[n]["n_unsampled"] / run.groups[n]["seeds"])
        if (row := worst.groups[n])["n_unsampled"]:
            yield (
                f"On {family.source}{at(worst)}, {row['group_name']} has no sample in the last "
                f"round of {row['n_unsampled']:,} of {count(row['seeds'], 'seed')}, but can "
                f"return. Its mean mass is {row['mean_mass_final']:.2g}."
            )
    for n in risky[:_MOST_GROUPS]:
        worst = min(runs, key=lambda run: run.groups[n]["chance_kept"])
        row = worst.groups[n]
        verdict = (
            "although the landscape keeps it"
            if forecast_keeps(row)
            else "and the landscape loses it too"
        )
        words = (
            f"On {family.source}{at(worst)}, {row['group_name']} is kept in {chance(row)}, "
            f"{verdict}."
        )
        words += f" Where it is lost, the median round is {row['median_lost_at']:g}."
        safe = [run for run in runs if run.groups[n]["chance_kept"] >= _SAFE.level]
        best = safe[0] if safe else max(runs, key=lambda run: run.groups[n]["chance_kept"])
        if best.groups[n]["chance_kept"] > row["chance_kept"]:
            words += f" It is kept in {chance(best.groups[n])}{at(best)}."
        yield words


def _shown(row: Row) -> Row:
    verdicts = {row["seeds"]: "kept", 0: "lost" if row["seeds"] else None}
    chance = "{chance_kept:.2f} ({ci_low:.2f}, {ci_high:.2f})"
    return shown_keys(row) | {
        "group": row["group_name"],
        "share": rounded(row["share"]),
        "kept": f"{row['n_kept']}/{row['seeds']}",
        "chance (95% interval)": chance.format(**row) if row["seeds"] else "cannot tell",
        "mean mass": rounded(row["mean_mass_final"]),
        "mean gain": None if (gain := row["mean_gain_final"]) is None else f"{gain:+z.2f}",
        "median round lost": row["median_lost_at"],
        "landscape": verdicts.get(row["n_forecast_kept"], f"kept in {row['n_forecast_kept']}"),
        "left out": row["n_failed_audit"] + row["n_cannot_tell"] + row["n_outdated"] or None,
    }
