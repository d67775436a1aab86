"""Which shares keep every group served, and what does each group gain?"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

from tracker.analysis.answer import Answer, AnswerTable, ComparisonRequest, ask_rows
from tracker.core.arguments import check_count
from tracker.core.output import cell, is_number
from tracker.core.rows import Row
from tracker.core.text import count, listing
from tracker.kinds.landscape.compare.families import (
    Family,
    Run,
    families,
    rounded,
    short,
    shown_keys,
    with_keys,
)
from tracker.kinds.landscape.summary import wording
from tracker.store.database import Database

MOST_ROWS = 20_000  # that the sentences and the pictures are made from
_MOST_FAMILIES, _MOST_DRAWN, _MOST_TEXTS = 6, 2, 12


def query(request: ComparisonRequest) -> str:
    """A row for each run and group, with its `gain` at one `step`.

    That is the chosen step. By default it is the last one, and on a sample the last that all its
    runs support.
    """
    step = request.options.get("step")
    if step is None:
        common = f"""\
WITH supported AS (
  SELECT file_name, t, count(DISTINCT run_id) AS n
  FROM landscape_runs JOIN supported_gains USING (run_id) {request.filters.clause()}
  GROUP BY file_name, t
), common AS (
  SELECT file_name, max(t) AS t FROM supported a
  WHERE n = (SELECT max(n) FROM supported b WHERE b.file_name = a.file_name) GROUP BY file_name
)
"""
        at, joined = "c.t", "LEFT JOIN common c ON c.file_name = l.file_name"
        shown, gain = "CASE WHEN l.horizon IS NOT NULL THEN c.t END", "g.gain_final"
    else:
        check_count("step", step, 1)
        common, joined, at, shown = "", "", str(step), str(step)
        gain = f"""(SELECT (mean_reward - g.mean_start) / nullif(g.sd_start, 0) FROM group_traces
    WHERE run_id = r.run_id AND group_name = g.group_name AND t = {step})"""
    return f"""\
{common}SELECT r.run_id, r.name, coalesce(l.file_name, x.model) AS file_name,
  g.group_name, g.column_name, g.share, g.kept, g.mass_start, g.mass_final,
  g.mass_limit, g.gain_final, g.gain_limit, l.horizon, {shown} AS step,
  CASE WHEN l.horizon IS NULL THEN {gain} ELSE s.gain END AS gain,
  s.ci_low, s.ci_high, l.stability, l.settled, CAST(r.spec AS TEXT) AS spec
FROM runs r
JOIN group_results g ON g.run_id = r.run_id
LEFT JOIN landscape_runs l ON l.run_id = r.run_id
LEFT JOIN retraining_runs x ON x.run_id = r.run_id
{joined}
LEFT JOIN supported_gains s ON s.run_id = r.run_id AND s.group_name = g.group_name AND s.t = {at}
{request.filters.clause("g.mass_final IS NOT NULL", run_id="r.run_id")}
ORDER BY r.run_id, g.position"""


def on_a_sample(family: Family) -> bool:
    return any(run.groups[0]["horizon"] is not None for run in family.runs)


class DrawnFamily(NamedTuple):
    """A family, with the run that serves its worst-off group best and that run's `trace`."""

    family: Family
    best_run: Run
    trace: list[Row]


@dataclass(frozen=True, kw_only=True)
class GroupsAnswer(Answer):
    """`first_families` gives the families in the first rows, and whether there are more rows."""

    first_families: Callable[[], tuple[list[Family], bool]]

    @cached_property
    def drawn(self) -> list[DrawnFamily]:
        """The largest families, among those that have the key of `--against` if any do."""
        every = self.first_families()[0]
        chosen = [family for family in every if family.against] or every
        return [self._with_best_run(family) for family in chosen[:_MOST_DRAWN]]

    def _with_best_run(self, family: Family) -> DrawnFamily:
        sample = on_a_sample(family)

        def worst_off(run: Run) -> tuple[bool, float, str]:
            values = [row["gain" if sample else "mass_final"] for row in run.groups]
            least = min((x for x in values if x is not None), default=float("-inf"))
            return sample or run.served, least, run.groups[0]["name"]

        run = max(family.runs, key=worst_off)
        trace = f"""\
SELECT group_name, t, mass, (mean_reward - mean_start) / nullif(sd_start, 0) AS gain
FROM group_traces JOIN group_results USING (run_id, group_name)
WHERE run_id = '{run.groups[0]["run_id"]}' ORDER BY t"""
        return DrawnFamily(family, run, ask_rows(self.db, trace))


def answer(db: Database, request: ComparisonRequest) -> GroupsAnswer:
    """Tabulate each group's mass and gain along the keys that vary, and the leading texts."""
    against = request.options.get("against")

    texts = f"""\
WITH ranked AS (
  SELECT run_id, prompt, text, mass_start, mass_final,
    count(*) OVER (PARTITION BY prompt, text) AS n_runs,
    row_number() OVER (PARTITION BY prompt, text ORDER BY mass_final DESC, run_id) AS place
  FROM landscape_texts {request.filters.clause()}
)
SELECT prompt, text, n_runs, mass_start, mass_final, run_id FROM ranked WHERE place = 1
ORDER BY mass_final DESC, run_id, text"""
    tables = {
        "groups": AnswerTable(
            "Groups",
            query(request),
            _shown,
            lambda row: row["family"],
            lambda rows: with_keys(rows, against),
            lambda most: f"{query(request)} LIMIT {max(most + 100, MOST_ROWS)}",
        ),
        "texts": AnswerTable(
            f"The texts that take over (up to {_MOST_TEXTS}, each in the run where it is heaviest)",
            texts,
            _text,
            limited=lambda most: f"{texts} LIMIT {min(most, _MOST_TEXTS)}",
        ),
    }

    @cache
    def first_families() -> tuple[list[Family], bool]:
        rows = ask_rows(db, f"{query(request)} LIMIT {MOST_ROWS + 1}")
        return families(rows[:MOST_ROWS], against), len(rows) > MOST_ROWS

    def findings() -> Iterator[str]:
        found, cut = first_families()
        for family in found[:_MOST_FAMILIES]:
            yield from _findings(family)
        if rest := found[_MOST_FAMILIES:]:
            yield (
                f"The table has {count(sum(len(f.runs) for f in rest), 'more run')} on other "
                "landscapes."
            )
        if cut:
            n = sum(len(family.runs) for family in found)
            yield (
                f"These sentences and the pictures cover {n:,} runs drawn at random. A filter can "
                "narrow the choice."
            )

    return GroupsAnswer("runs with groups", findings, tables, first_families=first_families)


def _findings(family: Family) -> Iterator[str]:
    rows = [row for run in family.runs for row in run.groups]
    sample, each = on_a_sample(family), []
    for name in family.names:
        if gains := [r["gain"] for r in rows if r["group_name"] == name and r["gain"] is not None]:
            low, high = f"{min(gains):+z.2f}", f"{max(gains):+z.2f}"
            each.append(f"{low if low == high else f'{low} to {high}'} SD for {name}")
    step = next((row["step"] for row in rows if row["step"]), None)
    when = f"at step {step:,}" if step else "at the last step"
    gain = f"gain {when} is {wording.some(each)}." if each else f"gain {when} is not known."
    if sample:
        yield f"On {family.title}, the {gain}"
    else:
        yield from _who_keeps_mass(family)
        yield f"The {gain}"
    if step and (n := sum(all(r["gain"] is None for r in run.groups) for run in family.runs)):
        yield f"That leaves out {count(n, 'run')} that did not reach, support or record that step."
    if sample:
        horizons = [row["horizon"] for row in rows if row["horizon"] is not None]
        reach = f"up to step {_range(horizons)}" if any(horizons) else "for no step"
        once = " At a horizon of 0, the gain is that of one choice among these very rows."
        yield f"That table is a sample, which supports a forecast {reach}." + once * (0 in horizons)


def _who_keeps_mass(family: Family) -> Iterator[str]:
    runs = family.runs
    served = [run for run in runs if run.served]
    words = (
        f"On {family.title}, every group keeps mass in {len(served):,} of {count(len(runs), 'run')}"
    )
    if 0 < len(served) < len(runs):
        spans = [_span(key, [run.keys.get(key) for run in served]) for key in family.varying[:3]]
        words += f", which have {listing(spans)}" if spans else ""
    yield f"{words}."
    if unknown := sum(any(row["kept"] is None for row in run.groups) for run in runs):
        yield (
            f"In {unknown:,} of its runs the final masses depend on the path, so they are not "
            "counted as kept."
        )
    if moving := sum(run.groups[0]["settled"] is False for run in runs):
        yield f"In {moving:,} of its runs the masses were still moving at the last step."


def _span(key: str, values: list[object]) -> str:
    if all(map(is_number, values)):
        return f"{short(key)} {'from' if len(set(values)) > 1 else '='} {_range(values)}"
    return f"{short(key)} = {' or '.join(sorted({cell(value) for value in values}))}"


def _range(values: list[Any]) -> str:
    ends = sorted({min(values), max(values)})
    return " to ".join(f"{x:,}" if isinstance(x, int) else f"{x:.3g}" for x in ends)


def _shown(row: Row) -> Row:
    shown = {"run_id": row["run_id"]} | shown_keys(row)
    shown |= {"group": row["group_name"], "share": rounded(row["share"])}
    for key in "mass_final", "mass_limit", "gain_final", "gain_limit":
        shown[key] = rounded(row[key]) if row["horizon"] is None else None
    gain = f"{row['gain']:+z.2f}" if row["step"] and row["gain"] is not None else None
    if row["ci_low"] is not None:
        gain = f"{gain} ({wording.interval(row['ci_low'], row['ci_high'])})"
    return shown | {"horizon": row["horizon"], "step": row["step"], "gain": gain}


def _text(row: Row) -> Row:
    return {
        key: rounded(row[key]) for key in ("prompt", "text", "mass_start", "mass_final", "run_id")
    }
