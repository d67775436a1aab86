"""Paired differences between two estimates of gains on the same data."""

import numpy as np
import pytest

from tracker.engine.paired import Gains
from tracker.engine.votes.inference import Estimate

NOISE = np.random.default_rng(0).normal(size=(40, 2)) / 100


def gains(values, below=0.0, above=0.0):
    low, high = Estimate(np.array(values), values + NOISE).interval()
    return Gains.stored(np.array(values), low - below, high + above, values + NOISE)


def test_stored_gains_give_their_own_interval_back():
    low, high = Estimate(np.array([1.0, 2.0]), NOISE).interval()
    found = gains([1.0, 2.0], 0.1, np.inf).interval()
    assert found[0] == pytest.approx(low - 0.1) and np.isposinf(found[1]).all()
    assert gains([1.0, 2.0]).interval()[1] == pytest.approx(high)


def test_shared_noise_cancels_in_a_difference_and_the_allowances_change_sides():
    low, high = gains([1.0, 2.0], below=0.3).minus(gains([0.5, 0.5], above=0.4)).interval()
    assert low == pytest.approx([0.0, 1.0]) and high == pytest.approx([0.5, 1.5])


def test_a_group_without_a_share_adds_no_unbounded_allowance():
    total = gains([1.0, 2.0], above=np.array([0.2, np.inf])).weighted(np.array([1.0, 0.0]))
    assert total.estimate.value == 1 and total.above == pytest.approx(0.2)
