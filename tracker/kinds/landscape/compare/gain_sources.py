"""What `compare remedies` needs from a kind of run, and how landscape runs provide it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tracker.analysis.answer import ComparisonRequest, query_rows
from tracker.core.rows import Row
from tracker.engine import remedies
from tracker.engine.numerics import Floats
from tracker.engine.paired import Gains
from tracker.kinds.landscape.compare.families import Run
from tracker.kinds.landscape.compare.typed_keys import among
from tracker.kinds.landscape.summary.findings import CAVEATS
from tracker.store.annotations import OUTDATED
from tracker.store.database import Database
from tracker.store.readonly import fetch

# The KL of an exact landscape is not stored. It is computed again up to this many atom-steps in one
# comparison, which take a few seconds. A run and a step cost at least so much.
_MOST_WORK, _WORK_OF_A_RUN, _WORK_OF_A_STEP, _TIMES_FOR_FINITE_K = 2e8, 4e5, 1000, 20

At = tuple[str, int]  # a run's id and a step


class Measured(NamedTuple):
    """One setting's gains at one step, by group. `by_seed` has those of each seed, if any."""

    gains: Gains
    by_seed: Mapping[int, Floats] = {}
    can_be_paired: bool = True


class GainSource(ABC):
    """The gains of one kind's runs. A manifest names it in its `sources`.

    An instance serves one comparison.
    """

    over_seeds = False  # whether a setting is all the runs that differ in their seed alone
    step_name = "step"

    def __init__(self, db: Database, request: ComparisonRequest) -> None:
        self.db, self.request = db, request

    @abstractmethod
    def query(self) -> str:
        """A row for each setting and group, in that order, with the columns that `families` needs.

        `last_step` is the last step that can be compared. `evidence` is what an interval is over:
        raters, rows or seeds, or else it is exact.
        """

    @abstractmethod
    def left_out(self, row: Row) -> Mapping[str, int]:
        """How many of a setting's runs do not count, by the reason."""

    @abstractmethod
    def caveat(self, row: Row) -> str:
        """A sentence, without its full stop, that findings on a setting's data must add, if any."""

    @abstractmethod
    def gains(
        self, runs: Sequence[Run], names: Sequence[str], steps: Sequence[int]
    ) -> dict[At, Measured]:
        """The named groups' gains in some settings of a family, at the steps that they have."""

    def divergences(self, runs: Sequence[Run], steps: Sequence[int]) -> dict[At, float]:
        """Their KL from the start, where it is known."""
        return {}

    def notes(self, runs: Sequence[Run]) -> Iterator[str]:
        """Any sentences on the runs that these settings count."""
        return iter(())


class LandscapeGains(GainSource):
    """Held-out gains on votes, supported gains on a sample, and else exact ones."""

    _work = 0.0

    def query(self) -> str:
        def fails(clause: str) -> str:
            return f"""EXISTS (SELECT 1 FROM audit_verdicts a
      WHERE a.run_id = r.run_id AND a.clause = '{clause}' AND NOT a.ok)"""

        has_gains = "(g.mass_final IS NOT NULL OR v.run_id IS NOT NULL)"
        return f"""\
SELECT r.run_id, r.name, l.file_name, g.group_name, g.column_name, g.share, g.sd_start,
  coalesce(l.horizon, l.steps) AS last_step, l.n_atoms, v.is_pairs, v.clustered,
  CASE WHEN v.run_id IS NOT NULL THEN 'raters' WHEN l.horizon IS NOT NULL THEN 'rows'
    ELSE 'exact' END AS evidence,
  CASE WHEN r.run_id IN (SELECT run_id FROM run_tags WHERE key = '{OUTDATED}')
      THEN 'marked as outdated'
    WHEN l.k_method = 'monte_carlo' THEN 'computed by Monte Carlo, whose error is not stored'
    WHEN l.horizon = 0 AND l.steps > 0 THEN 'whose sample supports no forecast'
    WHEN {fails("solver_converged")} THEN 'whose solver did not converge'
    WHEN {fails("enough_raters")} THEN 'with too few raters in a group'
    WHEN {fails("same_items")} THEN 'whose groups judged different items'
    END AS left_out,
  CAST(r.spec AS TEXT) AS spec
FROM runs r
JOIN landscape_runs l ON l.run_id = r.run_id
JOIN group_results g ON g.run_id = r.run_id
LEFT JOIN vote_runs v ON v.run_id = r.run_id
{self.request.filters.clause(has_gains, run_id="r.run_id")}
ORDER BY r.run_id, g.position"""

    def left_out(self, row: Row) -> Mapping[str, int]:
        return {row["left_out"]: 1} if row["left_out"] else {}

    def caveat(self, row: Row) -> str:
        if row["clustered"]:
            return (
                "The groups are clusters of these same votes, which inflates the gap between them"
            )
        return CAVEATS[True] if row["evidence"] == "rows" else ""

    def gains(
        self, runs: Sequence[Run], names: Sequence[str], steps: Sequence[int]
    ) -> dict[At, Measured]:
        where = f"{_at(runs, steps)} AND g.group_name IN ({among(names)})"
        if (evidence := runs[0].groups[0]["evidence"]) == "exact":
            column = "(x.mean_reward - g.mean_start) / g.sd_start"
            found = self._by_group("group_traces", column, where)
            return {at: Measured(remedies.exact(own[:, 0])) for at, own in found.items()}
        view = "held_out_gains" if evidence == "raters" else "supported_gains"
        found = self._by_group(view, "x.gain, x.ci_low, x.ci_high", where)
        replicates = self._by_group("gain_replicates", "x.gain", where, ", x.replicate")
        measured = {}
        for at, own in found.items():
            gain, low, high = own.T
            again = replicates.get(at, np.repeat(gain, 2)).reshape(gain.size, -1).T
            if not np.isnan(own).any():
                measured[at] = Measured(Gains.stored(gain, low, high, again), {}, at in replicates)
        return measured

    def _by_group(self, view: str, columns: str, where: str, order: str = "") -> dict[At, Floats]:
        """Some columns of a view, with rows in the groups' order."""
        query = f"""SELECT x.run_id, x.t, {columns}
            FROM {view} x JOIN group_results g USING (run_id, group_name)
            WHERE {where}
            ORDER BY x.run_id, x.t, g.position{order}"""
        rows = fetch(self.db, query).rows
        return {
            at: np.array([row[2:] for row in own], float)
            for at, own in groupby(rows, lambda row: (row[0], row[1]))
        }

    def divergences(self, runs: Sequence[Run], steps: Sequence[int]) -> dict[At, float]:
        query = f"SELECT * FROM step_divergences x WHERE {_at(runs, steps)}"
        found = {(r["run_id"], r["t"]): r["kl_from_start"] for r in query_rows(self.db, query)}
        lacking = [run for run in runs if (run.id, steps[-1]) not in found]
        work = sum(_work(run, sum(steps)) for run in lacking)
        if lacking and runs[0].groups[0]["evidence"] != "raters" and self._work + work < _MOST_WORK:
            from tracker.kinds.landscape.compute.divergence import divergences  # imports Numba

            self._work += work
            found |= divergences(self.db, [run.id for run in lacking], steps)
        return found


def _at(runs: Sequence[Run], steps: Sequence[int]) -> str:
    return f"x.run_id IN ({among([run.id for run in runs])}) AND x.t IN ({str(list(steps))[1:-1]})"


def _work(run: Run, steps: int) -> float:
    times = 1 if run.keys["k"] == "inf" else _TIMES_FOR_FINITE_K
    return _WORK_OF_A_RUN + times * steps * (run.groups[0]["n_atoms"] + _WORK_OF_A_STEP)
