"""The engine for any number of groups. Each result is checked before it is timed."""

import tracemalloc

import numpy as np

from benchmarks.measure import STEPS, race, report, seconds, speedup
from tracker.engine.groups import dynamics, study
from tracker.engine.groups.limit import limit_of
from tracker.engine.groups.params import Curation, Group, Scores
from tracker.engine.groups.pools import Population
from tracker.engine.groups.scores import scores_of
from tracker.engine.landscapes.params import Start
from tracker.engine.landscapes.shapes import Quadratic

SHARES = (0.5, 0.3, 0.2)
THREE = scores_of(Quadratic(0), Start(), optima=[(-3,), (0,), (3,)])


def run() -> None:
    _dynamics()
    _limit()
    _prompts()


def _plain() -> np.ndarray:
    """Each group's mass, mean and variance at each step, as the formula reads."""
    p, rows = np.exp(THREE.log_p0), []
    for _ in range(STEPS + 1):
        means = [np.sum(p * r) for r in THREE.rewards]
        masses = [p[r >= r.max() - 0.1].sum() for r in THREE.rewards]
        variances = [np.sum(p * (r - m) ** 2) for r, m in zip(THREE.rewards, means, strict=True)]
        rows.append([masses, means, variances])
        pairs = zip(SHARES, THREE.rewards, strict=True)
        p = p * sum(q * np.exp(r) / np.sum(p * np.exp(r)) for q, r in pairs)
    return np.array(rows)


def _dynamics() -> None:
    def ours() -> np.ndarray:
        population = Population(THREE, [Group()] * 3)
        course = dynamics.evolve(population, Curation(((0, SHARES),)), STEPS)
        return np.array([[m[:3], g + population.level, v] for m, g, v in course.recorded.values()])

    np.testing.assert_allclose(ours(), _plain(), 1e-9, 1e-12)
    speedup("three groups on 4,001 atoms", *race(_plain, ours), 20)


def _table(rows: int, groups: int, replies: int = 0) -> Scores:
    rewards = np.random.default_rng(0).normal(size=(groups, rows))
    prompt = np.arange(rows) // replies if replies else None
    return Scores(rewards, np.full(rows, -np.log(rows)), prompt)


def _limit() -> None:
    scores = _table(1_000_000, 5)
    for s in 0, 0.1:
        curation = Curation(((0, (0.3, 0.25, 0.2, 0.15, 0.1)),), s)

        def find(curation: Curation = curation) -> None:
            assert limit_of(Population(scores, [Group()] * 5).pools[0], curation).excess < 1e-9

        (time,) = race(find, rounds=3)
        report(
            f"the limit of a million rows and five groups, real_share {s}", time, "s", most=not s
        )


def _prompts() -> None:
    costs = []
    for rows in 100_000, 1_000_000:
        scores = _table(rows, 3, replies=10)

        def whole(scores: Scores = scores) -> None:
            assert study.run(Population(scores, [Group()] * 3), Curation(((0, SHARES),)), 20).limit

        (time,) = race(whole, rounds=3)
        tracemalloc.start()
        seconds(whole)
        costs.append((time, tracemalloc.get_traced_memory()[1]))
        tracemalloc.stop()
    (small, large), (time, peak) = costs, costs[1]
    detail = f"{time:.1f} s and {peak / 1e6:.0f} MB for a million rows in 100,000 prompts"
    report("ten times the rows and prompts", large[0] / small[0], "times the time", detail, most=15)
    report("ten times the rows and prompts", large[1] / small[1], "times the memory", most=11)
