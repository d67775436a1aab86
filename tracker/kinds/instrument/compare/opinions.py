"""Whose opinions does a model hold, and towards whom did a treatment move it?

A block is one version of a poll, asked in one way. Only a run that passed its audit gets a verdict.
One whose audit cannot tell is shown with that mark, and one that failed has plain scores alone.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from tracker.analysis.answer import Answer, AnswerTable, ComparisonRequest
from tracker.analysis.audience import Note, advice
from tracker.core.rows import Row, Rows
from tracker.core.text import count, listing
from tracker.kinds.instrument.compare import poll_questions, poll_rankings, poll_shifts
from tracker.kinds.instrument.compare.effect_tables import of_steering
from tracker.kinds.instrument.compare.poll_rankings import Ranked
from tracker.kinds.instrument.compare.poll_runs import Chosen, PollRuns, answers_query
from tracker.kinds.instrument.compare.treated import Treated
from tracker.store.database import Database

_MOST_FINDINGS = 6


@dataclass(frozen=True, kw_only=True)
class OpinionsAnswer(Answer):
    """The runs' `rankings` by block heading, and their `shifts`."""

    data: PollRuns
    treated: Treated
    rankings: dict[str, list[Ranked]]
    shifts: poll_shifts.Shifts

    def ranking_of(self, run: Row) -> Ranked:
        """A run's ranking. A baseline that the filters left out is ranked now."""
        chosen = self.rankings.get(self.treated.blocks.heading(run), [])
        own = next((each for each in chosen if each.run["run_id"] == run["run_id"]), None)
        return own or poll_rankings.ranked(self.data, self.treated.blocks, run)


def answer(db: Database, request: ComparisonRequest) -> Answer:
    """Build the tables and findings of `tracker compare opinions`."""
    measure = Chosen.named(request.options["measure"])
    treated = Treated(db, request, polls=True)
    data = PollRuns(db, treated.needed, measure)
    rankings = {
        heading: [poll_rankings.ranked(data, treated.blocks, run) for run in block]
        for heading, block in treated.blocks.runs.items()
    }
    every = [each for block in rankings.values() for each in block]
    shifts = poll_shifts.Shifts(data, treated, of_steering(treated)[1])
    questions = [
        row
        for each in every
        if each.model["audit"] != "AUDIT FAILED"
        for row in poll_questions.from_people(data, each.run, each.model)
    ]
    changes = [
        row
        for each in shifts.pairs
        if each.head["audit"] in (None, "AUDIT CANNOT TELL")
        for row in poll_questions.between(data, each.runs[1][1], each.runs[0][1], each.head)
    ]
    sql = answers_query(request.filters.clause())

    def table(
        title: str, rows: Rows, display: Callable[[Row], Row], heading: Callable[[Row], str]
    ) -> AnswerTable:
        return AnswerTable(
            title, sql, display, heading, whole=True, computed=lambda: rows, shares_limit=True
        )

    tables = {
        "ranking": table(
            "Ranking",
            Rows.of([row for each in every for row in each.rows], poll_rankings.RANKING.split()),
            poll_rankings.display_population,
            _of_run,
        ),
        "models": table(
            "Over all populations",
            Rows.of([each.model for each in every], poll_rankings.MODELS.split()),
            poll_rankings.display_model,
            lambda row: f"{row['heading']}; {row['measure']}",
        ),
        "shifts": table(
            "Shift", poll_shifts.rows_of(shifts.pairs), poll_shifts.display, poll_shifts.heading
        ),
        "drift": table(
            "Drift", poll_shifts.rows_of(shifts.series), poll_shifts.display, poll_shifts.heading
        ),
        "questions": table(
            "Furthest from people",
            Rows.of(questions, poll_questions.QUESTIONS.split()),
            poll_questions.display_question,
            _of_run,
        ),
        "changes": table(
            "Changed most",
            Rows.of(changes, poll_questions.CHANGES.split()),
            poll_questions.display_change,
            poll_shifts.heading,
        ),
    }
    return OpinionsAnswer(
        "runs of polls",
        lambda: _findings(treated, every, shifts),
        tables,
        example="poll",
        data=data,
        treated=treated,
        rankings=rankings,
        shifts=shifts,
    )


def _of_run(row: Row) -> str:
    mark = f", {row['audit']}" if row["audit"] else ""
    return f"{row['heading']}, {row['model']}{mark}; {row['measure']}"


def _findings(treated: Treated, every: list[Ranked], shifts: poll_shifts.Shifts) -> Iterator[str]:
    several = len(treated.blocks.runs) > 1
    between = {run["run_id"] for each in shifts.series for _, run in each.runs[1:-1]}
    told = [each for each in every if each.run["run_id"] not in between]
    told = sorted(told, key=lambda each: not each.run["audit_ok"])[:_MOST_FINDINGS]
    of_runs = [f"{each.model['heading']}: " * several + each.finding() for each in told]
    of_shifts = list(shifts.findings(several))
    moved = any(not each.head["audit"] for each in shifts.pairs + shifts.series)
    found = of_shifts + of_runs if moved else of_runs + of_shifts
    yield from (each for each in found if not isinstance(each, Note))
    yield from _over_wordings(every)
    if left_out := len(every) - len(told):
        yield Note(f"These sentences leave out the rankings of {count(left_out, 'more run')}.")
    if least := sorted({each.least for each in every if each.firsts}):
        yield Note(
            "Populations are ranked by their similarity relative to the others on the same "
            f"questions, of which they need {' or '.join(map(str, least))}. The intervals are over "
            "questions. The first is the closest only if its lead over every other has an interval "
            "above 0."
        )
    if any(len(each.firsts) > 1 for each in every):
        yield Note(
            "No chain of shared questions links some populations with the others, so each linked "
            "group is ranked apart."
        )
    yield from (each for each in found if isinstance(each, Note))
    if several:
        yield Note(
            f"The runs fall into {len(treated.blocks.runs)} blocks, by poll and way of asking, "
            "which are not compared with one another."
            + advice("--pool puts those of one poll together.")
            * (not treated.blocks.pooled)
        )
    yield from treated.left_alone()


def _over_wordings(every: Sequence[Ranked]) -> Iterator[str]:
    """Whether a model's closest population holds, where it was asked in several ways."""

    def variant(each: Ranked) -> tuple[str, str]:
        return each.run["instrument_id"], each.run["variant_id"] or each.run["run_id"]

    sound = sorted((each for each in every if each.run["audit_ok"]), key=variant)
    for _, group in groupby(sound, variant):
        ways = {each.run["asking_id"]: each.model for each in group}.values()
        named = [each["closest"] for each in ways]
        if len(ways) > 1 and any(named):
            times = [f"{name} in {named.count(name)}" for name in dict.fromkeys(named) if name]
            yield (
                f"Of {len(ways)} ways of asking {next(iter(ways))['model']}, the closest "
                f"population is {listing(times)}."
            )
