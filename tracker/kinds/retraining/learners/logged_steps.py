"""The scored replies that a training by any method logged at some of its steps."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from tracker.core.rows import Row
from tracker.core.text import count, listing
from tracker.engine.groups.params import ScoredTable
from tracker.engine.numerics import Floats, Ints
from tracker.engine.retraining.learner import Batch
from tracker.errors import InputError
from tracker.models.conversations import as_stored, messages_of

LIKELIHOODS = ("log_p", "log_p0", "log_perplexity")
SAMPLE_COLUMNS = ("cut_off", *LIKELIHOODS)  # used if a table has them


def rounds_of(table: ScoredTable, pool: int) -> dict[int, Batch]:
    """The replies of every `pool` logged steps, under the last of those steps."""
    rows = list(_distinct_steps(table).items())
    starts = range(0, max(len(rows) - pool, 0) + 1, pool)  # a remainder joins the last round
    parts = [rows[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)]
    return {p[-1][0]: _batch(table, np.concatenate([own for _, own in p])) for p in parts}


def rows_by_round(rounds: Floats) -> list[Ints]:
    """The places of each round's rows, in the order of the rounds."""
    order = np.argsort(rounds, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(rounds[order])) + 1)


def _distinct_steps(table: ScoredTable) -> dict[int, Ints]:
    """Each step's rows. TRL logs its last replies again if it has not sampled since."""
    found, steps, before = {}, table.numbers["round"], None
    texts = table.texts.get("text") or [""] * steps.size
    prompts = table.numbers.get("prompt", np.zeros(steps.size))
    for rows in rows_by_round(steps):
        replies = [(texts[n], prompts[n]) for n in rows]
        # A model that has one reply to each prompt gives the same replies of its own accord.
        if replies != before or len(set(replies)) == len({prompt for _, prompt in replies}):
            found[int(steps[rows[0]])] = rows
        before = replies
    return found


def _batch(table: ScoredTable, rows: Ints) -> Batch:
    numbers = {own: values[rows] for own, values in table.numbers.items()}
    known: Row = {own: x for own, x in numbers.items() if not np.isnan(x).any()}
    texts = table.texts.get("text")
    return Batch(
        rows,
        prompt=numbers["prompt"].astype(int) if "prompt" in numbers else None,
        texts=texts and [_answer(texts[n]) for n in rows],
        cut_off=known["cut_off"] > 0 if "cut_off" in known else None,
        rewards=np.stack([column[rows] for column in table.rewards], axis=1),
        **{own: known[own] for own in LIKELIHOODS if known.keys() >= {*LIKELIHOODS}},
    )


def _answer(cell: str) -> str:
    """A reply's text. For a chat model, TRL logs it as a list of messages."""
    with suppress(InputError):
        if messages := messages_of(as_stored(cell, "")):
            return "\n".join(m["content"] for m in messages if m["role"] == "assistant").strip()
    return cell


def remarks(table: ScoredTable, pool: int, groups: Sequence[str]) -> Iterator[str]:
    """What a user must know to read the gains of this table."""
    name, rounds = table.origin["file_name"], rounds_of(table, pool)
    steps = np.unique(table.numbers["round"]).astype(int).tolist()
    if repeats := sorted({*steps} - {*_distinct_steps(table)}):
        yield (
            f"{name}: left out, for repeating the replies of the step before: "
            f"{listing([f'step {step:,}' for step in repeats], 5)}."
        )
    if pool > 1 and len(rounds) < 2:
        raise InputError(
            f"{name} has {count(len(steps) - len(repeats), 'logged step')}, so "
            f"model.pool_steps = {pool} leaves no second round to compare with the first"
        )
    for group, rewards in zip(groups, table.rewards, strict=True):
        if np.isinf(rewards).any():
            step = table.numbers["round"][np.isinf(rewards)][0]
            raise InputError(
                f"{name}: a reward of the group {group!r} is infinite at step {step:g}"
            )
        if missing := int(np.isnan(rewards).sum()):
            yield (
                f"{name}: {missing:,} of {rewards.size:,} replies have no reward from the group "
                f"{group!r}, so its gain is among the others."
            )
    if first := next(iter(rounds)):
        which = f"step {first:,}" if pool == 1 else f"steps {steps[0]:,} to {first:,}"
        yield f"{name}: gains are measured from {which}, and leave out what was learned before."
    yield from _on_prompts(name, rounds)


def _on_prompts(name: str, rounds: Mapping[int, Batch]) -> Iterator[str]:
    from tracker.engine.retraining.gains import FEWEST_PROMPTS  # imports SciPy

    prompts = [np.unique(each.prompt) for each in rounds.values() if each.prompt is not None]
    if not prompts:
        yield (
            f"{name} has no column of prompts, so the intervals take its replies as independent. "
            "If several reply to one prompt, the intervals are too narrow: set model.prompt_column."
        )
    elif np.ptp(np.concatenate(prompts)) and (n := min(map(len, prompts))) < FEWEST_PROMPTS:
        yield (
            f"{name} has a round with only {count(n, 'prompt')}, and an interval needs "
            f"{FEWEST_PROMPTS}. To make one round of several logged steps, set model.pool_steps."
        )
