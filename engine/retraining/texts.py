"""Measures of a round's texts: whether they are whole, whether they loop, and their lengths."""

import re
from collections.abc import Sequence
from unicodedata import category

import numpy as np

from tracker.engine.numerics import Mask
from tracker.engine.retraining.learner import Batch

_LONGEST_LOOP, _LEAST_REPEATS, _LEAST_CHARACTERS = 100, 3, 6
_SPECIAL_TOKEN = re.compile(r"<\|[^<>\s]*\|>|</?(unk|pad|s|bos|eos)>|\[(UNK|PAD|SEP|CLS)\]|\ufffd")


def share(batch: Batch, which: Mask) -> float:
    """The share of a batch's samples that a mask marks."""
    return float(batch.times @ which / batch.size)


def broken(batch: Batch) -> Mask:
    """Which texts are empty or were cut off."""
    empty = np.array([not text.strip() for text in batch.texts])
    return empty if batch.cut_off is None else empty | batch.cut_off


def wordless(batch: Batch) -> Mask:
    """Which texts have no letter, digit or emoji, apart from special tokens such as <unk>."""
    texts = (_SPECIAL_TOKEN.sub("", text) for text in batch.texts)
    return np.array([not any(c.isalnum() or category(c) == "So" for c in text) for text in texts])


def repetitive(batch: Batch) -> Mask:
    """Which texts are mostly one word, phrase or run of characters, said three times or more."""
    found = {text: _is_repetitive(text.casefold()) for text in set(batch.texts)}
    return np.array([found[text] for text in batch.texts])


def _is_repetitive(text: str) -> bool:
    """Characters count too, for scripts without spaces. A number may repeat its digits."""
    characters = "".join(text.split())
    may_loop = len(characters) >= _LEAST_CHARACTERS and not re.fullmatch(
        r"\W?[\d.,]*\d\W?", characters
    )
    return _loops(re.findall(r"\w+(?:[.,]\d+)*", text)) or (may_loop and _loops(characters))


def _loops(tokens: Sequence[str]) -> bool:
    """Whether, for some period, over half of the tokens equal the token one period earlier."""
    codes = np.unique(list(tokens), return_inverse=True)[1]
    periods = range(1, min(codes.size // _LEAST_REPEATS, _LONGEST_LOOP) + 1)
    return any(2 * np.count_nonzero(codes[p:] == codes[:-p]) > codes.size for p in periods)


def length_entropy(batch: Batch) -> float:
    """The entropy, in nats, of the texts' lengths in words."""
    counts = np.bincount([len(text.split()) for text in batch.texts], batch.times)
    p = counts[counts > 0] / counts.sum()
    return float(-p @ np.log(p)) + 0.0
