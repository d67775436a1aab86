"""The bands of a table, whose learner is perfect, so that they come from its own loop."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tracker.engine.retraining.bands import Bands
from tracker.engine.retraining.baseline import MASS_AND_MEAN
from tracker.engine.retraining.params import Loop
from tracker.engine.retraining.rounds import Trajectory

_SEEDS = range(2**63, 2**63 + 200)  # no spec can name these, so no run is in its own forecast


def table_bands(loop: Loop, run: Callable[[Loop], Trajectory]) -> Bands:
    """Summarise many runs of a loop. They do not depend on its seed."""
    measures = []
    for seed in _SEEDS:
        trajectory = run(replace(loop, seed=seed))
        measures.append(trajectory.measures[1:, :, MASS_AND_MEAN])
    return Bands.of_runs(0, np.stack(measures, axis=1), trajectory.forecast.rounds[1:])
