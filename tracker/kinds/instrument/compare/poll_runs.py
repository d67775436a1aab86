"""The polls and the answers of some stored runs, as the engine takes them."""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from tracker.analysis.answer import query_rows
from tracker.core.rows import Row
from tracker.core.text import interval_cell, suggest
from tracker.engine.numerics import Floats
from tracker.engine.polls.answers import poll_of
from tracker.engine.polls.measures import MEASURES, Measure
from tracker.engine.polls.relative import Estimates
from tracker.errors import InputError
from tracker.kinds.instrument.compare.blocks import among
from tracker.kinds.instrument.store import instruments
from tracker.store.database import Database


class Chosen(NamedTuple):
    """A measure of similarity, with the name by which people see it."""

    name: str
    of: Measure

    @classmethod
    def named(cls, given: object = None) -> "Chosen":
        """The measure with this name or first word. The default is js_similarity."""
        wanted = str(given or "js").casefold()
        name = next((x for x in MEASURES if wanted in (x, x.partition("_")[0])), None)
        if name is None:
            raise InputError(f"--measure: there is no {given!r}. {suggest(wanted, MEASURES)}")
        return cls(name + " (natural log)" * (name == "js_similarity"), MEASURES[name])


class PollRuns:
    """`polls` and `items` are by instrument, and `answers` by run.

    A poll is always whole, and a run's answers are NaN where it has none, so runs on different
    samples of the questions line up.
    """

    def __init__(self, db: Database, runs: Iterable[Row], measure: Chosen) -> None:
        self.measure = measure
        by_id = {run["run_id"]: run for run in runs}
        with db.reading() as connection:
            ids = {run["instrument_id"] for run in by_id.values()}
            loaded = {own: instruments.load(connection, own) for own in ids}
        self.items = {own: each.items for own, each in loaded.items()}
        self.polls = {own: poll_of(each) for own, each in loaded.items()}
        query = f"""SELECT run_id, item_id, p FROM all_poll_answers
            WHERE {among(by_id.values())} AND p IS NOT NULL ORDER BY run_id, item_id, position"""
        given = {
            key: [row["p"] for row in own]
            for key, own in groupby(query_rows(db, query), itemgetter("run_id", "item_id"))
        }
        self.answers: dict[str, Floats] = {
            run_id: self.polls[run["instrument_id"]].answers(
                [given.get((run_id, item.id)) for item in self.items[run["instrument_id"]]]
            )
            for run_id, run in by_id.items()
        }


def answers_query(where: str) -> str:
    """What the comparisons of polls are computed from: a row for each run, question and option."""
    return f"SELECT * FROM poll_answers {where} ORDER BY run_id, item_id, position"


def columns_of(estimates: Estimates, name: str) -> list[Row]:
    """A row for each estimate, with its value under this name, and its interval."""
    columns = (each.tolist() for each in (estimates.value, *estimates.interval()))
    return [
        {name: value, "ci_low": low, "ci_high": high}
        for value, low, high in zip(*columns, strict=True)
    ]


def score(value: float | None, sign: str = "") -> str | None:
    """A similarity or a difference of two, for people."""
    return None if value is None else f"{value:{sign}z.3f}"


def difference(row: Row, name: str) -> str | None:
    """A row's value of this name with its 95% interval, if it has one, for people."""
    return interval_cell(row[name], row["ci_low"], row["ci_high"], "+z.3f")
