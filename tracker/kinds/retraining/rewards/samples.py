"""A round's texts as a reward sees them, whether they were just drawn or are read from a run."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from tracker.core.jobs import Record
from tracker.core.rows import Row
from tracker.engine.retraining.learner import Batch


class Tokens(NamedTuple):
    """What a language model wrote that its trimmed text does not show."""

    spacing: str  # the white space between the prompt and the text
    ids: list[int]


@dataclass(frozen=True)
class Samples:
    """Texts of round `t` of `rounds`, each with its prompt and that prompt's other `columns`."""

    t: int
    rounds: int
    texts: Sequence[str]
    prompts: Sequence[str]
    columns: Mapping[str, Sequence[Any]]
    tokens: Sequence[Tokens] | None
    trainer_state: Any = None  # that of the user's own Trainer, if it drew them

    def taken(self, rows: Sequence[int]) -> "Samples":
        def part(values: Sequence[Any]) -> list[Any]:
            return [values[n] for n in rows]

        return replace(
            self,
            texts=part(self.texts),
            prompts=part(self.prompts),
            columns={name: part(values) for name, values in self.columns.items()},
            tokens=self.tokens and part(self.tokens),
        )


def spacing_of(batch: Batch, tokenizer: Any) -> list[str]:
    """The white space with which each reply begins.

    A reply is decoded after a letter, since some tokenizers drop the space that begins a text.
    """
    how = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
    letter = tokenizer("a", add_special_tokens=False).input_ids
    skipped = len(tokenizer.decode(letter, **how))
    replies = (tokenizer.decode([*letter, *ids], **how)[skipped:] for ids in batch.items)
    return [reply.removesuffix(reply.lstrip()) for reply in replies]


def tokens_of(batch: Batch, spacing: Sequence[str] | None) -> list[Tokens] | None:
    """Pair each sample's token ids with its spacing. Only a language model's samples have them."""
    if spacing is None:
        return None
    return [Tokens(own, list(map(int, ids))) for own, ids in zip(spacing, batch.items, strict=True)]


def token_rows(rounds: Iterable[tuple[int, Sequence[Tokens] | None]]) -> list[Row]:
    """The rows of `sample_tokens`."""
    return [
        {
            "t": t,
            "sample": n,
            "spacing": own.spacing,
            "ids": json.dumps(own.ids, separators=(",", ":")),
        }
        for t, tokens in rounds
        for n, own in enumerate(tokens or ())
    ]


def stored_rounds(
    record: Record, prompts: Sequence[str]
) -> Iterator[tuple[int, Batch, list[Tokens] | None]]:
    """Each round of a stored run, with its rewards, and its tokens if they were stored."""
    places = {prompt: n for n, prompt in enumerate(prompts)}
    rewards = record.arrays["sample_reward"]
    likelihoods = record.arrays.get("sample_likelihood", np.zeros((0, 5)))
    tokens = {
        t: [Tokens(row["spacing"], json.loads(row["ids"])) for row in rows]
        for t, rows in groupby(record.rows.get("sample_tokens", ()), itemgetter("t"))
    }
    for t, group in groupby(record.rows["retraining_sample"], itemgetter("t")):
        rows = list(group)
        cut_off = [row["cut_off"] for row in rows]
        batch = Batch(
            np.arange(len(rows)),
            prompt=np.array([places.get(row["prompt"], 0) for row in rows]),
            texts=[row["text"] for row in rows],
            cut_off=None if cut_off[0] is None else np.array(cut_off),
            rewards=rewards[rewards[:, 0] == t, 3].reshape(len(rows), -1),
        )
        if (own := likelihoods[likelihoods[:, 0] == t]).size:
            batch = replace(batch, log_p=own[:, 2], log_p0=own[:, 3], log_perplexity=own[:, 4])
        yield t, batch, tokens.get(t)
