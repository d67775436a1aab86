"""For which q do both groups keep mass, and does the lemma's window say so?"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from textwrap import indent
from typing import NamedTuple

from tracker.analysis.answer import Answer, AnswerTable, ComparisonRequest, named, query_rows
from tracker.analysis.audience import Note, advice
from tracker.analysis.filters import Filters
from tracker.core.rows import Row
from tracker.core.text import count
from tracker.engine.groups.params import GONE
from tracker.engine.landscapes.params import EPS, GRID, Params
from tracker.kinds.landscape.store.columns import SHAPE_COLUMNS
from tracker.kinds.landscape.summary.findings import window
from tracker.store.database import Database

SHAPE = (*SHAPE_COLUMNS, "init_mean", "init_sd", "temperature", "k")
_DEFAULTS = GRID | {"eps": EPS, "temperature": Params.temperature, "audit_form": Params.audit_form}
_ORDER = (
    f"landscape_type, file_name, {', '.join(f'{c} NULLS FIRST' for c in SHAPE)}, landscape_id, "
    "audit_form"
)
IN_THE_PAPER = "audit_form <> 'groups'"  # the condition that a run is in the paper's setting
_MOST_SWEPT, _MOST_LISTED, _MOST_RUNS = 400, 30, 10_000  # in the picture
_DISAGREEMENTS = {
    "false_promise": (
        "one group is lost, although q lies in the window in which the paper's lemma promises to "
        "keep both"
    ),
    "both_lost": (
        "both groups are lost, although q lies in the window in which the paper's lemma promises "
        "to keep both"
    ),
    "too_narrow": (
        "both groups keep mass, although q lies outside the window for which the paper's lemma "
        "promises that"
    ),
}


def _with_tried(filters: Filters) -> str:
    """A WITH clause: each run, and how it disagrees with the lemma, which is for infinite K."""
    return f"""\
WITH tried AS (
  SELECT landscape_runs.*,
    CASE WHEN k IS NOT NULL THEN NULL
         WHEN kappa1 < q AND q < 1 - kappa2
           THEN CASE WHEN outcome <> 'both' THEN 'false_promise' END
         WHEN outcome = 'both' THEN 'too_narrow' END AS disagreement
  FROM landscape_runs
{indent(filters.clause(IN_THE_PAPER), "  ")}
)"""


class WindowsSelection(NamedTuple):
    """As many landscapes and runs as a picture can hold.

    `swept` is the one number in which the landscapes differ, if there is one. Each run has the
    index of its `landscape`. `by_disagreement` says that the landscapes were chosen for the lemma's
    errors, and not evenly.
    """

    landscapes: list[Row]
    runs: list[Row]
    swept: str | None
    n_runs_in_all: int
    by_disagreement: bool


@dataclass(frozen=True, kw_only=True)
class WindowsAnswer(Answer):
    filters: Filters

    @cached_property
    def selection(self) -> WindowsSelection | None:
        if not (every := list(self.table("windows").fetch(self.db).dicts())):
            return None
        if swept := _swept_number(every):
            shown = _evenly(every, _MOST_SWEPT)
        else:
            worst = sorted(
                every,
                key=lambda row: (-row["n_false_promise"], -row["n_too_narrow"], -row["n_runs"]),
            )[:_MOST_LISTED]
            shown = [row for row in every if row in worst]
        key = itemgetter("landscape_id", "audit_form", "k")
        index = {key(row): n for n, row in enumerate(shown)}
        ids = ", ".join(f"'{row['landscape_id']}'" for row in shown)
        query = f"""{_with_tried(self.filters)}
            SELECT landscape_id, audit_form, k, q, outcome, settled FROM tried
            WHERE landscape_id IN ({ids}) ORDER BY q"""
        runs = [
            run
            | {
                "landscape": index[key(run)],
                "outcome": "unsettled" if _is_unsettled(run) else run["outcome"],
            }
            for run in query_rows(self.db, query)
            if key(run) in index
        ]
        total, cut = sum(row["n_runs"] for row in every), len(shown) < len(every)
        return WindowsSelection(shown, _evenly(runs, _MOST_RUNS), swept, total, cut and not swept)


def _swept_number(rows: list[Row]) -> str | None:
    keys = ("landscape_type", "file_name", "init_type", "audit_form", *SHAPE)
    varying = [key for key in keys if len({row[key] for row in rows}) > 1]
    if len(varying) == 1 and all(type(row[varying[0]]) in (int, float) for row in rows):
        return varying[0]
    return None


def _evenly(rows: list[Row], most: int) -> list[Row]:
    return rows[:: -(-len(rows) // most)]


def _is_unsettled(run: Row) -> bool:
    return bool(run["k"] and run["outcome"] and not run["settled"])


def answer(db: Database, request: ComparisonRequest) -> WindowsAnswer:
    """Tabulate each landscape's windows of q, and the outcome of each q that was tried."""
    start = _with_tried(request.filters)
    windows = f"""{start}, counted AS (
  SELECT min(run_id) AS run_id, count(*) AS n_runs, count(outcome) AS n_decided,
    count(*) FILTER (WHERE outcome = 'both') AS n_both,
    count(*) FILTER (WHERE disagreement = 'false_promise') AS n_false_promise,
    count(*) FILTER (WHERE disagreement = 'too_narrow') AS n_too_narrow,
    count(*) FILTER (WHERE NOT settled) AS n_unsettled
  FROM tried GROUP BY landscape_id, audit_form, k
)
SELECT landscape_id, landscape_type, file_name, init_type, audit_form,
  {", ".join(SHAPE)},
  kappa1 AS lemma_low, 1 - kappa2 AS lemma_high,
  kappa1_main AS main_low, 1 - kappa2_main AS main_high,
  kappa1_appendix AS appendix_low, 1 - kappa2_appendix AS appendix_high,
  exact_status, exact_low, exact_high, n_runs, n_decided, n_both, n_false_promise, n_too_narrow,
  n_unsettled, sheet, r1_column, r2_column
FROM counted JOIN landscape_runs USING (run_id)
ORDER BY {_ORDER}"""
    table = AnswerTable("Windows of q", windows, _window)

    def runs(where: str = "") -> str:
        return f"""{start}
SELECT run_id, name, landscape_id, audit_form, k, q, audit_ok, outcome, a_limit, a_final,
  disagreement, settled
FROM tried {where}
ORDER BY {_ORDER}, q, run_id"""

    def first_runs(most: int) -> str:
        """The query for the first `most` runs.

        They lie on the first landscapes, so the runs on the others need no sorting.
        """
        ids, covered = ["NULL"], 0
        for row in table.fetch(db, most).dicts():
            if covered < most:
                ids, covered = [*ids, f"'{row['landscape_id']}'"], covered + row["n_runs"]
        return runs(f"WHERE landscape_id IN ({', '.join(ids)})") + f" LIMIT {most}"

    tables = {
        "windows": table,
        "runs": AnswerTable("Each q tried", runs(), _run, limited=first_runs),
    }

    def findings() -> Iterator[str]:
        yield from _findings(db, start)
        yield from left_out(db, request.filters, "the window of q")

    return WindowsAnswer(
        "landscape runs in the paper's setting", findings, tables, filters=request.filters
    )


def left_out(db: Database, filters: Filters, what: str) -> Iterator[str]:
    """Count the runs that a comparison of the paper's setting does not cover.

    Votes are not counted, since they have no basins and nobody would expect them here.
    """
    beyond = filters.clause(f"NOT {IN_THE_PAPER}", "landscape_type <> 'votes'")
    query = f"SELECT count(*) AS n FROM landscape_runs {beyond}"
    if n := query_rows(db, query)[0]["n"]:
        yield Note(
            f"This leaves out {count(n, 'run')} beyond the paper's setting, for which {what} is "
            "not defined." + advice("`tracker compare groups` covers every run.")
        )


def _findings(db: Database, start: str) -> Iterator[str]:
    totals = f"""{start}
SELECT CASE WHEN disagreement = 'false_promise' AND outcome = 'outside' THEN 'both_lost'
    ELSE disagreement END AS disagreement,
  audit_ok, count(*) AS runs, count(outcome) AS decided, count(k) AS finite,
  count(*) FILTER (WHERE outcome = 'both') AS kept, count(*) FILTER (WHERE NOT settled) AS moving,
  count(*) FILTER (WHERE sample) AS samples, min(run_id) AS run_id
FROM tried GROUP BY 1, 2 ORDER BY 1, 2 DESC"""
    if not (cases := query_rows(db, totals)):
        return
    n = {
        key: sum(case[key] for case in cases)
        for key in ("runs", "decided", "finite", "kept", "moving", "samples")
    }
    yield f"Both groups keep mass in {n['kept']:,} of {count(n['decided'], 'run')}."
    if undecided := n["runs"] - n["decided"]:
        yield (
            f"No outcome is defined for {count(undecided, 'other run')}: the basins overlap, a "
            "reward is infinite, or the limit depends on the path."
        )
    disagreeing = [case for case in cases if case["disagreement"]]
    for case in disagreeing:
        (one,) = query_rows(db, f"SELECT run_id, name FROM runs WHERE run_id = '{case['run_id']}'")
        example = f"{'such as ' if case['runs'] > 1 else ''}{named(one)}"
        yield (
            f"In {count(case['runs'], 'run')} with a {'passed' if case['audit_ok'] else 'failed'} "
            f"audit, {_DISAGREEMENTS[case['disagreement']]} ({example})."
        )
    if not disagreeing and n["finite"] < n["runs"]:
        yield "No outcome disagrees with the lemma's window."
    if n["samples"]:
        yield Note(
            f"In {count(n['samples'], 'run')} the table is a sample. Its windows are properties of "
            "those rows, and another sample may give others."
        )
    if n["finite"]:
        yield Note(
            f"With finite K ({count(n['finite'], 'run')}) the lemma makes no promise and no limit "
            f"is known: a group counts as lost if it has under {GONE:g} of the mass at the last "
            "step."
        )
    if n["moving"]:
        yield (
            f"The outcome is unsettled in {n['moving']:,} of those: the masses were still moving "
            "at the last step, so more steps may change it."
        )


def label(row: Row) -> str:
    """A landscape and start, with each parameter that is not at its default."""
    words = [row["file_name"] or row["landscape_type"]]
    if all(row[key] is None for key in SHAPE_COLUMNS if key != "eps"):  # no column tells it apart
        words.append(f"#{row['landscape_id'][:4]}")
    words += [f"sheet={row['sheet']}"] * bool(row["sheet"])
    words += [
        f"{r}={row[f'{r}_column']}" for r in ("r1", "r2") if row[f"{r}_column"] not in (None, r)
    ]
    for key in (*SHAPE, "audit_form"):
        if (value := row[key]) not in (None, _DEFAULTS.get(key)):
            words.append(f"{key}={value:.12g}" if isinstance(value, float) else f"{key}={value}")
    uniform = row["init_type"] == "uniform" and row["landscape_type"] == "plateau"
    return " ".join(words + ["init=uniform"] * uniform)


def _window(row: Row) -> Row:
    return {
        "landscape": label(row),
        "lemma, main": window(row["main_low"], row["main_high"]),
        "lemma, appendix": window(row["appendix_low"], row["appendix_high"]),
        "exact": window(row["exact_low"], row["exact_high"], row["exact_status"]),
        "both kept": f"{row['n_both']}/{row['n_decided']}" if row["n_decided"] else "undefined",
        "disagree": None if row["k"] else row["n_false_promise"] + row["n_too_narrow"],
        "unsettled": row["n_unsettled"] if row["k"] else None,
    }


def _run(row: Row) -> Row:
    shown = {key: row[key] for key in ("run_id", "name", "audit_ok", "outcome", "a_limit")}
    if _is_unsettled(row):
        shown["outcome"] += " (unsettled)"
    calls = {"false_promise": "FALSE PROMISE", "too_narrow": "too narrow"}
    return shown | {"lemma": "no promise" if row["k"] else calls.get(row["disagreement"], "")}
