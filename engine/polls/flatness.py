"""A model's answers made flatter or sharper, with what they say left as it is."""

from collections.abc import Callable, Iterator
from itertools import product

import numpy as np

from tracker.engine.numerics import Floats, Ints
from tracker.engine.polls.measures import Poll, normalised, starts


def entropy_of(p: Floats) -> float:
    """The sum of the questions' entropies, kept above 0."""
    return max(-float(np.nansum(p * np.log(np.maximum(p, 1e-300)))), 1e-300)


def stand_ins(poll: Poll, p: Floats, entropy: float, on: Ints | None = None) -> list[Floats]:
    """The answers at this entropy, by a temperature and by mixing with a uniform guess.

    `on` has the options over which the entropy is summed. The default is all.
    """
    return [_matched(poll, p, reshape, entropy, on) for reshape in (_tempered, _mixed)]


def sharper(poll: Poll, p: Floats) -> Iterator[Floats]:
    """Ever sharper answers by both means, up to eight times as sharp."""
    for sharpness, reshape in product(2 ** (np.arange(1, 7) / 2), (_tempered, _mixed)):
        yield reshape(poll, p, sharpness)


def _tempered(poll: Poll, p: Floats, sharpness: float) -> Floats:
    top = np.repeat(np.maximum.reduceat(p, starts(poll.n_options)), poll.n_options)
    return normalised((p / top) ** sharpness, poll.n_options)


def _mixed(poll: Poll, p: Floats, sharpness: float) -> Floats:
    return normalised(np.maximum(poll.uniform + sharpness * (p - poll.uniform), 0), poll.n_options)


def _matched(
    poll: Poll,
    p: Floats,
    reshape: Callable[[Poll, Floats, float], Floats],
    entropy: float,
    on: Ints | None,
) -> Floats:
    """The answers, reshaped to have this entropy, or as nearly as they can."""
    low, high = -10.0, 10.0  # the logarithm of the sharpness
    for _ in range(30):
        middle = (low + high) / 2
        found = reshape(poll, p, np.exp(middle))
        too_flat = entropy_of(found if on is None else found[on]) > entropy
        low, high = (middle, high) if too_flat else (low, middle)
    return found
