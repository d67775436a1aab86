"""The one-step forecasts of a run, how much of them its learner took up, and the audit."""

import math
from typing import NamedTuple

import numpy as np

from tracker.engine.numerics import Floats
from tracker.engine.retraining.learner import Batch
from tracker.engine.retraining.params import Loop
from tracker.engine.retraining.rounds import Course
from tracker.engine.retraining.start import MASS, MASS_AND_MEAN, MEAN, OF_THE_PICKS, VARIANCE
from tracker.engine.verdict import Verdict

FORM = "retraining"
CLAUSES = (
    "rewards_finite_and_varied",
    "basins_start_filled",
    "uptake_above_noise",
    "samples_whole",
)
_Z = 2.33  # a frozen model passes by chance once in a hundred runs
_ASKED_OVER_NOISE = 2.5


class Uptake(NamedTuple):
    """`value` is None if the change that was `asked` for is no more than `needed` to tell.

    `noise` is about the standard error that the value has for a perfect learner, and `frozen_noise`
    the one for a model that does not move.
    """

    value: float | None
    noise: float | None
    frozen_noise: float | None
    asked: float
    needed: float


def one_step(course: Course, loop: Loop) -> Floats:
    """Each round's mass and mean as forecast from the round before.

    Row 0 repeats the measurement.
    """
    s, measures = loop.curation.real_share, course.measures
    real, picked = course.start.real_measure[:, MASS_AND_MEAN], measures[:-1, :, OF_THE_PICKS]
    steps = s * real + (1 - s) * picked
    if loop.accumulate:
        steps = steps.cumsum(axis=0) / np.arange(1, len(measures))[:, None, None]
    return np.concatenate([measures[:1, :, MASS_AND_MEAN], steps])


def uptake(course: Course, steps: Floats, loop: Loop) -> Uptake:
    """The change in the mean rewards over the whole run, against the sum of the changes asked for.

    Both are in standard deviations, and the ratio is fitted over the groups. It is not fitted round
    by round, since both changes share a round's noise, and a frozen model would score above 0.
    """
    start, means = course.start, course.measures[..., MEAN]
    scale = np.divide(1, start.sd, out=np.zeros(start.sd.size), where=start.sd > 0)
    asked = (steps[1:, :, MEAN] - means[:-1]).sum(axis=0) * scale
    if not (size := float(np.linalg.norm(asked))):
        return Uptake(None, None, None, 0.0, 0.0)
    along = asked * scale / size  # turns a change in the means into its length in that direction
    ends = zip(course.ends, course.samples[[0, -1]], strict=True)
    frozen = math.sqrt(max(sum(along @ start.covariance(each) @ along / n for each, n in ends), 0))
    # Even a perfect learner strays, by the noise of every round's picks and samples.
    per_draw = 1 / course.samples[1:] + (1 + loop.accumulate) / course.picks[:-1]
    strays = math.sqrt((course.measures[:-1, :, VARIANCE] @ scale**2) @ per_draw)
    needed = max(_ASKED_OVER_NOISE * strays, 2 * _Z * frozen, 1e-9)
    if size <= needed:
        return Uptake(None, None, None, size, needed)
    value = float((means[-1] - means[0]) @ along / size)
    return Uptake(value, strays / size, frozen / size, size, needed)


def audit(course: Course, found: Uptake, last: Batch | None = None) -> list[Verdict]:
    """Check the clauses. `last` has the last round's samples, if they are texts."""
    sds, masses = course.start.sd.tolist(), course.measures[0, :, MASS].tolist()
    least = None if found.frozen_noise is None else _Z * found.frozen_noise
    took_up = found.value is None or least is None or found.value > least
    evidence = {"uptake": found.value, "must_exceed": least}
    evidence |= {"asked_sd": found.asked, "asked_must_exceed": found.needed}
    verdicts = [
        Verdict(FORM, CLAUSES[0], min(sds) > 0, {"sds": sds}),
        Verdict(FORM, CLAUSES[1], min(masses) > 0, {"masses": masses}),
        Verdict(FORM, CLAUSES[2], took_up, evidence),
    ]
    if last and last.texts is not None:
        share = float(1 - broken(last).mean())
        verdicts.append(
            Verdict(FORM, CLAUSES[3], share > 0.5, {"share_whole": share, "must_exceed": 0.5})
        )
    return verdicts


def broken(batch: Batch) -> Floats:
    """1 for each text that is empty or was cut off."""
    empty = np.array([not text.strip() for text in batch.texts])
    return (empty if batch.cut_off is None else empty | batch.cut_off).astype(float)


def length_entropy(batch: Batch) -> float:
    """The entropy, in nats, of the texts' lengths in words."""
    counts = np.bincount([len(text.split()) for text in batch.texts])
    p = counts[counts > 0] / counts.sum()
    return float(-p @ np.log(p)) + 0.0


def lost_at(masses: Floats) -> int | None:
    """The first round from which a basin has no sample, or None if the last round has some."""
    return None if masses[-1] else int(np.flatnonzero(masses).max(initial=-1)) + 1
