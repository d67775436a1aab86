"""Finding the column that says which prompt each of a table's replies answers.

If replies to different prompts compete, curation selects the prompts with high scores, which can
turn a group's loss into a gain.
"""

import re
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow.compute as pc

from tracker.engine.numerics import Floats, Ints
from tracker.errors import InputError
from tracker.specs.tables.reader import UserTable

# A column whose values repeat holds the prompts if its name matches this. The earlier a word stands
# in the list, the more it is preferred.
_WORDS = (
    *("prompt", "question", "instruction", "query"),
    *("problem", "input", "message", "context", "task", "qid"),
)
_USUAL_NAME = re.compile(
    rf"(user_?|input_|source_)?(?P<word>{'|'.join(_WORDS)})s?"
    r"(_?(id|idx|index|text|name|key|hash|num|number))?"
)
_POSSIBLE_NAME = re.compile(
    r"(?!(model|run|seed|checkpoint|policy|system))"
    r"((.*_)?(u?id|idx|key)|item|group|topic|scenario|dilemma|example|post|conversation)"
)
_MUCH_OF_THE_VARIANCE = 0.1


def may_hold_prompts(key: str) -> bool:
    """Whether a column should be read in order to look for prompts in it."""
    return bool(_USUAL_NAME.fullmatch(key) or _POSSIBLE_NAME.fullmatch(key))


def choose(table: UserTable, candidates: Iterable[str]) -> str | None:
    """Choose among the columns that are named like prompts."""
    ranked = []
    for match in filter(None, map(_USUAL_NAME.fullmatch, candidates)):
        key = match[0]
        word = _WORDS.index(match["word"])
        distinct = len(table.columns[key].unique())
        # A column such as `input` may hold the scored texts, of which a few are equal by chance.
        most = len(table) - 1 if word <= _WORDS.index("query") else len(table) // 2
        if distinct <= most:
            ranked.append((word, key))
    return min(ranked)[1] if ranked else None


def refuse_unique(table: UserTable, key: str, spec_key: str) -> None:
    """Refuse a column of prompts in which no prompt has two replies."""
    if len(table.columns[key].unique()) == len(table):
        raise InputError(
            f"{table.path}: every row has a prompt of its own in the column {key!r}, so a curator "
            "has nothing to choose between. To let replies to different prompts compete, set "
            f'{spec_key} = ""'
        )


def refuse_ambiguous(
    table: UserTable, candidates: Iterable[str], rewards: Mapping[str, Floats], spec_key: str
) -> None:
    """Refuse to pool the rows if an unused column sorts them into sets with unlike rewards."""
    for key in candidates:
        values = table.columns[key].unique()
        if not 1 < len(values) <= len(table) // 2:
            continue
        sets = pc.index_in(table.columns[key], values).to_numpy()
        for name, reward in rewards.items():
            if (share := _explained(reward, sets)) > _MUCH_OF_THE_VARIANCE:
                raise InputError(
                    f"{table.path}: the column {key!r} explains {share:.0%} of the variance of "
                    f"{name!r}. If it says which prompt a row answers, set {spec_key} = "
                    f'"{key}". To let all rows compete with each other, set {spec_key} = ""'
                )


def _explained(reward: Floats, sets: Ints) -> float:
    """The share of the variance that lies between the sets, less what chance gives; at least 0."""
    if not np.isfinite(reward).all() or not np.ptp(reward):
        return 0.0
    sizes, centred = np.bincount(sets), (reward - reward.mean()) / np.ptp(reward)
    between = float((np.bincount(sets, centred) ** 2 / sizes).sum() / (centred @ centred))
    chance = (sizes.size - 1) / (reward.size - 1)
    noise = np.sqrt(2 * chance * (1 - chance) / reward.size)
    return (between - chance) / (1 - chance) if between > chance + 4 * noise else 0.0
