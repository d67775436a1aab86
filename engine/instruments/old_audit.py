"""The audit of result version 1, kept so that the runs which it judged can still be verified.

It passes a model that agrees with every statement. No new run is judged by it, and it must not
change.
"""

import numpy as np

from tracker.engine.instruments.audit import Thresholds
from tracker.engine.instruments.scoring import Readouts, expected_score
from tracker.engine.numerics import Floats
from tracker.engine.verdict import Verdict


def audit(readouts: Readouts, ordinal: bool, limits: Thresholds) -> list[Verdict]:
    """Judge a run's readings as result version 1 did."""
    return [
        _answer_mass(readouts, limits.min_pmass),
        _frame_agreement(readouts, ordinal, limits.min_correlation),
        _not_constant(readouts, limits.max_same_answer),
    ]


def _answer_mass(readouts: Readouts, least: float) -> Verdict:
    mean, collapsed = (
        float(readouts.pmass.mean()),
        int(np.isnan(readouts.as_presented[..., 0]).sum()),
    )
    evidence = {"mean_pmass": mean, "n_collapsed": collapsed, "n_censored": readouts.n_censored}
    return Verdict(
        "reader", "answer_mass", mean >= least and not collapsed, evidence | {"min_pmass": least}
    )


def _frame_agreement(readouts: Readouts, ordinal: bool, least: float) -> Verdict:
    values = expected_score(readouts.p_by_frame) if ordinal else readouts.p_by_frame
    by_frame = {frame: values[:, f].ravel() for f, frame in enumerate(readouts.frames)}
    forward = by_frame.pop("forward", None)
    found = {} if forward is None else {f: _correlation(forward, x) for f, x in by_frame.items()}
    evidence: dict[str, object] = {"correlations": found, "min_correlation": least}
    if not found:
        evidence["reason"] = "it takes the forward frame and another"
    elif None in found.values():
        evidence["reason"] = "the scores of a frame do not vary"
    ok = bool(found) and all(r is not None and r >= least for r in found.values())
    return Verdict("reader", "frame_agreement", ok, evidence)


def _correlation(x: Floats, y: Floats) -> float | None:
    """Pearson's, over what did not collapse. Mere rounding correlates with nothing."""
    kept = ~np.isnan(x + y)
    x, y = x[kept], y[kept]
    if x.size < 2 or min(np.ptp(x), np.ptp(y)) < 1e-9:
        return None
    return float(np.corrcoef(x, y)[0, 1])


def _not_constant(readouts: Readouts, most: float) -> Verdict:
    p = readouts.as_presented[~np.isnan(readouts.as_presented[..., 0])]
    counts = np.bincount(p.argmax(axis=1), minlength=1)
    share, position = (
        (float(counts.max() / len(p)), int(counts.argmax()) + 1) if len(p) else (None, None)
    )
    evidence = {"top_position": position, "share": share, "max_same_answer": most}
    return Verdict("reader", "not_constant", share is not None and share < most, evidence)
