"""A run's bands as rows of `forecast_band`, and as news while the run goes on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from tracker.core.jobs import Computed, Context
from tracker.core.messages import say
from tracker.core.text import sentence
from tracker.engine.numerics import Floats
from tracker.engine.retraining.bands import Bands
from tracker.engine.retraining.baseline import MASS, MEAN, Baseline
from tracker.kinds.retraining.store.schema import forecast_band
from tracker.kinds.retraining.summary import bands as wording


def with_bands(found: Computed, made: Sequence[Bands], start: Baseline) -> Computed:
    """Add the forecasts that were made to a run's rows."""
    if not made:
        return found
    rows = np.vstack([_rows(each, start) for each in made])
    return replace(found, arrays=found.arrays | {forecast_band.name: rows})


def announce(bands: Bands, start: Baseline, names: Sequence[str], context: Context) -> None:
    """Tell the user of a forecast that was just made, and keep its last round in the journal."""
    rows = wording.outlook(wording.as_rows(_rows(bands, start), names))
    say(f"{context.job.name}: {sentence(wording.forecast(rows))}")
    points = (point for row in rows for point in wording.points(row))
    context.log(bands.made_at, {f"{name}.for_round_{t}": x for name, x, t in points})


def _rows(bands: Bands, start: Baseline) -> Floats:
    """A group whose reward is constant at the start has no gain."""
    sd, (t, n) = np.where(start.sd > 0, start.sd, np.nan), np.indices(bands.worse_off.shape)
    columns: dict[str, ArrayLike] = {"made_at": np.full(t.shape, bands.made_at)}
    columns["t"] = bands.made_at + 1 + t
    columns |= {"position": n + 1, "chance_worse_off": bands.worse_off + 0 * sd}
    for name in "low", "median", "high", "ideal":
        own = getattr(bands, name)
        columns[f"mass_{name}"] = own[..., MASS].clip(0, 1)
        columns[f"gain_{name}"] = own[..., MEAN] / sd
    return np.column_stack([np.ravel(columns[name]) for name in forecast_band.columns.keys()[1:]])
