"""Break-even values, and the coverage of their intervals."""

import numpy as np
import pytest

from tracker.engine.break_even import Crossing, crossings
from tracker.engine.seeds import share_interval


def found(y, half=0.0):
    y = np.array(y, float)
    return crossings(np.arange(y.size, dtype=float), y, y - half, y + half, 0)


def covers(every, truth):
    return any((own.low or -np.inf) <= truth <= (own.high or np.inf) for own in every)


def test_an_interval_reaches_to_the_nearest_clear_points():
    assert found([-3, -1, 3]) == [Crossing(1.25, 1, 2, True)]
    assert found([-3, -1, 3], 2) == [Crossing(1.25, 0, 2, True)]
    assert found([3, 1, -1], 2) == [Crossing(1.5, 0, None, False)]
    assert found([-1, 1, -1]) == [Crossing(0.5, 0, 1, True), Crossing(1.5, 1, 2, False)]


def test_a_sweep_that_does_not_reach_the_level_has_no_value():
    assert found([3, 2, 1]) == found([2, 1, 0]) == found([0, 0]) == []
    assert found([3, -1, 3], 2) == [Crossing(None, 0, 2, None)]
    assert found([3, 2, 1], 1.5) == [Crossing(None, 1, None, None)]


@pytest.mark.parametrize("points", [3, 6, 25])
@pytest.mark.parametrize("shared", [0, 0.9])
@pytest.mark.parametrize("noise", [0.01, 0.1])
def test_a_curved_gains_crossing_is_covered(points, shared, noise):
    rng, x, covered = np.random.default_rng(0), np.linspace(0.05, 0.95, points), []
    for truth in rng.uniform(0.1, 0.9, 400):
        errors = shared * rng.normal() + np.sqrt(1 - shared**2) * rng.normal(size=points)
        y = np.sqrt(x) - np.sqrt(truth) + noise * errors
        covered.append(covers(crossings(x, y, y - 1.96 * noise, y + 1.96 * noise, 0), truth))
    assert np.mean(covered) >= 0.94


@pytest.mark.parametrize("seeds", [20, 200])
def test_the_samples_that_keep_a_group_are_covered(seeds):
    rng, x, covered, closed = np.random.default_rng(0), np.geomspace(10, 1000, 7), [], []
    for truth in rng.uniform(30, 300, 300):
        kept = rng.binomial(seeds, 1 - 0.05 ** (x / truth))
        every = crossings(
            x, kept / seeds, *np.array([share_interval(n, seeds) for n in kept]).T, 0.95
        )
        covered.append(covers(every, truth))
        closed.append(None not in every[0])
    assert np.mean(covered) >= 0.95
    assert np.mean(closed) == (seeds == 200)  # 20 seeds can never show a chance above 0.95


def test_a_gain_that_never_crosses_is_not_said_to():
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 6)
    curves = 0.1 + 0.1 * rng.normal(size=(400, 6))
    every = [crossings(x, y, y - 0.196, y + 0.196, 0) for y in curves]
    assert np.mean([any(None not in own for own in each) for each in every]) <= 0.05
