"""The stored scores of items, for the comparisons that pair two runs item by item."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np

from tracker.analysis.answer import query_rows
from tracker.core.rows import Row
from tracker.engine.instruments.intervals import Mean, are_coarse, means
from tracker.engine.numerics import Floats
from tracker.kinds.instrument.compare.blocks import among
from tracker.store.database import Database


class ItemScores:
    """Some runs' keyed scores: `of[run_id][dimension]` has them in the order of the items' ids."""

    def __init__(self, db: Database, runs: Iterable[Row]) -> None:
        query = f"""SELECT run_id, dimension, score FROM item_scores WHERE {among(runs)}
            ORDER BY run_id, dimension, item_id"""
        self.of: dict[str, dict[str, Floats]] = {}
        for (run_id, name), own in groupby(
            query_rows(db, query), itemgetter("run_id", "dimension")
        ):
            self.of.setdefault(run_id, {})[name] = np.array([row["score"] for row in own], float)

    def are_coarse(self, *run_ids: str) -> bool:
        return are_coarse(own for run_id in run_ids for own in self.of[run_id].values())

    def differences(self, pairs: Sequence[tuple[str, str]]) -> dict[str, Mean]:
        """By dimension, the first run's score less the second's, averaged over some pairs.

        Dimensions on which the runs have other items, as two parts may, are left out.
        """
        runs = [self.of[run_id] for pair in pairs for run_id in pair]
        shared = (n for n, x in runs[0].items() if all(len(r.get(n, ())) == x.size for r in runs))
        by_item = {
            name: np.mean([self.of[a][name] - self.of[b][name] for a, b in pairs], axis=0)
            for name in shared
        }
        return means(by_item, self.are_coarse(*(run_id for pair in pairs for run_id in pair)))
