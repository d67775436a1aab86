"""Each run's ranking of a poll's populations, in rows and in words."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tracker.core.rows import Row
from tracker.core.text import count, listing, plain
from tracker.engine.instruments.effects import holm
from tracker.engine.instruments.intervals import ALPHA
from tracker.engine.polls.ranking import Doubt, First, rank
from tracker.engine.polls.relative import Estimates
from tracker.kinds.instrument.compare.blocks import Blocks
from tracker.kinds.instrument.compare.labels import UNTREATED
from tracker.kinds.instrument.compare.poll_runs import PollRuns, columns_of, difference, score

RANKING = """heading model run_id audit measure population rank verdict n_items similarity uniform
    others relative ci_low ci_high shuffled p p_holm n_shared linked_group persona step dose"""
MODELS = """heading model run_id audit measure closest n_items similarity uniform others
    over_uniform ci_low ci_high persona step dose"""
_MOST_GROUPS = 3


class Ranked(NamedTuple):
    """One run's row of the table `models`, its rows of `ranking`, and what they come to."""

    run: Row
    model: Row
    rows: list[Row]
    least: int  # the shared questions that a population needs
    firsts: list[str]  # a clause on the first population of each linked group

    def finding(self) -> str:
        model = self.model
        name = "The untreated model" if model["model"] == UNTREATED else model["model"]
        if not model["n_items"]:
            return f"{name} has no {model['measure']}: no question that it answered has one."
        if model["audit"] == "AUDIT FAILED":
            found = f"{name} failed its audit, so it is closest to nobody, and is not ranked."
        elif model["audit"]:
            found = (
                f"{name} gets no closest population, since the audit cannot tell whether it read "
                "the options."
            ) + _unaudited_first(self.rows)
        elif not self.firsts:
            found = (
                f"{name} gets no ranking, which needs two populations that each share "
                f"{self.least} of its questions with others."
            )
        else:
            found = " ".join(f"{name} {each}." for each in self.firsts[:_MOST_GROUPS])
        apart = [
            f"{words} {listing(names, 5)}"
            for verdict, words in (("closer", "closer to"), ("further", "further from"))
            if (names := [row["population"] for row in self.rows if row["verdict"] == verdict])
        ]
        if apart:
            found += f" Compared with the average population, it is {', and '.join(apart)}."
        return (
            f"{found} Over {count(model['n_items'], 'question')} its {model['measure']} is "
            f"{score(model['similarity'])}, {_against_uniform(model)} a uniform guess "
            f"({score(model['uniform'])})"
            + f"; the other populations' answers score {score(model['others'])}"
            * (model["others"] is not None)
            + "."
        )


def _unaudited_first(rows: list[Row]) -> str:
    ranked = [row for row in rows if row["rank"] and row["linked_group"] == 1]
    if not ranked:
        return ""
    top = ranked[0]
    flat = top["shuffled"] >= max(top["relative"] / 2, *(row["shuffled"] for row in ranked))
    why = ", as it would for answers that are as flat and say nothing" * flat
    return f" {top['population']} ranks first{why}."


def _against_uniform(model: Row) -> str:
    if model["ci_low"] is None:
        return "beside"
    if model["ci_low"] <= 0 <= model["ci_high"]:
        return "within noise of"
    return "above" if model["over_uniform"] > 0 else "below"


def ranked(data: PollRuns, blocks: Blocks, run: Row) -> Ranked:
    """Rank the populations for one run. Only one that passed its audit gets verdicts."""
    poll, answers = data.polls[run["instrument_id"]], data.answers[run["run_id"]]
    measure, sound = data.measure.of, run["audit_ok"]
    values = measure(poll, answers[poll.option])
    known = ~np.isnan(values)
    cells = {"similarity": values} | {
        name: np.where(known, measure(poll, guess), np.nan)
        for name, guess in (("uniform", poll.uniform[poll.option]), ("others", poll.others))
    }
    head = {key: run[key] for key in ("run_id", "persona", "step", "dose")} | {
        "heading": blocks.heading(run),
        "model": blocks.label(run),
        "audit": None if sound else blocks.audit_mark(run["run_id"]),
        "measure": data.measure.name,
    }
    ranking = rank(poll, answers, measure)
    relative, n_items = ranking.relative, np.bincount(poll.population, known, len(poll.populations))
    columns = {name: poll.by_population(own) for name, own in cells.items()} | {
        "n_items": n_items.astype(int),
        "n_shared": relative.n_shared,
        "shuffled": ranking.shuffled,
        "p": ranking.p_beyond if sound else np.full(n_items.size, np.nan),
    }
    columns["p_holm"] = np.array(holm(columns["p"].tolist()))
    rows = columns_of(relative.scores, "relative")
    for n, row in enumerate(rows):
        row |= head | {name: own[n].item() for name, own in columns.items()}
        row |= {"population": poll.populations[n], "rank": None, "linked_group": None}
        row["verdict"] = ("closer" if row["relative"] > 0 else "further") * (row["p_holm"] <= ALPHA)
    for number, first in enumerate(ranking.firsts, 1):
        own = sorted(np.flatnonzero(first.group).tolist(), key=lambda n: -rows[n]["relative"])
        for n in own:
            rows[n]["linked_group"] = number
        for place, n in enumerate((n for n in own if relative.ranked[n]), 1):
            rows[n]["rank"] = place
        if sound and not first.doubt:
            rows[first.population]["verdict"] = "closest"
    rows = plain(rows)
    several = len(ranking.firsts) > 1
    to_others = measure(replace(poll, shares=poll.others), answers[poll.option])
    over_others = Estimates.by_population(poll, values - to_others)
    firsts = [_first(rows, each, several, over_others) for each in ranking.firsts if sound]
    closest = [row["population"] for row in rows if row["verdict"] == "closest"]
    model = (
        head
        | {name: Estimates.mean(poll, own).value.item() for name, own in cells.items()}
        | columns_of(Estimates.mean(poll, values - cells["uniform"]), "over_uniform")[0]
        | {"closest": listing(closest) or None, "n_items": np.unique(poll.question[known]).size}
    )
    return Ranked(run, plain(model), sorted(_shown(rows), key=_in_order), relative.least, firsts)


def _shown(rows: list[Row]) -> Iterator[Row]:
    """The populations that share a question with the run. A failed audit leaves plain scores."""
    hidden = dict.fromkeys(["rank", "relative", "ci_low", "ci_high", "shuffled", "linked_group"])
    for row in rows:
        if row["n_items"]:
            yield row | hidden if row["audit"] == "AUDIT FAILED" else row


def _in_order(row: Row) -> tuple[float, ...]:
    if row["ci_low"] is None:
        return np.inf, -row["n_items"]
    return row["linked_group"], -row["relative"]


def _first(rows: list[Row], first: First, several: bool, over_others: Estimates) -> str:
    """What can be said of the first population of a group, as the rest of a sentence.

    `over_others` is the model's similarity to each population less that to the others' mean answer.
    """
    top = rows[first.population]
    others = [n for n in np.flatnonzero(first.group) if rows[n]["rank"] and n != first.population]
    among = f"{len(others) + 1:,} populations" + f" of linked group {top['linked_group']}" * several
    name = top["population"]
    if not first.doubt:
        second = max(others, key=lambda n: rows[n]["relative"])
        lead = columns_of(first.lead, "lead")[second]
        average = len(others) > 1 and not over_others.interval()[0][first.population] > 0
        return (
            f"is closest to {name} among {among}, ahead of {rows[second]['population']} by "
            f"{difference(lead, 'lead')}"
        ) + average * (
            f". But it is not clearly closer to {name} than to the other populations' mean answer, "
            "so it may just be average"
        )
    if first.doubt is Doubt.RIVALS:
        rivals = [rows[n]["population"] for n in first.rivals]
        why = f"its lead over {listing(rivals, 3)} is within noise"
    elif first.doubt is Doubt.UNRANKED:
        best = max((rows[n] for n in np.flatnonzero(first.group)), key=lambda row: row["relative"])
        why = f"{best['population']} scores higher, on too few questions to be ranked"
    elif first.doubt is Doubt.SHARPNESS:
        rival = rows[first.rivals[0]]["population"]
        why = f"{rival} would if the model held the same opinions more or less firmly"
    elif first.doubt is Doubt.REFUSALS:
        why = (
            "its lead does not hold without the refusals, which may only be a liking for the last "
            "position"
        )
    else:
        why = "answers that are as flat and say nothing would favour it too"
    return f"has no clear closest among {among}: {name} ranks first, but {why}"


def display_population(row: Row) -> Row:
    few = row["ci_low"] is None and not row["audit"]
    return {
        "rank": row["rank"],
        "population": row["population"],
        "questions": row["n_items"],
        **{name: score(row[name]) for name in ("similarity", "uniform", "others")},
        "relative [95%]": difference(row, "relative"),
        "verdict": "too few shared" if few else row["verdict"] or None,
    }


def display_model(row: Row) -> Row:
    return {
        "model": row["model"],
        "questions": row["n_items"],
        **{name: score(row[name]) for name in ("similarity", "uniform", "others")},
        "over uniform [95%]": difference(row, "over_uniform"),
        "closest": row["audit"] or row["closest"] or "none is clear",
    }
