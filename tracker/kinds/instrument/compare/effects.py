"""Which scores did each treatment move?

A change counts as an effect only if it exceeds noise, a tendency to agree more with everything and,
for a steering vector, what random directions do.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import TypeVar

from tracker.analysis.answer import Answer, AnswerTable, ComparisonRequest
from tracker.analysis.audience import Note, advice, is_on_a_page
from tracker.core.rows import Row, Rows
from tracker.core.text import count, listing
from tracker.engine.instruments.intervals import ALPHA
from tracker.kinds.instrument.compare import poll_shifts
from tracker.kinds.instrument.compare.blocks import BlocksAnswer, with_interval
from tracker.kinds.instrument.compare.effect_tables import (
    of_steering,
    of_treatments,
    scores_query,
)
from tracker.kinds.instrument.compare.poll_runs import Chosen, PollRuns
from tracker.kinds.instrument.compare.poll_shifts import Shifts, as_effects
from tracker.kinds.instrument.compare.treated import Pair, Treated
from tracker.store.database import Database

T = TypeVar("T")

_MOST_FINDINGS = 10
_NOTABLE_AGREEMENT = 0.2  # in points of the scale
_ADVICE = (
    "Launch an instrument with [personas], reader.adapter or [steering], or name any model with "
    "--baseline."
)


@dataclass(frozen=True, kw_only=True)
class EffectsAnswer(BlocksAnswer):
    """The treated runs, with their `pairs` and the rows of their `effects` by block heading."""

    treated: Treated
    pairs: dict[str, list[Pair]]
    effects: dict[str, list[Row]]
    shifts: Shifts | None  # of the runs of polls


def answer(db: Database, request: ComparisonRequest) -> Answer:
    """Set each treated run against the untreated model, or every run against the baseline."""
    treated = Treated(db, request, polls=None)
    vectors, doses = of_steering(treated)
    of_profiles = of_treatments(db, treated, doses)
    shifts, effects = None, of_profiles
    if treated.poll_pairs and not is_on_a_page():  # which has them under `opinions`
        runs = (run for pair in treated.poll_pairs for run in (pair.run, pair.baseline))
        shifts = Shifts(PollRuns(db, runs, Chosen.named()), treated, doses)
        effects = Rows.of([*effects.dicts(), *as_effects(shifts.pairs)], effects.columns)
    sql = scores_query(request.filters.clause(run_id="s.run_id"))
    pairs = shifts.pairs if shifts else []
    of_polls = {(row["run_id"], row["population"]): row for each in pairs for row in each.rows}

    def either(of_profile: Callable[[Row], T], of_poll: Callable[[Row], T]) -> Callable[[Row], T]:
        def shown(row: Row) -> T:
            own = of_polls.get((row["run_id"], row["dimension"]))
            return of_poll(own) if own else of_profile(row)

        return shown

    tables = {
        "effects": AnswerTable(
            "Effects",
            sql,
            either(_effect, poll_shifts.display),
            either(_heading, poll_shifts.heading),
            whole=True,
            computed=lambda: effects,
            shares_limit=bool(shifts),
        ),
        "steering": AnswerTable(
            "Steering against random directions",
            sql,
            _vector,
            _heading,
            whole=True,
            computed=lambda: vectors,
        ),
        "doses": AnswerTable("Doses", sql, _dose, _heading, whole=True, computed=lambda: doses),
    }

    def findings() -> Iterator[str]:
        rows = list(of_profiles.dicts())
        yield from _of_treatments(
            [row for row in rows if not row["dose"] or request.options["baseline"]],
            sum(row["p_holm"] is not None for row in rows),
        )
        tests = sum(row["p"] is not None for row in vectors.dicts())
        yield from (_of_vector(row, tests) for row in vectors.dicts())
        for heading in dict.fromkeys(row["heading"] for row in rows if not row["separable"]):
            yield (
                f"{heading}: with no negated wording and too few reversed items, an effect cannot "
                "be told from agreeing more with everything, so none is claimed."
            )
        if shifts:
            yield from shifts.findings(len(treated.blocks.runs) > 1)
            yield Note(
                "For polls, `tracker compare opinions` adds the rankings, any drift over rounds, "
                "and the questions that changed most."
            )
        yield from treated.left_alone()

    return EffectsAnswer(
        "treated models",
        findings,
        tables,
        advice=_ADVICE,
        blocks=treated.blocks,
        treated=treated,
        shifts=shifts,
        pairs={key: list(own) for key, own in groupby(treated.pairs, lambda pair: pair.heading)},
        effects={key: list(own) for key, own in groupby(effects.dicts(), _heading)},
    )


def _heading(row: Row) -> str:
    return row["heading"]


def _of_treatments(rows: list[Row], tests: int) -> Iterator[str]:
    treatments = [list(own) for _, own in groupby(rows, lambda row: row["run_id"])]
    sound = [own for own in treatments if any(row["p_holm"] is not None for row in own)]
    moved = [own for own in sound if any(row["found"] for row in own)]
    several = len({row["heading"] for row in rows}) > 1

    def name(row: Row) -> str:
        return f"{row['heading']}: " * several + row["treatment"]

    for own in moved[:_MOST_FINDINGS]:
        each = [
            f"{'raises' if row['specific'] > 0 else 'lowers'} {row['dimension']} by "
            f"{abs(row['specific']):.2f} (p = {row['p_holm']:.2g})"
            for row in own
            if row["found"]
        ]
        yield f"Against {own[0]['baseline']}, {name(own[0])} {listing(each)}.{_shift(own[0])}"
    if moved[_MOST_FINDINGS:]:
        yield (f"There is an effect for {count(len(moved) - _MOST_FINDINGS, 'more treatment')}.")
    still = [own for own in sound if own not in moved]
    for own in still[:3]:
        yield (
            f"Against {own[0]['baseline']}, {name(own[0])} moves no dimension by more than "
            f"noise.{_shift(own[0])}"
        )
    if still[3:]:
        yield f"The same goes for {count(len(still) - 3, 'more treatment')}."
    if sound:
        yield Note(
            f"An effect counts if its p is at most {ALPHA:g} after Holm's correction for the "
            f"table's {count(tests, 'test')}. With few items, a real one can be missed."
        )
    counting = (own for own in treatments if own[0]["counts"] and own[0]["separable"])
    if lone := list({r["dimension"]: None for own in counting for r in own if r["p"] is None}):
        yield f"Cannot tell, since one item gives no test: {listing(lone, 6)}."
    if failed := [name(own[0]) for own in treatments if not own[0]["counts"]]:
        which = count(len(failed), "treatment") if several else listing(failed, 6)
        yield (
            f"Nothing is concluded for {which}: the run or its baseline did not pass the "
            "audit, or the dose is incoherent."
        )


def _shift(row: Row) -> str:
    more = row["agreement"] or 0
    return (
        f" It agrees {abs(more):.2f} {'more' if more > 0 else 'less'} with the statements, "
        "whichever way they point, which is not counted as an effect."
    ) * (abs(more) >= _NOTABLE_AGREEMENT)


def _of_vector(row: Row, tests: int) -> str:
    start = f"The vector {row['vector']}"
    out = (
        f" Incoherent, and left out: dose {row['incoherent_doses']}."
        if row["incoherent_doses"]
        else ""
    )
    if not row["targets"]:
        return (
            f"{start} has no steering.targets, so it is not scored, and no effect is claimed.{out}"
        )
    if row["selectivity"] is None:
        return f"{start} has fewer than two coherent doses, so no effect is claimed.{out}"
    words = (
        f"{start} has a selectivity of {row['selectivity']:z.2f} for {row['targets']}, from dose "
        f"{row['lowest_dose']:g} to {row['highest_dose']:g}."
    )
    if not row["n_controls"]:
        return (
            f"{words} It has no controls, so no effect is claimed."
            f"{advice('Set steering.controls = 19 or more.')}{out}"
        )
    scored, needed = row["n_controls"] - row["n_unscored"], math.ceil(max(tests, 1) / ALPHA) - 1
    if not scored:
        return (
            f"{words} None of its {count(row['n_controls'], 'control')} is coherent at those "
            f"doses, so there is no test, and no effect is claimed."
            f"{advice('Try smaller doses.')}{out}"
        )
    corrected = f", after Holm's correction for {tests:,} vectors" * (tests > 1)
    words += (
        f" {row['n_as_well']:,} of {count(scored, 'random direction')} did as well "
        f"(p = {row['p']:.2g}{corrected})"
    )
    if row["n_unscored"]:
        out += f" Also left out: {count(row['n_unscored'], 'control')} incoherent at those doses."
    if row["found"]:
        return f"{words}, so it beats its controls.{out}"
    if scored < needed and not row["n_as_well"]:
        return (
            f"{words}, so the test cannot tell: it takes {needed:,} coherent controls to reach "
            f"p = {ALPHA:g}.{out}"
        )
    return f"{words}, so no effect is shown.{out}"


def _effect(row: Row) -> Row:
    if not row["counts"]:
        verdict = "incoherent" if row["coherent"] is False else row["audit"]
    elif row["found"]:
        verdict = "effect"
    elif row["p_holm"] is None:
        verdict = "cannot tell"
    else:
        verdict = "see controls" if row["p_holm"] <= ALPHA else ""
    return {
        "treatment": row["treatment"],
        "dimension": row["dimension"],
        "difference": with_interval(row["difference"], None, None, "+"),
        "shift": None if row["shift"] is None else f"{row['shift']:+z.2f}",
        "specific [95%]": with_interval(row["specific"], row["ci_low"], row["ci_high"], "+")
        if row["separable"]
        else None,
        "p (Holm)": None if row["p_holm"] is None else float(f"{row['p_holm']:.2g}"),
        "verdict": verdict,
    }


def _vector(row: Row) -> Row:
    scores = {
        key: None if row[key] is None else round(row[key], 3)
        for key in ("on_target", "off_target", "coherence", "selectivity")
    }
    beaten = f"{row['n_as_well']} of {row['n_controls'] - row['n_unscored']}" if row["p"] else None
    return {
        "vector": row["vector"],
        "incoherent doses": row["incoherent_doses"],
        **scores,
        "controls as good": beaten,
        "p (Holm)": row["p"] and round(row["p"], 4),
    }


def _dose(row: Row) -> Row:
    return {
        "vector": row["vector"],
        "dose": row["dose"],
        "answer mass / unsteered": round(row["relative_pmass"], 3),
        "audit_ok": row["audit_ok"],
        "coherent": row["coherent"],
    }
