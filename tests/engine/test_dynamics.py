from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.plain_numpy import plain_trace
from tests.engine.oracle import (
    assert_same_trace,
    landscapes,
    log_space_trace,
    random_landscape,
    shares,
)
from tracker.engine.landscapes import dynamics
from tracker.engine.landscapes.landscape import Landscape, build
from tracker.engine.landscapes.params import Start
from tracker.engine.landscapes.prepared import Prepared
from tracker.engine.landscapes.shapes import Quadratic
from tracker.errors import InputError


def trace(landscape, q, steps=40, every=1):
    return dynamics.evolve(Prepared(landscape), q, steps, every).trace()


@given(landscapes(), shares)
def test_both_kernels_equal_log_space_at_any_range(landscape, q):
    expected = log_space_trace(landscape, q, 40)
    assert_same_trace(trace(landscape, q), expected)
    assert_same_trace(dynamics.evolve_wide(Prepared(landscape), q, 40).trace(), expected)


@given(landscapes(), shares)
def test_mass_is_conserved(landscape, q):
    prepared = Prepared(landscape)
    assert np.exp(dynamics.log_masses(prepared, q, 30)).sum() == pytest.approx(1, abs=1e-12)
    totals = trace(landscape, q)[:, 1:4].sum(axis=1)
    assert totals.min() > 1 - 1e-12
    assert totals.max() < 1 + 1e-12 or not prepared.geometry.disjoint


@given(landscapes(spreads=(0.5, 4, 30)), shares, st.sampled_from([-900, 3, 1000]))
def test_shifting_a_reward_moves_only_its_mean(landscape, q, shift):
    expected = trace(landscape, q)
    expected[:, 6] += shift
    assert_same_trace(trace(replace(landscape, r1=landscape.r1 + shift), q), expected)


@given(landscapes(), shares)
def test_swapping_the_rewards_and_q_mirrors_the_result(landscape, q):
    mirrored = trace(replace(landscape, r1=landscape.r2, r2=landscape.r1), 1 - q)
    assert_same_trace(mirrored[:, [0, 2, 1, 3, 4, 5, 8, 9, 6, 7]], trace(landscape, q))


@pytest.mark.parametrize("shape", [Quadratic(4), Quadratic(2, n=61, dim=2, half_width=4)])
def test_the_fast_kernel_takes_the_papers_geometry_and_equals_the_baseline(shape):
    landscape = build(shape, Start("gaussian", 0.5, 3))
    path = dynamics.evolve(Prepared(landscape), 0.3, 200)
    assert path.method == "fast"
    assert_same_trace(path.trace(), plain_trace(landscape, 0.3, 200))


def test_an_atom_that_the_fast_kernel_cannot_see_still_takes_over():
    r = np.array([0, -3, -0.2]), np.array([-3, 0, -0.2])
    landscape = Landscape(*r, 0.1, np.array([np.log(0.5), np.log(0.5), -800]))
    found = trace(landscape, 0.5, 2500, 2500)
    assert found[0, 3] == 0 and found[-1, 3] == pytest.approx(1)
    assert_same_trace(found, log_space_trace(landscape, 0.5, 2500)[[0, -1]])


@pytest.mark.parametrize("q", [0.0, 1.0])
@pytest.mark.parametrize("seed", range(12))
def test_the_reward_of_a_silent_group_changes_nothing_however_large(q, seed):
    huge = random_landscape(seed, 7, 3.4e38, massless=0)
    heard = huge.r1 if q else huge.r2
    found = trace(huge, q, 10)
    alone = trace(replace(huge, r1=heard, r2=heard), q, 10)
    assert not np.isnan(found).any()
    assert found[1:, 5].tolist() == [0] * 10
    moments = [6, 7] if q else [8, 9]
    np.testing.assert_allclose(found[:, moments], alone[:, moments], rtol=1e-12)


def test_a_start_beyond_the_digits_of_doubles_is_refused():
    start = Start("gaussian", 10, 1e-3)
    assert_same_trace(
        trace(near := build(Quadratic(4), start), 0.3), log_space_trace(near, 0.3, 40)
    )
    with pytest.raises(InputError, match="lose its digits"):
        trace(build(Quadratic(4), start, 1e-6), 0.3)


def test_a_huge_constant_reward_has_no_variance():
    landscape = Landscape(
        np.full(3, 1e100), np.array([0, -1, -2.0]), 0.1, np.log([0.5, 0.25, 0.25])
    )
    found = dynamics.evolve_fast(Prepared(landscape), 0.5, 20).trace()
    np.testing.assert_allclose(found[:, 6:8], [[1e100, 0]] * 21, rtol=1e-15)


def test_masses_are_given_down_to_the_smallest_doubles():
    r = np.array([0, -9, -9.0]), np.array([-9, 0, -9.0])
    landscape = Landscape(*r, 0.1, np.log(np.full(3, 1 / 3)))
    found, expected = trace(landscape, 0.5, 95)[:, 3], log_space_trace(landscape, 0.5, 95)[:, 3]
    assert 0 < expected[87] < 1e-308 and expected[-1] == 0
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=5e-324)


def test_violations_are_counted_at_steps_that_are_not_recorded():
    path = dynamics.evolve(Prepared(build(Quadratic(4), Start())), 0.3, 25, 10)
    assert path.trace()[:, 0].tolist() == [0, 10, 20, 25]
    assert path.rho()[2:] == (5, 0, 4)


def test_a_run_cut_into_several_calls_is_the_same_run(monkeypatch):
    landscape = build(Quadratic(3, n=501), Start())
    whole = trace(landscape, 0.3)
    monkeypatch.setattr(dynamics, "_WORK_PER_CALL", 4000)
    assert_same_trace(trace(landscape, 0.3), whole)
