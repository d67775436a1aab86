"""The gains of retraining runs for `compare remedies`: means over the seeds of each setting."""

from collections.abc import Mapping, Sequence

import numpy as np

from tracker.analysis.answer import query_rows
from tracker.core.rows import Row
from tracker.engine.remedies import over_seeds
from tracker.kinds.landscape.compare.families import Run
from tracker.kinds.landscape.compare.gain_sources import At, GainSource, Measured
from tracker.kinds.landscape.compare.typed_keys import among
from tracker.kinds.retraining.compare.seeds import NOT_PASSED, chosen
from tracker.kinds.retraining.learners.base import learner_type


class RetrainingGains(GainSource):
    """Only the seeds that passed their audit count. A model's KL from its start is not measured."""

    over_seeds = True
    step_name = "round"

    def query(self) -> str:
        return f"""{chosen(self.request)}
SELECT s.run_id, x.name, x.model AS file_name, g.group_name, g.column_name, g.share, g.sd_start,
  x.rounds AS last_step, 'seeds' AS evidence, x.model_type, s.replicate_id,
  s.n_failed_audit, s.n_cannot_tell, s.n_outdated,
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

    def gains(
        self, runs: Sequence[Run], names: Sequence[str], steps: Sequence[int]
    ) -> dict[At, Measured]:
        ids = {run.groups[0]["replicate_id"]: run.id for run in runs}
        query = f"""{chosen(self.request)}
SELECT c.replicate_id, x.seed, t.t, g.group_name,
  (t.mean_reward - g.mean_start) / nullif(g.sd_start, 0) AS gain
FROM chosen c
JOIN retraining_runs x USING (run_id)
JOIN group_results g USING (run_id)
JOIN group_traces t USING (run_id, group_name)
WHERE c.audit = 'passed' AND c.replicate_id IN ({among(list(ids))})
  AND t.t IN ({", ".join(map(str, steps))})"""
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
