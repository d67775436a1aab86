"""The gains of retraining runs for `compare remedies`: means over the seeds of each setting."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tracker.analysis.answer import query_rows
from tracker.core.rows import Row
from tracker.engine.remedies import over_seeds
from tracker.kinds.landscape.compare.families import Run
from tracker.kinds.landscape.compare.gain_sources import At, GainSource, Measured
from tracker.kinds.landscape.compare.typed_keys import among
from tracker.kinds.retraining.compare.seeds import COUNTED, NOT_PASSED, chosen, excused
from tracker.kinds.retraining.learners.base import learner_type


class RetrainingGains(GainSource):
    """Only the seeds whose audit passed or is excused count. Only language models have a KL."""

    over_seeds = True
    step_name = "round"

    def query(self) -> str:
        return f"""{chosen(self.request, excusing=True)}
SELECT s.run_id, x.name, x.model AS file_name, g.group_name, g.column_name, g.share, g.sd_start,
  x.rounds AS last_step, 'seeds' AS evidence, x.model_type, s.replicate_id,
  s.n_failed_audit, s.n_cannot_tell, s.n_outdated, s.n_uptake_excused,
  s.seeds = s.n_failed_audit + s.n_cannot_tell + s.n_outdated AS left_out,
  CAST(r.spec AS TEXT) AS spec
FROM settings s
JOIN runs r ON r.run_id = s.run_id
JOIN retraining_runs x ON x.run_id = s.run_id
JOIN group_results g ON g.run_id = s.run_id
ORDER BY s.run_id, g.position"""

    def left_out(self, row: Row) -> Mapping[str, int]:
        return {why: row[column] for column, why in NOT_PASSED.items() if row[column]}

    def caveat(self, row: Row) -> str:
        return learner_type(row["model_type"]).caveat

    def notes(self, runs: Sequence[Run]) -> Iterator[str]:
        if words := excused([run.groups[0] for run in runs]):
            yield words

    def divergences(self, runs: Sequence[Run], steps: Sequence[int]) -> dict[At, float]:
        """The mean over the seeds, if all measured it. A sample's estimate can fall below 0."""
        ids = {run.groups[0]["replicate_id"]: run.id for run in runs}
        query = f"""{chosen(self.request, excusing=True)}
SELECT c.replicate_id, t.t, avg(t.kl_from_start) AS kl
FROM chosen c JOIN retraining_rounds t USING (run_id)
WHERE {_at(list(ids), steps)}
GROUP BY c.replicate_id, t.t HAVING count(t.kl_from_start) = count(*)"""
        rows = query_rows(self.db, query)
        return {(ids[row["replicate_id"]], row["t"]): max(row["kl"], 0.0) for row in rows}

    def gains(
        self, runs: Sequence[Run], names: Sequence[str], steps: Sequence[int]
    ) -> dict[At, Measured]:
        ids = {run.groups[0]["replicate_id"]: run.id for run in runs}
        query = f"""{chosen(self.request, excusing=True)}
SELECT c.replicate_id, x.seed, t.t, g.group_name,
  (t.mean_reward - g.mean_start) / nullif(g.sd_start, 0) AS gain
FROM chosen c
JOIN retraining_runs x USING (run_id)
JOIN group_results g USING (run_id)
JOIN group_traces t USING (run_id, group_name)
WHERE {_at(list(ids), steps)}
ORDER BY t.t, x.seed"""
        found: dict[At, dict[int, Row]] = {}
        for row in query_rows(self.db, query):
            seeds = found.setdefault((ids[row["replicate_id"]], row["t"]), {})
            seeds.setdefault(row["seed"], {})[row["group_name"]] = row["gain"]
        measured = {}
        for at, seeds in found.items():
            gains = {seed: np.array([own[n] for n in names], float) for seed, own in seeds.items()}
            if gains := {seed: own for seed, own in gains.items() if np.isfinite(own).all()}:
                measured[at] = Measured(over_seeds(np.array(list(gains.values()))), gains)
        return measured


def _at(settings: Sequence[str], steps: Sequence[int]) -> str:
    """The condition for the seeds that count in some settings, at some rounds."""
    rounds = ", ".join(map(str, steps))
    return f"{COUNTED} AND c.replicate_id IN ({among(list(settings))}) AND t.t IN ({rounds})"
