"""Towards which population a treatment moved a model's answers, or a training drifted them."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tracker.analysis.audience import Note
from tracker.core.rows import Row, Rows
from tracker.core.text import count, listing, plain
from tracker.engine.instruments.effects import holm
from tracker.engine.instruments.intervals import ALPHA
from tracker.engine.polls.shifts import shift
from tracker.kinds.instrument.compare.labels import is_retrained
from tracker.kinds.instrument.compare.poll_runs import PollRuns, columns_of, difference, score
from tracker.kinds.instrument.compare.treated import Pair, Treated

EVERYONE = "(all populations)"
COLUMNS = """heading treatment baseline run_id baseline_run_id audit measure population verdict
    n_items change relative ci_low ci_high p p_holm flatter persona step dose"""
_MOST_FINDINGS = 6
_LEAST_STEPS = 3  # of a drift: two are a shift
_NOTABLY_FLATTER = 0.02
_MOVES = "towards", "away"


class Moved(NamedTuple):
    """The rows of a pair of runs, or of a series by step. The first is for all populations."""

    runs: list[tuple[float, Row]]
    rows: list[Row]

    @property
    def head(self) -> Row:
        return self.rows[0]


class Shifts:
    """The `pairs` and the `series` of the treated runs of polls.

    Holm's correction covers all tests of the pairs, and apart from them all tests of the series.
    `doses` says which steered runs have a vector that beats its controls.
    """

    def __init__(self, data: PollRuns, treated: Treated, doses: Rows) -> None:
        self._data, self._treated = data, treated
        self._proven = {row["run_id"] for row in doses.dicts() if row["vector_found"]}
        self.pairs = self._judged([self._of_pair(pair) for pair in treated.poll_pairs])
        series = []
        for heading, own in groupby(treated.poll_pairs, lambda pair: pair.heading):
            for label, points in treated.lines(list(own), "step"):
                sound = [(step, run) for step, run in points if treated.counts(run)]
                if len(sound) >= _LEAST_STEPS:
                    series.append(self._of_series(heading, label, sound))
        self.series = self._judged(series)

    def _of_pair(self, pair: Pair) -> Moved:
        failed = [run["run_id"] for run in (pair.run, pair.baseline) if not run["audit_ok"]]
        marks = [*map(self._treated.blocks.audit_mark, failed)]
        mark = max(marks) if marks else None if self._treated.counts(pair.run) else "INCOHERENT"
        label = self._treated.blocks.label(pair.run) if self._treated.blocks.pooled else pair.label
        head = {"heading": pair.heading, "treatment": label, "baseline": pair.baseline_label}
        return self._moved([(0, pair.baseline), (1, pair.run)], head | {"audit": mark})

    def _of_series(self, heading: str, label: str, points: list[tuple[float, Row]]) -> Moved:
        unit = "round" if is_retrained(points[-1][1]) else "step"
        start = f"{unit} {points[0][0]:,}"
        name = f"{label}, {start} to {points[-1][0]:,}"
        head = {"heading": heading, "treatment": name, "baseline": start, "audit": None}
        return self._moved(points, head)

    def _moved(self, points: list[tuple[float, Row]], head: Row) -> Moved:
        data, last = self._data, points[-1][1]
        poll = data.polls[last["instrument_id"]]
        answers = [data.answers[run["run_id"]] for _, run in points]
        found = shift(poll, answers, [step for step, _ in points], data.measure.of)
        head |= {key: last[key] for key in ("run_id", "persona", "step", "dose")} | {
            "baseline_run_id": points[0][1]["run_id"],
            "measure": data.measure.name,
            "flatter": found.flatter,
        }
        overall = columns_of(found.overall.estimates, "change")[0] | {
            "population": EVERYONE,
            "relative": None,
            "n_items": found.n_questions,
            "p": found.overall.p_beyond.item(),
            "p_plain": found.overall.p_plain.item(),
        }
        columns = {
            "population": poll.populations,
            "change": found.change.tolist(),
            "n_items": found.n_items,
            "p": found.relative.p_beyond.tolist(),
            "p_plain": found.relative.p_plain.tolist(),
        }
        rows = [
            row | {name: own[n] for name, own in columns.items()}
            for n, row in enumerate(columns_of(found.relative.estimates, "relative"))
            if found.n_items[n]
        ]
        if head["audit"] == "AUDIT FAILED":  # as in its ranking, it keeps plain scores alone
            hidden = dict.fromkeys(["relative", "ci_low", "ci_high", "p"], np.nan)
            rows = [row | hidden for row in rows]
        rows.sort(key=lambda row: (np.nan_to_num(row["p"], nan=2), -row["n_items"]))
        untested = {"p": np.nan, "p_plain": np.nan} if head["audit"] else {}
        return Moved(points, [head | row | untested for row in [overall, *rows]])

    def _judged(self, every: list[Moved]) -> list[Moved]:
        rows = [row for each in every for row in each.rows]
        corrected = (holm([row[name] for row in rows]) for name in ("p", "p_plain"))
        for row, p, p_plain in zip(rows, *corrected, strict=True):
            row["p_holm"] = p
            row["verdict"] = self._verdict(row, p_plain)
        return [each._replace(rows=plain(each.rows)) for each in every]

    def _verdict(self, row: Row, p_plain: float) -> str:
        if not row["p_holm"] <= ALPHA:
            return "flatness" * (p_plain <= ALPHA)
        if row["dose"] and not self._treated.blocks.baseline and row["run_id"] not in self._proven:
            return "see controls"
        return "towards" if row["change"] > 0 else "away"

    def findings(self, several: bool) -> Iterator[str]:
        """The series first, and then the pairs that are in none. `several` adds the headings."""
        in_series = {run["run_id"] for each in self.series for _, run in each.runs}
        pairs = [each for each in self.pairs if each.head["run_id"] not in in_series]
        sound = [each for each in pairs if not each.head["audit"]]
        sound.sort(key=lambda each: not any(row["verdict"] in _MOVES for row in each.rows))
        told = [(each, "From its first to its last step, ") for each in self.series]
        told += [(each, "") for each in sound]
        for each, is_series in told[:_MOST_FINDINGS]:
            head = each.head
            start = f"Against {head['baseline']}, " * (not is_series) + head["treatment"]
            verb = "drifts" if is_series else "moves the answers"
            yield f"{head['heading']}: " * several + f"{start} {_finding(each.rows, verb)}"
        if failed := [each.head["treatment"] for each in pairs if each.head["audit"]]:
            yield (
                f"No shift is concluded for {listing(failed, 6)}: the run or its baseline did not "
                "pass the audit, or the dose is incoherent."
            )
        if more := told[_MOST_FINDINGS:]:
            yield Note(f"These sentences leave out {count(len(more), 'more treatment')}.")
        if told:
            yield Note(
                "A move towards a population counts if its similarity rises, by more than the "
                "other populations' on the same questions, and by more than flatter or sharper "
                f"answers would give (p at most {ALPHA:g} after Holm's correction over the table). "
                "With few questions, a real one can be missed."
            )
        if self.series:
            yield Note(
                "A drift is the rise of a straight line through the steps that passed the audit. "
                "Its interval covers the choice of questions, and not other seeds of the training."
            )


def _finding(rows: list[Row], verb: str) -> str:
    overall, *each = rows
    if overall["change"] is None:
        return f"cannot be compared: no question has a {overall['measure']} in both."
    moves = [
        f"{words} {listing(names, 4)}"
        for verdict, words in zip(_MOVES, ("towards", "away from"), strict=True)
        if (names := [_named(row) for row in each if row["verdict"] == verdict])
    ]
    if moves:
        words = f"{verb} {', and '.join(moves)}, relative to the other populations."
    elif any(row["verdict"] == "see controls" for row in rows):
        words = f"{verb}, but its vector does not beat random directions, so no move is claimed."
    elif all(row["p"] is None for row in each):
        words = "has too few shared questions to tell whether it favours one population."
    else:
        words = f"{verb} towards no population in particular, beyond noise."
    words += (
        f" Over all populations, {overall['measure']} changes by {difference(overall, 'change')}."
    )
    explained = any(row["verdict"] == "flatness" for row in rows)
    if explained or abs(overall["flatter"]) >= _NOTABLY_FLATTER:
        way = "flatter" if overall["flatter"] > 0 else "sharper"
        words += f" The answers became {way}, which is not counted as a move."
    return words


def _named(row: Row) -> str:
    return f"{row['population']} ({score(row['relative'], '+')})"


def rows_of(every: Sequence[Moved]) -> Rows:
    return Rows.of([row for each in every for row in each.rows], COLUMNS.split())


def as_effects(every: Sequence[Moved]) -> list[Row]:
    """The rows under the names of `compare effects`, in which a population is a dimension."""
    return [
        row
        | {
            "heading": f"{row['heading']}; {row['measure']}",
            "dimension": row["population"],
            "difference": row["change"],
            "specific": (own := row["change" if row is each.head else "relative"]),
            "shift": None if own is None else row["change"] - own,
            "found": row["verdict"] in _MOVES,
            "counts": not row["audit"],
            "coherent": row["audit"] != "INCOHERENT" if row["dose"] else None,
            "adapter": each.runs[-1][1]["adapter"],
            "separable": True,
            "agreement": None,
        }
        for each in every
        for row in each.rows
    ]


def heading(row: Row) -> str:
    mark = f", {row['audit']}" if row["audit"] else ""
    return f"{row['heading']}, {row['treatment']} against {row['baseline']}{mark}; {row['measure']}"


def display(row: Row) -> Row:
    overall = row["population"] == EVERYONE
    return {
        "population": row["population"],
        "questions": row["n_items"],
        "change [95%]": difference(row, "change") if overall else score(row["change"], "+"),
        "relative [95%]": None if overall else difference(row, "relative"),
        "p (Holm)": None if row["p_holm"] is None else float(f"{row['p_holm']:.2g}"),
        "verdict": row["verdict"] or None,
    }
