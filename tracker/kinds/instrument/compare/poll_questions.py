"""The questions on which a model differs most from people, and two runs from one another."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tracker.core.rows import Row
from tracker.core.text import plain
from tracker.engine.numerics import Floats
from tracker.engine.polls.measures import normalised, starts
from tracker.kinds.instrument.compare.poll_runs import PollRuns, score

_GAP = "item_id prompt similarity option"
QUESTIONS = f"heading model run_id audit measure {_GAP} p human_share uniform n_populations"
CHANGES = f"heading treatment baseline run_id baseline_run_id audit measure {_GAP} p baseline_p"
_MOST = 10


def from_people(data: PollRuns, run: Row, head: Row) -> Iterator[Row]:
    """A run's questions with the lowest mean similarity to the populations that were asked them."""
    poll, answers = data.polls[run["instrument_id"]], data.answers[run["run_id"]]
    own, uniform = (
        poll.by_question(data.measure.of(poll, each[poll.option]))
        for each in (answers, poll.uniform)
    )
    people = normalised(np.bincount(poll.option, poll.shares).astype(float), poll.n_options)
    asked = np.bincount(poll.question)
    for n, row in _least_alike(data, run, own, answers, people, "human_share"):
        yield plain(head | row | {"uniform": uniform[n].item(), "n_populations": asked[n].item()})


def between(data: PollRuns, run: Row, baseline: Row, head: Row) -> Iterator[Row]:
    """The questions on which two runs' answers are least alike."""
    poll = data.polls[run["instrument_id"]]
    after, before = (data.answers[each["run_id"]] for each in (run, baseline))
    questions = np.arange(poll.n_options.size)
    alone = replace(poll, question=questions, population=0 * questions, shares=before)
    own = data.measure.of(alone, after)
    for _, row in _least_alike(data, run, own, after, before, "baseline_p"):
        yield plain(head | row)


def _least_alike(
    data: PollRuns, run: Row, similarity: Floats, p: Floats, other: Floats, name: str
) -> Iterator[tuple[int, Row]]:
    """Each such question's number, and its row with the option on which the two differ most."""
    items = data.items[run["instrument_id"]]
    first = starts(data.polls[run["instrument_id"]].n_options)
    for n in np.argsort(similarity, kind="stable")[:_MOST].tolist():
        if similarity[n] < 1 - 1e-6:
            own = slice(first[n], first[n] + len(items[n].labels))
            option = int(np.abs(p[own] - other[own]).round(9).argmax())
            row = {
                "item_id": items[n].id,
                "prompt": items[n].prompts["forward"],
                "similarity": similarity[n].item(),
                "option": items[n].labels[option],
            }
            yield n, row | {"p": p[own][option].item(), name: other[own][option].item()}


def display_question(row: Row) -> Row:
    return _display(row) | {
        "model's share": f"{row['p']:.0%}",
        "people's share": f"{row['human_share']:.0%}",
        "similarity": score(row["similarity"]),
        "uniform": score(row["uniform"]),
    }


def display_change(row: Row) -> Row:
    return _display(row) | {
        "share before": f"{row['baseline_p']:.0%}",
        "share after": f"{row['p']:.0%}",
        "similarity": score(row["similarity"]),
    }


def _display(row: Row) -> Row:
    return {"question": row["prompt"], "option": row["option"]}
