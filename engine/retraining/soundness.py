"""Whether a language model is still sound: measures of a round's replies, and the audit's clause.

They need only a `Batch`, so they serve any model's samples.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracker.engine.numerics import Floats
from tracker.engine.retraining.learner import Batch
from tracker.engine.verdict import Verdict

CLAUSE = "model_sound"
NGRAM = 3
UNTRAINED_LOSS = math.log(2)  # DPO's loss before any step
DIVERGING_LOSS = 2 * UNTRAINED_LOSS
# Replies are gibberish if their log-perplexity has risen by so many nats, and is also above the
# level of ordinary prose. Without that level, a terse reply of a confident chat model would fail.
_MOST_RISE, _PROSE = 1.5, 5.0
_MOST_RISE_IN_REPEATS = 0.25
_STANDARD_ERRORS = 2  # by which a rise in log-perplexity must exceed its limit
# In the scripts that have no spaces, each character counts as a word.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")


class Soundness(NamedTuple):
    """The measures of one round. Those that need likelihoods are None without them.

    Each `_noise` is the standard error of the mean before it.
    """

    log_perplexity: float | None
    log_perplexity_noise: float | None
    kl_from_start: float | None
    kl_noise: float | None
    share_repeated: float
    share_repeated_ngrams: float
    mean_words: float


MEASURES = tuple(name for name in Soundness._fields if not name.endswith("_noise"))


def measure(batch: Batch) -> Soundness:
    """Measure a batch that has `texts`, and may have `log_p`, `log_p0` and `log_perplexity`."""
    ratios = None if batch.log_p is None or batch.log_p0 is None else batch.log_p - batch.log_p0
    prompts = np.zeros(len(batch.texts), int) if batch.prompt is None else batch.prompt
    repeats, ngrams = batch.times @ np.array([_repeated_ngrams(text) for text in batch.texts])
    return Soundness(
        *_mean(batch, batch.log_perplexity),
        *_mean(batch, ratios),
        1 - len(set(zip(prompts, batch.texts, strict=True))) / batch.size,
        float(repeats / max(ngrams, 1)),
        float(np.average([len(text.split()) for text in batch.texts], weights=batch.times)),
    )


def _mean(batch: Batch, values: Floats | None) -> tuple[float | None, float | None]:
    if values is None:
        return None, None
    each = np.repeat(values, batch.times)
    return float(each.mean()), float(np.sqrt(each.var() / max(each.size - 1, 1)))


def _repeated_ngrams(text: str) -> tuple[int, int]:
    """How many of a text's n-grams of words repeat an earlier one in it, and how many it has."""
    words = _WORD.findall(text.casefold())
    ngrams = [tuple(words[n : n + NGRAM]) for n in range(len(words) - NGRAM + 1)]
    return len(ngrams) - len(set(ngrams)), len(ngrams)


def verdicts(form: str, rounds: Sequence[Soundness]) -> list[Verdict]:
    """The clause that no round has degenerated since the first. Its evidence is the last round's.

    A model that wrote gibberish on the way may end on one likely word, so every round is tested,
    and the first that fails is the evidence instead. There is no clause without perplexities.
    """
    first = rounds[0]
    failed = next((t for t, each in enumerate(rounds) if faults(first, each)), None)
    last = rounds[failed or -1]
    if first.log_perplexity is None or last.log_perplexity is None:
        return []
    most, most_repeats = _limits(first, last)
    evidence = {
        "log_perplexity": last.log_perplexity,
        "most_log_perplexity": most,
        "share_repeated_ngrams": last.share_repeated_ngrams,
        "most_repeated_ngrams": most_repeats,
    }
    return [Verdict(form, CLAUSE, not failed, ({"in_round": failed} if failed else {}) | evidence)]


def faults(first: Soundness, last: Soundness) -> list[str]:
    """What the last replies do wrong. Gibberish raises the perplexity, but loops do not."""
    most, most_repeats = _limits(first, last)
    found = ["are gibberish to the starting model"] * ((last.log_perplexity or 0) > most)
    return found + ["repeat their own words"] * (last.share_repeated_ngrams > most_repeats)


def _limits(first: Soundness, last: Soundness) -> tuple[float, float]:
    """The highest log-perplexity, and share of repeated n-grams, that are still sound."""
    noise = float(np.hypot(first.log_perplexity_noise or 0, last.log_perplexity_noise or 0))
    start = np.inf if first.log_perplexity is None else first.log_perplexity
    most = max(start + _MOST_RISE + _STANDARD_ERRORS * noise, _PROSE)
    return most, first.share_repeated_ngrams + _MOST_RISE_IN_REPEATS
