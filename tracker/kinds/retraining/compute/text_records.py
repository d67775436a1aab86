"""The arrays that only a run of texts has: its soundness, its likelihoods and its pairs."""

from collections.abc import Sequence

import numpy as np

from tracker.engine.numerics import Floats
from tracker.engine.retraining.learner import Batch, Round
from tracker.engine.retraining.soundness import Soundness


def arrays(
    batches: Sequence[Batch], sound: Sequence[Soundness], curated: Sequence[Round] = ()
) -> dict[str, Floats]:
    """The arrays by table, without those that would be empty."""
    parts = {
        "round_soundness": [np.array([(t, *each) for t, each in enumerate(sound)], float)],
        "sample_likelihood": [
            _numbered(t, each.log_p, each.log_p0, each.log_perplexity)
            for t, each in enumerate(batches)
            if each.log_p is not None
        ],
        "preference_pair": [_pairs(r) for r in curated if r.curated.rejected is not None],
    }
    return {name: np.vstack(own) for name, own in parts.items() if own}


def _pairs(done: Round) -> Floats:
    pairs = done.curated
    position = np.zeros(pairs.chosen.size) if pairs.curator is None else pairs.curator + 1
    return _numbered(done.t, position, pairs.chosen, pairs.rejected, pairs.margin)


def _numbered(t: int, *columns: object) -> Floats:
    """Rows that begin with the round and their own number."""
    values = np.array(columns, float).T
    return np.column_stack([np.full(len(values), t), np.arange(len(values)), values])
