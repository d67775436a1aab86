"""The study of votes against the same method in plain NumPy and pandas, and its growth."""

import time
import tracemalloc

import numpy as np

from benchmarks.measure import report, speedup
from benchmarks.votes_baseline import Baseline
from tests.support.votes import World
from tracker.engine.votes.curation import own
from tracker.engine.votes.params import Method
from tracker.engine.votes.study import analyse


def _votes(shape: str, n: int):
    """About n votes, four to an item and fifty to a rater. Pairs are of eight replies a prompt."""
    raters, is_pairs = (n * 17 // 1000, n * 3 // 1000), shape == "pairs"
    world = World(shape, raters, n // (2 if is_pairs else 4), 0.5, replies=8 * is_pairs)
    rng = np.random.default_rng(0)
    return world.votes(world.tastes(rng), rng), world.shares


def _timed(work, *arguments):
    start = time.process_time()
    return work(*arguments), time.process_time() - start


def _plain(votes, shares, method):
    return Baseline(votes, shares).analyse(method)


def run(method: Method = Method(3)) -> None:  # noqa: B008
    for shape in "scale", "pairs":
        name = "pairs" if shape == "pairs" else "ratings"
        votes, shares = _votes(shape, 100_000)
        rule, brief = own(shares), Method(3, blocks=2, shuffles=1)
        analyse(votes, rule, brief)
        study, small = _timed(analyse, votes, rule, method)
        plain, slow = _timed(_plain, votes, shares, method)
        np.testing.assert_allclose(study.gains.value[1:], plain.gains, atol=1e-3)
        speedup(f"100,000 {name}, with intervals and shuffles", slow, small, 5)

        million = _votes(shape, 1_000_000)[0]
        large = _timed(analyse, million, rule, method)[1]
        report(f"a million {name}", large / small, "times the time", f"{large:.0f} s", most=15)
        tracemalloc.start()
        analyse(million, rule, brief)
        report(f"a million {name}", tracemalloc.get_traced_memory()[1] / 1e6, "MB", most=1000)
        tracemalloc.stop()
