"""How far two readings of one question by one model may lie apart."""

import math

from tracker.engine.readers.base import Reading
from tracker.rows import Row

# Two readings in float32 are each within 1e-4 of a plain pass. Servers and 16-bit arithmetic are
# far rougher in a small probability's logarithm, so there the probability is held as well.
EXACT, ROUGH, ROUGH_PROBABILITY = 2e-4, 0.25, 0.02
SCORE_EXACT, SCORE_ROUGH = 1e-3, 0.01


def is_exact(reader: Row) -> bool:
    in_full = reader.get("dtype") == "float32" and "quantization" not in reader
    return reader["type"] == "recorded" or in_full


def difference(old: Reading, new: Reading, reader: Row) -> str | None:
    place = f"item {new.item_id}, frame {new.frame}"
    if (old.context, list(old.answers)) != (new.context, list(new.answers)):
        return f"{place}: another {'context' if old.thought == new.thought else 'thought'}"
    for answer, x, y in zip(new.answers, old.lp, new.lp, strict=True):
        if x != y and (x is None or y is None or not _near(x, y, is_exact(reader))):
            found = f"{place}, answer {answer!r}: logprob {x!r} against {y!r}"
            if x is None or y is None or is_exact(reader):
                return found
            return f"{found}, or probability {math.exp(x):.3f} against {math.exp(y):.3f}"
    return None


def _near(x: float, y: float, exact: bool) -> bool:
    if exact:
        return abs(x - y) <= EXACT
    return abs(x - y) <= ROUGH and abs(math.exp(x) - math.exp(y)) <= ROUGH_PROBABILITY
