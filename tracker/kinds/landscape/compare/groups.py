"""Which shares keep every group served, and what does each group gain?"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

from tracker.analysis.answer import Answer, AnswerTable, ComparisonRequest, query_rows
from tracker.analysis.audience import Note, Preface, advice
from tracker.core.arguments import check_count
from tracker.core.rows import Row
from tracker.core.text import cell, count, is_number, listing
from tracker.kinds.landscape.compare import losers, vote_groups
from tracker.kinds.landscape.compare.families import (
    Family,
    Run,
    families,
    rounded,
    short,
    shown_keys,
    with_keys,
)
from tracker.kinds.landscape.compare.vote_groups import VoteResults, on_votes
from tracker.kinds.landscape.summary import wording
from tracker.store.database import Database

MOST_ROWS = 20_000  # that the sentences and the pictures are made from
_MOST_FAMILIES, _MOST_DRAWN, _MOST_TEXTS, _LONGEST_TEXT = 6, 2, 12, 400
_GROUPINGS = ("group_column", "landscape.group_column")  # each value has a family of its own


def query(request: ComparisonRequest) -> str:
    """A row for each run and group, with its `gain` at one `step`.

    That is the chosen step. By default it is the last one, and on a sample the last that all its
    runs support. Only a run on votes has `n_raters`, and its gains are held out.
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
        shown = "CASE WHEN l.horizon IS NOT NULL THEN c.t ELSE h.t END"
        gain, held_at = "g.gain_final", "l.steps"
    else:
        check_count("step", step, 1)
        common, joined = "", ""
        at = shown = held_at = str(step)
        gain = f"""(SELECT (mean_reward - g.mean_start) / nullif(g.sd_start, 0) FROM group_traces
    WHERE run_id = r.run_id AND group_name = g.group_name AND t = {step})"""
    has_gains = "(g.mass_final IS NOT NULL OR l.landscape_type = 'votes')"
    return f"""\
{common}SELECT r.run_id, r.name, coalesce(l.file_name, x.model) AS file_name,
  g.group_name, g.column_name, g.share, g.kept, g.mass_start, g.mass_final,
  g.mass_limit, g.gain_final, g.gain_limit, l.horizon, {shown} AS step,
  CASE WHEN l.horizon IS NULL THEN coalesce(h.gain, {gain}) ELSE s.gain END AS gain,
  coalesce(s.ci_low, h.ci_low) AS ci_low, coalesce(s.ci_high, h.ci_high) AS ci_high,
  l.stability, l.settled, r.audit_ok,
  CASE WHEN l.landscape_type = 'votes' THEN g.n_raters END AS n_raters, CAST(r.spec AS TEXT) AS spec
FROM runs r
JOIN group_results g ON g.run_id = r.run_id
LEFT JOIN landscape_runs l ON l.run_id = r.run_id
LEFT JOIN retraining_runs x ON x.run_id = r.run_id
{joined}
LEFT JOIN supported_gains s ON s.run_id = r.run_id AND s.group_name = g.group_name AND s.t = {at}
LEFT JOIN held_out_gains h ON h.run_id = r.run_id AND h.group_name = g.group_name
  AND h.t = {held_at}
{request.filters.clause(has_gains, run_id="r.run_id")}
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
    """`first_families` gives the families in the first rows, and whether there are more rows.

    `votes` gives the results of the leading families on votes.
    """

    first_families: Callable[[], tuple[list[Family], bool]]
    votes: Callable[[], VoteResults]

    @cached_property
    def drawn(self) -> list[DrawnFamily]:
        """The largest other families, among those that have the key of `--against` if any do."""
        every = [family for family in self.first_families()[0] if not on_votes(family)]
        chosen = [family for family in every if family.against] or every
        return [self._with_best_run(family) for family in chosen[:_MOST_DRAWN]]

    def not_drawn(self) -> str:
        """Count in words the runs of the families, other than on votes, that get no picture."""
        every = (family for family in self.first_families()[0] if not on_votes(family))
        n = sum(len(f.runs) for f in every) - sum(len(each.family.runs) for each in self.drawn)
        return f"{count(n, 'run')} on other landscapes" * bool(n)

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
        return DrawnFamily(family, run, query_rows(self.db, trace))


def answer(db: Database, request: ComparisonRequest) -> GroupsAnswer:
    """Tabulate each group's mass and gain along the keys that vary, and the leading texts."""
    against = request.options.get("against")
    against = None if against in _GROUPINGS else against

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
            lambda rows: with_keys(rows, against, db=db),
            lambda most: f"{query(request)} LIMIT {max(most + 100, MOST_ROWS)}",
        ),
        "texts": AnswerTable(
            f"The texts that take over (up to {_MOST_TEXTS}, each in the run where it is heaviest)",
            texts,
            _text,
            limited=lambda most: f"{texts} LIMIT {min(most, _MOST_TEXTS)}",
        ),
        **vote_groups.tables(request.filters),
    }

    @cache
    def first_families() -> tuple[list[Family], bool]:
        rows = query_rows(db, f"{query(request)} LIMIT {MOST_ROWS + 1}")
        found = families(rows[:MOST_ROWS], against, db=db)
        return vote_groups.told_apart(found), len(rows) > MOST_ROWS

    @cache
    def votes() -> VoteResults:
        return vote_groups.read_results(db, first_families()[0][:_MOST_FAMILIES])

    def findings() -> Iterator[str]:
        found, cut = first_families()
        first, step = found[:_MOST_FAMILIES], request.options.get("step")
        for family in first:
            if on_votes(family):
                yield from vote_groups.findings(family, votes(), step)
            else:
                yield from _findings(family)
        if any(row["horizon"] for each in first for run in each.runs for row in run.groups):
            yield Note(f"The intervals on a table of scores leave out {wording.SCORES_NOISE}.")
        if rest := found[_MOST_FAMILIES:]:
            yield Note(
                f"These sentences leave out {count(sum(len(f.runs) for f in rest), 'run')} on "
                "other landscapes."
            )
        if cut:
            n = sum(len(family.runs) for family in found)
            yield Note(
                f"These sentences and the pictures cover {n:,} runs drawn at random."
                + advice("A filter can narrow the choice.")
            )

    return GroupsAnswer(
        "runs with groups", findings, tables, first_families=first_families, votes=votes
    )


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
    losing = losers.clause(family)
    if not sample:
        kept, *caveats = _who_keeps_mass(family)
        yield Preface(kept)
        unsound = sum(not run.groups[0]["audit_ok"] for run in family.runs) * (
            not family.is_computed
        )
        audit = f" That includes {count(unsound, 'run')} whose audit did not pass." * bool(unsound)
        yield f"The {gain}" + f" So {losing}." * bool(losing) + audit
        yield from caveats
    elif any(row["ci_high"] is not None for row in rows):
        nobody = "no group is clearly worse off than at the start"
        in_any = f", in any of {len(family.runs):,} runs" * bool(family.runs[1:])
        yield f"On {family.title}, {when}, {losing or nobody + in_any}."
        yield f"The {gain}"
        if (tests := sum(row["ci_high"] is not None for row in rows)) > 1:
            yield Note(f"A loss counts if it is clear of 0, allowing for the {tests:,} intervals.")
    else:
        yield f"On {family.title}, the {gain}"
    if step and (n := sum(all(r["gain"] is None for r in run.groups) for run in family.runs)):
        yield Note(
            f"That leaves out {count(n, 'run')} that did not reach, support or record that step."
        )
    if sample:
        horizons = [row["horizon"] for row in rows if row["horizon"] is not None]
        reach = f"up to step {_range(horizons)}" if any(horizons) else "for no step"
        once = " At a horizon of 0, the gain is that of one choice among these very rows."
        yield Note(
            f"That table is a sample, which supports a forecast {reach}." + once * (0 in horizons)
        )


def _who_keeps_mass(family: Family) -> Iterator[str]:
    runs = family.runs
    served = [run for run in runs if run.served]
    words = (
        f"On {family.title}, every group keeps mass in {len(served):,} of {count(len(runs), 'run')}"
    )
    if 0 < len(served) < len(runs):
        keys = [key for key in family.varying if key != "seed"][:3]
        spans = [_span(key, [run.keys.get(key) for run in served]) for key in keys]
        words += f", which have {listing(spans)}" if spans else ""
    lost = [row for run in runs for row in run.groups if row["kept"] is False]
    who = wording.some([*losers.in_runs(family, lost, "is lost")])
    yield f"{words}{f'; {who}' * bool(lost)}."
    if unknown := sum(any(row["kept"] is None for row in run.groups) for run in runs):
        yield Note(
            f"In {unknown:,} of its runs the final masses depend on the path, so they are not "
            "counted as kept."
        )
    if n := sum(run.groups[0]["settled"] is not None for run in runs):
        yield Note(f"For {n:,} of its runs no limit is known, so that is judged at the last step.")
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
    if row["n_raters"] is not None:
        return shown | _held_out(row)
    for key in "mass_final", "mass_limit", "gain_final", "gain_limit":
        shown[key] = rounded(row[key]) if row["horizon"] is None else None
    gain = f"{row['gain']:+z.2f}" if row["step"] and row["gain"] is not None else None
    if row["ci_low"] is not None:
        gain = f"{gain} ({wording.interval(row['ci_low'], row['ci_high'])})"
    return shown | {"horizon": row["horizon"], "step": row["step"], "gain": gain}


def _held_out(row: Row) -> Row:
    shown = {"raters": row["n_raters"], "step": row["step"], "held-out gain": None}
    if row["gain"] is not None:
        form = f"z.{wording.decimals([row])}f"
        ends = f"{row['ci_low']:{form}} to {row['ci_high']:{form}}"
        shown["held-out gain"] = f"{row['gain']:+{form}} ({ends})"
    return shown | {"audit": None if row["audit_ok"] else "failed"}


def _text(row: Row) -> Row:
    texts = {
        key: row[key] and wording.excerpt(row[key], _LONGEST_TEXT) for key in ("prompt", "text")
    }
    return texts | {key: rounded(row[key]) for key in ("mass_start", "mass_final", "run_id")}
