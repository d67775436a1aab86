"""Scoring the stored forecasts against what their runs went on to measure."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tracker.analysis.answer import ComparisonRequest
from tracker.analysis.audience import Note
from tracker.core.rows import Row, Rows
from tracker.core.text import count, listing
from tracker.engine.retraining import scoring
from tracker.kinds.retraining.compare.seeds import chosen
from tracker.kinds.retraining.summary.bands import when
from tracker.kinds.retraining.summary.gain_findings import cell

ALL = "all settings"
_BASELINES = {
    "no_change": '"no change"',
    "ideal": "the ideal line",
    "ideal_from_start": "the ideal line from round 0",
}
_MEANS = ("width", "error", *(f"error_{name}" for name in _BASELINES))
_COLUMNS = [
    *("replicate_id", "name", "made_at", "measure", "runs", "measurements"),
    *("coverage", "coverage_low", "coverage_high", *_MEANS),
    *("error_ratio", "error_ratio_low", "error_ratio_high"),
]
_FEW_RUNS = 5


def by_run(request: ComparisonRequest) -> str:
    """A row for each run, forecast and measure: its mean scores, and its largest miss.

    A pilot and the run that went on from it have the same forecasts, so only the longer counts.
    A group with a constant reward would be a free hit, so it counts only where its mass has moved.
    """
    errors = ", ".join(f"avg(abs(measured - {name})) AS error_{name}" for name in _BASELINES)
    return f"""{chosen(request)}, checks AS (
  SELECT c.replicate_id, c.audit, k.*, row_number() OVER (
    PARTITION BY k.run_id, k.made_at, k.measure
    ORDER BY abs(k.measured - k.median) DESC, k.t DESC, k.group_name) AS place
  FROM chosen c JOIN forecast_checks k USING (run_id)
  JOIN group_results g USING (run_id, group_name)
  WHERE g.sd_start > 0 OR abs(k.measured - k.no_change) > 1e-9
), scored AS (
  SELECT run_id, made_at, measure, count(*) AS measurements,
    CAST(count(*) FILTER (WHERE covered) AS double precision) / count(*) AS coverage,
    avg(high - low) AS width, avg(abs(measured - median)) AS error,
    {errors},
    row_number() OVER (
      PARTITION BY lineage_id, made_at, measure ORDER BY count(*) DESC, run_id) AS copy
  FROM checks GROUP BY run_id, lineage_id, made_at, measure
)
SELECT k.replicate_id, x.name, x.seed, k.audit, s.*, k.group_name, k.t, k.measured, k.low, k.median,
  k.high
FROM scored s
JOIN checks k USING (run_id, made_at, measure)
JOIN retraining_runs x USING (run_id)
WHERE s.copy = 1 AND k.place = 1
ORDER BY s.measure DESC, s.made_at DESC, x.name, s.run_id"""


def _grouped(rows: Sequence[Row], *keys: str) -> list[list[Row]]:
    found: dict[tuple[object, ...], list[Row]] = {}
    for row in rows:
        found.setdefault(tuple(row[key] for key in keys), []).append(row)
    return list(found.values())


def score(runs: Sequence[Row]) -> Row:
    """Join the rows of `by_run` that have one measure and one `made_at`. Runs weigh the same."""
    own = {name: np.array([run[name] for run in runs]) for name in ("coverage", *_MEANS)}
    row = {key: runs[0][key] for key in ("made_at", "measure")}
    row |= {"runs": len(runs), "measurements": sum(run["measurements"] for run in runs)}
    row |= {name: float(own[name].mean()) for name in _MEANS}
    best = min((own[f"error_{name}"] for name in _BASELINES), key=np.mean)
    estimates = scoring.coverage(own["coverage"]), scoring.ratio(own["error"], best)
    for name, estimate in zip(("coverage", "error_ratio"), estimates, strict=True):
        row |= dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))
    return row


def table(runs: Sequence[Row], label: Callable[[Row], str]) -> Rows:
    """The scores of each setting, after those of all settings together if there are several."""
    rows = []
    for alike in _grouped(runs, "measure", "made_at"):
        if (settings := _grouped(alike, "replicate_id"))[1:]:
            rows.append(score(alike) | {"replicate_id": None, "name": ALL})
        for own in settings:
            rows.append(
                score(own) | {"replicate_id": own[0]["replicate_id"], "name": label(own[0])}
            )
    return Rows.of(rows, _COLUMNS)


def heading(row: Row) -> str:
    of = "masses" if row["measure"] == "mass" else "gains in SD"
    return f"{of}, forecast {when(row['made_at'])}"


def display(row: Row) -> Row:
    return {
        "setting": row["name"],
        "runs": row["runs"],
        "coverage": cell(row, "coverage"),
        "width": round(row["width"], 2),
        "error": round(row["error"], 3),
        "no change": round(row["error_no_change"], 3),
        "ideal": round(row["error_ideal"], 3),
        "ideal from 0": round(row["error_ideal_from_start"], 3) if row["made_at"] else None,
        "error ratio": cell(row, "error_ratio"),
    }


def miss(row: Row) -> float:
    return abs(row["measured"] - row["median"])


def findings(runs: Sequence[Row], label: Callable[[Row], str]) -> Iterator[str]:
    """The scores of each round at which forecasts were made, the one with the most runs first."""
    for alike in sorted(_grouped(runs, "made_at"), key=len, reverse=True):
        masses, *gains = _grouped(alike, "measure")
        worst, *others = sorted(masses, key=miss, reverse=True)
        words = f"Forecasts made {when(worst['made_at'])}, in {count(len(masses), 'run')}. "
        words += f"{_scores(score(masses))} The worst miss: {_miss(worst, label)}."
        if others:
            words += f" The largest miss of the best run: {_miss(others[-1], label)}."
        yield words
        for own in gains:
            yield f"Gains in SD, as forecast {when(worst['made_at'])}. {_scores(score(own))}"
    if runs:
        yield Note(_note({run["run_id"]: run["audit"] for run in runs}))


def _scores(row: Row) -> str:
    def interval(name: str, form: str) -> str:
        low, high = row[f"{name}_low"], row[f"{name}_high"]
        return "" if low is None else f" (95% interval {low:{form}} to {high:{form}})"

    names = list(_BASELINES)[: 3 if row["made_at"] else 2]
    baselines = listing([f"{row[f'error_{name}']:.3f} for {_BASELINES[name]}" for name in names])
    words = (
        f"The 90% bands held {row['coverage']:.0%}{interval('coverage', '.0%')} of the later "
        f"{'masses' if row['measure'] == 'mass' else 'gains'}, and were {row['width']:.2f} wide. "
        f"Their medians were off by {row['error']:.3f} on average, against {baselines}"
    )
    if row["error_ratio"] is None:
        return f"{words}."
    return (
        f"{words}: {row['error_ratio']:.2f} times the least of those"
        f"{interval('error_ratio', '.2f')}."
    )


def _miss(row: Row, label: Callable[[Row], str]) -> str:
    return (
        f"{row['group_name']} had a mass of {row['measured']:.2f} in round {row['t']:,}, against a "
        f"forecast of {row['median']:.2f} with a band of {row['low']:.2f} to {row['high']:.2f} "
        f"({label(row)}, seed {row['seed']})"
    )


def _note(audits: dict[str, str]) -> str:
    words = (
        'The ideal line is that of a perfect learner with endless samples. It and "no change" '
        "start from the round at which the forecast was made. The rounds of one run move together, "
        "so the intervals are over runs, and they say nothing of other settings."
    )
    if len(audits) < _FEW_RUNS:
        words += f" With {count(len(audits), 'run')}, these scores are an anecdote."
    # Leaving them out would hide the very misses that this comparison is for.
    if n := sum(audit != "passed" for audit in audits.values()):
        words += f" The scores include {count(n, 'run')} that did not pass the audit."
    return words
