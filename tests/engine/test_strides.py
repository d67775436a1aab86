"""Compiled strides of many steps against single steps on logarithms, on seeded landscapes."""

from itertools import islice

import numpy as np
import pytest
from scipy.special import log_softmax

from tracker.engine.groups import dynamics, kernels
from tracker.engine.groups.params import Curation, Group, Scores
from tracker.engine.groups.pools import Population, expected


@pytest.fixture
def strides(monkeypatch):
    """Whether each stride so far succeeded."""
    found, stride = [], kernels.stride
    monkeypatch.setattr(kernels, "stride", lambda *x: found.append(stride(*x)) or found[-1])
    return found


def assert_equals_single_steps(scores, curation, steps, every=1, unseen=1e-280):
    population = Population(scores, [Group(eps=0.3)] * len(scores.rewards))
    pools, course = population.pools, dynamics.evolve(population, curation, steps, every)
    single = list(islice(dynamics.walk(pools, curation), steps + 1))
    assert list(course.recorded) == sorted({*range(0, steps, every), steps})
    for t, found in course.recorded.items():
        pairs = zip(pools, single[t], strict=True)
        by_pool = [(expected(pool.basins, p), *pool.moments(p)) for pool, (_, p) in pairs]
        masses, gaps, variances = map(population.total, zip(*by_pool, strict=True))
        np.testing.assert_allclose(found.masses, masses, 1e-9, unseen)
        np.testing.assert_allclose(found.gaps, gaps, 1e-9, unseen)
        np.testing.assert_allclose(found.variances, variances, 1e-9, 1e-24)
    for last in course.last, dynamics.after(pools, curation, steps):
        for found, right in zip(last, single[-1], strict=True):
            np.testing.assert_allclose(found.log_p, right.log_p, 1e-11, 1e-9)
    return course


@pytest.mark.parametrize("seed", range(60))
def test_strides_equal_single_steps(seed, strides):
    rng = np.random.default_rng(seed)
    groups, n, steps = rng.integers(1, 6), rng.choice([3, 40, 700]), rng.integers(30, 90)
    rewards = rng.normal(size=(groups, n)) * rng.choice([0.3, 3, 100])
    log_p0 = rng.normal(size=n) * rng.choice([0, 1, 5])
    log_p0[1:][rng.random(n - 1) < rng.choice([0, 0.3])] = -np.inf
    prompt = np.unique(rng.integers(4, size=n), return_inverse=True)[1] if seed % 3 else None
    shares = rng.dirichlet(np.ones(groups), 2)
    shares[0, 1:] *= rng.random(groups - 1) < 0.7
    phases = [(t, tuple(q / q.sum())) for t, q in zip((0, 17), shares, strict=True)]
    curation = Curation(tuple(phases[: 1 + seed % 2]), rng.choice([0, 0, 0.1]))
    scores = Scores(rewards, log_softmax(log_p0), prompt)
    assert_equals_single_steps(scores, curation, steps, rng.choice([1, 1, 7]))
    assert any(strides)


def test_a_mass_that_underflowed_returns_within_a_stride(strides):
    scores = Scores(np.array([[-10.0, 0.0, -12.0]]), np.array([0.0, -2000.0, -50.0]))
    # It shows again only from the next leg, by when it has grown by e^320 at most.
    course = assert_equals_single_steps(scores, Curation(((0, (1.0,)),)), 230, unseen=1e-160)
    assert course.recorded[100].masses[0] == 0 and course.recorded[230].masses[0] > 0.999
    assert all(strides)


def test_an_atom_that_was_left_out_is_taken_back_as_soon_as_it_shows(strides):
    rewards = np.array([[-20.0, -21.0, -20.0, 0.0], [0.0, -1.0, -0.1, -0.1]])
    scores = Scores(rewards, log_softmax([0.0, 0.0, 0.0, -420.0]))
    assert_equals_single_steps(scores, Curation(((0, (0.5, 0.5)),)), 40)
    assert all(strides)


def test_single_steps_take_over_while_a_group_has_no_mass_near_its_rewards(strides):
    scores = Scores(np.array([[0.0, -90.0], [-90.0, 0.0]]), np.array([0.0, -900.0]))
    assert_equals_single_steps(scores, Curation(((0, (0.5, 0.5)),)), 60)
    assert not strides[0] and strides[-1]
