"""What a run on a user's table adds to its result: the sample check, and the leading texts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tracker.core.jobs import Computed
from tracker.core.rows import Row
from tracker.core.summary import value_rows
from tracker.engine.groups.params import ScoredTable
from tracker.engine.groups.pools import State
from tracker.engine.numerics import Floats
from tracker.kinds.landscape.compute.engines import Engines
from tracker.kinds.landscape.compute.result import LandscapeResult, nan_as_none
from tracker.kinds.landscape.spec.inputs import LandscapeInputs
from tracker.kinds.landscape.spec.resolved import ResolvedLandscape
from tracker.kinds.landscape.store.columns import CORRECTED_PROMPTS, margin_key

_TOP_TEXTS = 10
_GAIN_COLUMNS = ("gain", "ci_low", "ci_high", "bias")


def analyse(
    engines: Engines, spec: ResolvedLandscape, inputs: LandscapeInputs, result: LandscapeResult
) -> Computed:
    """The `Analysis` of the landscape type `table`."""
    found = sample_check(engines, spec, inputs, result.last) if inputs.is_sample else Computed()
    if inputs.table and "text" in inputs.table.texts:
        engine = engines.for_spec(spec)
        if result.last:
            population = engines.general.population(spec, inputs)
            final = population.log_masses([state.log_p for state in result.last])
        else:
            final = engine.log_masses(spec, inputs, spec.steps)
        start = engine.log_masses(spec, inputs, 0)
        found.rows["top_text"] = _top_texts(inputs.table, np.exp(start), np.exp(final))
    return found


def sample_check(
    engines: Engines, spec: ResolvedLandscape, inputs: LandscapeInputs, last: Sequence[State] = ()
) -> Computed:
    """Run the sample check. Passing the masses at the `last` step saves computing them again."""
    from tracker.engine.groups.sample_check import check  # these import SciPy
    from tracker.engine.paired import Gains

    curation = replace(spec.curation(), distinct=True)
    found = check(engines.general.population(spec, inputs), curation, spec.steps, last)
    columns = ("effective_rows", "horizon", "stability", "rows_needed")
    recorded = [t for t in found.gains if t in (1, len(found.gains)) or t % spec.record_every == 0]
    gains, replicates = list[Row](), list[Floats]()
    for t in recorded:
        bias = np.full(len(found.margins), np.nan)
        if found.horizon:
            own, (gain, low, high) = found.replicates[:, t - 1], found.gains[t].T
            bias = np.maximum(*Gains.stored(gain, low, high, own)[1:])
            position, replicate = np.indices(own.T.shape).reshape(2, -1)
            replicates.append(np.c_[np.full(own.size, t), position + 1, replicate, own.T.ravel()])
        for n, values in enumerate(map(nan_as_none, np.c_[found.gains[t], bias]), 1):
            gains.append({"t": t, "position": n} | dict(zip(_GAIN_COLUMNS, values, strict=True)))
    results: Row = {margin_key(n): x for n, x in enumerate(nan_as_none(found.margins), 1)}
    if found.corrected_prompts:
        results[CORRECTED_PROMPTS] = found.corrected_prompts
    divergences = [0.0, *found.divergences]
    tables = {
        "landscape_run": [{column: getattr(found, column) for column in columns}],
        "gain_interval": gains,
        "step_divergence": [{"t": t, "kl_from_start": divergences[t]} for t in [0, *recorded]],
        "run_result": value_rows(results) if gains else [],
    }
    arrays = {"gain_replicate": np.concatenate(replicates)} if replicates else {}
    return Computed(rows=tables, arrays=arrays)


def _top_texts(table: ScoredTable, start: Floats, final: Floats) -> list[Row]:
    """The heaviest texts at the last step, if they grew. Rows with one text count together."""
    import pandas as pd

    labels = {"text": table.texts["text"], "prompt": table.numbers.get("prompt", 0)}
    rows = pd.DataFrame(labels | {"mass_start": start, "mass_final": final})
    totals = rows.groupby(["text", "prompt"], sort=False, as_index=False).sum()
    prompts, found = table.texts.get("prompt"), []
    for row in totals.nlargest(_TOP_TEXTS, "mass_final").to_dict("records"):
        if row["mass_final"] > row["mass_start"] * (1 + 1e-9):
            prompt = prompts[int(row["prompt"])] if prompts else None
            found.append({str(key): value for key, value in row.items()} | {"prompt": prompt})
    return [row | {"rank": rank} for rank, row in enumerate(found, 1)]
