import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.engine.oracle import enumerated_log_H, random_landscape
from tests.support.user import plateau
from tracker.engine.landscapes import monte_carlo
from tracker.engine.landscapes.quadrature import Quadrature


@given(
    st.integers(0, 10**6),
    st.integers(1, 6),
    st.sampled_from([0.1, 3, 40, 900]),
    st.sampled_from([2, 500]),
    st.integers(2, 5),
)
def test_quadrature_equals_enumeration(seed, atoms, spread, depth, k):
    landscape = random_landscape(seed, atoms, spread, depth)
    r, log_p = landscape.r1, landscape.log_p0
    expected = enumerated_log_H(log_p, r, k)
    assert Quadrature(r).log_H(log_p, k) == pytest.approx(expected, abs=1e-10)


def test_rewards_hundreds_apart():
    log_H = Quadrature(np.array([0.0, -800])).log_H(np.log([0.3, 0.7]), 2)
    assert np.exp(log_H) == pytest.approx([1.7, 0.7], abs=1e-10)


@pytest.mark.parametrize("k", [10**3, 10**6, 10**9])
def test_large_k_tends_to_the_infinite_case_like_one_over_k(k):
    landscape = random_landscape(1, 50, 3)
    r, p = landscape.r1, np.exp(landscape.log_p0)
    H = np.exp(Quadrature(r).log_H(landscape.log_p0, k))
    assert p @ H == pytest.approx(1, abs=1e-12)
    assert 0.1 < k * np.abs(H - np.exp(r) / (p @ np.exp(r))).max() < 20


@pytest.mark.parametrize("k", [2, 4, 100])
def test_monte_carlo_agrees_with_quadrature(k):
    landscape = random_landscape(2, 8, 4)
    rewards, log_p = np.stack([landscape.r1, landscape.r2]), landscape.log_p0
    found = monte_carlo.log_H(log_p, rewards, k, 100_000, np.random.default_rng(0))
    np.testing.assert_allclose(found, [Quadrature(r).log_H(log_p, k) for r in rewards], atol=0.02)


def test_a_seed_decides_a_monte_carlo_run(new_database):
    from tests.support.user import User

    spec = plateau(k=4, k_method="monte_carlo", n_mc=200, seed=[1, 2])
    first, second = (list(User(new_database()).launch(spec).runs["a_final"]) for _ in range(2))
    assert first == second and first[0] != first[1]
