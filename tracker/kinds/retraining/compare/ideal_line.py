"""Each setting's measured rounds, beside the ideal line and the one-step forecast."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from tracker.analysis.answer import ComparisonRequest
from tracker.analysis.audience import Note
from tracker.core.rows import Row, Rows
from tracker.kinds.landscape.compare.families import rounded
from tracker.kinds.retraining.compare.seeds import chosen, not_passed
from tracker.store.database import Database
from tracker.store.readonly import fetch

_MOST_SETTINGS = 4


class SettingRounds(NamedTuple):
    """Some rounds of one setting, as rows of the tables `groups` and `variety`."""

    groups: list[Row]
    variety: list[Row]

    @property
    def name(self) -> str:
        return self.groups[0]["name"]

    @property
    def seeds(self) -> int:
        return self.groups[0]["seeds"]

    @property
    def passed_horizon(self) -> int | None:
        """The forecast's horizon, if the rounds go beyond it."""
        horizon = self.groups[0]["horizon"]
        return horizon if horizon < self.groups[-1]["t"] else None

    @property
    def largest_miss(self) -> Row:
        """The row of the last round that lies furthest from its forecast."""
        return max(self.groups, key=lambda row: (row["t"], _miss(row)))


def _thinned(points: int) -> str:
    """A condition that keeps about `points` rounds of each run, with its first and its last."""
    return f"WHERE (t.t = x.rounds OR t.t % (1 + (x.rounds - 1) / {points}) = 0)" if points else ""


def by_group(request: ComparisonRequest, points: int = 0) -> str:
    """A row for each setting, group and round, with means over the seeds."""
    return f"""{chosen(request)}, measured AS (
  SELECT c.replicate_id, g.position, t.t, avg(t.mass) AS mass, min(t.mass) AS mass_least,
    max(t.mass) AS mass_greatest, avg(t.mass * t.mass) AS square,
    avg(t.forecast_mass) AS forecast_mass, avg(t.one_step_mass) AS one_step_mass,
    avg(t.mean_reward) AS mean_reward, avg(t.forecast_mean) AS forecast_mean,
    avg(t.one_step_mean) AS one_step_mean, min(x.horizon) AS horizon,
    avg(x.uptake) FILTER (WHERE c.audit <> 'outdated') AS uptake,
    count(x.uptake) FILTER (WHERE c.audit <> 'outdated') AS seeds_with_uptake
  FROM chosen c
  JOIN retraining_runs x USING (run_id)
  JOIN group_results g USING (run_id)
  JOIN group_traces t USING (run_id, group_name)
  {_thinned(points)}
  GROUP BY c.replicate_id, g.position, t.t
)
SELECT s.replicate_id, x.name, s.seeds, g.group_name, m.t, m.mass, m.mass_least, m.mass_greatest,
  abs(m.square - m.mass * m.mass) AS mass_variance, m.forecast_mass, m.one_step_mass, m.mean_reward,
  m.forecast_mean, m.one_step_mean, m.horizon, m.uptake, m.seeds_with_uptake,
  s.n_failed_audit, s.n_cannot_tell, s.n_outdated
FROM settings s
JOIN measured m USING (replicate_id)
JOIN retraining_runs x ON x.run_id = s.run_id
JOIN group_results g ON g.run_id = s.run_id AND g.position = m.position
ORDER BY x.model, x.n_groups, x.samples, x.name, s.replicate_id, g.position, m.t"""


def variety(request: ComparisonRequest, points: int = 0) -> str:
    """A row for each setting and round."""
    return f"""{chosen(request)}, measured AS (
  SELECT c.replicate_id, t.t, avg(t.n_distinct) AS n_distinct,
    min(t.n_distinct) AS distinct_least, max(t.n_distinct) AS distinct_greatest,
    avg(t.length_entropy) AS length_entropy, min(t.length_entropy) AS entropy_least,
    max(t.length_entropy) AS entropy_greatest
  FROM chosen c JOIN retraining_runs x USING (run_id) JOIN retraining_rounds t USING (run_id)
  {_thinned(points)}
  GROUP BY c.replicate_id, t.t
)
SELECT s.replicate_id, x.name, s.seeds, m.t, CAST(m.n_distinct AS double precision) AS n_distinct,
  m.distinct_least, m.distinct_greatest, m.length_entropy, m.entropy_least, m.entropy_greatest
FROM settings s JOIN measured m USING (replicate_id) JOIN retraining_runs x ON x.run_id = s.run_id
ORDER BY x.model, x.n_groups, x.samples, x.name, s.replicate_id, m.t"""


def settings(
    db: Database, request: ComparisonRequest, points: int, renamed: Callable[[Rows], Rows]
) -> list[SettingRounds]:
    def by_setting(query: str) -> dict[str, list[Row]]:
        found = groupby(renamed(fetch(db, query)).dicts(), lambda row: row["replicate_id"])
        return {own: list(rows) for own, rows in found}

    groups, rounds = by_setting(by_group(request, points)), by_setting(variety(request, points))
    return [SettingRounds(rows, rounds[own]) for own, rows in groups.items()]


def _miss(row: Row) -> float:
    return abs(row["mass"] - row["forecast_mass"])


def by_miss(settings: Sequence[SettingRounds], most: int) -> list[SettingRounds]:
    """Choose some settings, evenly spread from the largest miss of the ideal line to the least."""
    order = sorted(settings, key=lambda each: -_miss(each.largest_miss))
    ranks = {round(n * (len(order) - 1) / max(most - 1, 1)) for n in range(most)}
    return [each for rank, each in enumerate(order) if rank in ranks]


def findings(settings: Sequence[SettingRounds], label: Callable[[Row], str]) -> Iterator[str]:
    """The worst miss and the best hit of the ideal line, and then some settings in that order."""
    shown = by_miss(settings, _MOST_SETTINGS)
    if shown[1:]:
        worst, best = (each.largest_miss for each in (shown[0], shown[-1]))
        yield (
            f"In the last round of {len(settings):,} settings, the ideal line (a perfect learner "
            f"with endless samples) missed a group's mass by up to {_miss(worst):.2f}. The worst "
            f"miss: {_against(worst)} ({label(worst)}). In the best setting it missed by at most "
            f"{_miss(best):.2f}: {_against(best)} ({label(best)})."
        )
    for each in shown:
        yield _finding(label(each.largest_miss), each.largest_miss, each.variety)
    if len(settings) > len(shown):
        yield Note(
            f"Those are {len(shown)} of {len(settings):,} settings, from the largest miss to the "
            "smallest."
        )


def _against(row: Row) -> str:
    return f"{row['group_name']} had {row['mass']:.2f} against {row['forecast_mass']:.2f}"


def _finding(name: str, row: Row, ends: list[Row]) -> str:
    over = (
        f"the mean of {row['seeds']:,} seeds"
        if row["seeds"] > 1
        else "one seed, which is an anecdote"
    )
    past = f" (past its horizon of {row['horizon']:,})" if row["horizon"] < row["t"] else ""
    words = (
        f"{name}: in round {row['t']:,}, the largest miss is for {row['group_name']}, with a mass "
        f"of {row['mass']:.2f} against the ideal line's {row['forecast_mass']:.2f}{past}; that is "
        f"{over}."
    )
    # The seeds that have an uptake are not a fair sample of all, so a few of them say little.
    if (told := row["seeds_with_uptake"]) == row["seeds"]:
        words += f" The uptake is {row['uptake']:z.2f}."
    elif 2 * told > row["seeds"]:
        words += f" The uptake is {row['uptake']:z.2f} in the {told:,} seeds that have one."
    first, last = ends[0], ends[-1]
    before, now = (f"{each['n_distinct']:,.0f}" for each in (first, last))
    words += (
        f" Distinct samples {f'stay at {now}' if before == now else f'go from {before} to {now}'}"
    )
    if first["length_entropy"] is not None:
        words += (
            f", and the entropy of their length goes from {first['length_entropy']:.2f} to "
            f"{last['length_entropy']:.2f}"
        )
    # Leaving them out would hide the very misses that this comparison is for.
    return f"{words}." + (f" These include {others}." if (others := not_passed([row])) else "")


def _span(row: Row, low: str, high: str, form: str) -> str | None:
    return (
        f"{row[low]:{form}} to {row[high]:{form}}"
        if row["seeds"] > 1 and row[low] is not None
        else None
    )


def display_group(row: Row) -> Row:
    def three(key: str) -> float | None:
        return None if row[key] is None else round(row[key], 3)

    return {
        "group": row["group_name"],
        "round": row["t"],
        "mass": three("mass"),
        "over seeds": _span(row, "mass_least", "mass_greatest", ".2f"),
        "ideal line": three("forecast_mass"),
        "one step": three("one_step_mass"),
        "mean reward": rounded(row["mean_reward"]),
        "its forecast": rounded(row["forecast_mean"]),
    }


def display_variety(row: Row) -> Row:
    return {
        "round": row["t"],
        "distinct samples": rounded(row["n_distinct"]),
        "over seeds": _span(row, "distinct_least", "distinct_greatest", ","),
        "length entropy": rounded(row["length_entropy"]),
        "its range": _span(row, "entropy_least", "entropy_greatest", ".2f"),
    }
