"""The verdicts on remedies, by seeded simulation with no effect and with a planted one."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.engine import test_few_replies as tables
from tests.support.votes import World, true_gains
from tracker.engine import remedies
from tracker.engine.groups.params import Curation
from tracker.engine.groups.sample_check import supported
from tracker.engine.paired import Gains
from tracker.engine.votes.curation import own
from tracker.engine.votes.inference import Estimate
from tracker.engine.votes.params import Method
from tracker.engine.votes.study import analyse


def worst_off(settings):
    """Each later setting's difference from the first, as rows of a value and its ends."""
    baseline, *others = settings
    shares = (np.ones_like(baseline.below),) * 2
    found = (remedies.differences(each, baseline, shares, len(others)) for each in others)
    return np.array([each.worst_off for each in found])


def all_covered(found, truth):
    """Whether the intervals hold every difference of the least true gains, by setting and group."""
    true = truth[1:].min(axis=1) - truth[0].min()
    return ((found[:, 1] - 1e-9 <= true) & (true <= found[:, 2] + 1e-9)).all()


@given(arrays(float, (2, 3), elements=st.floats(-5, 5)))
def test_exact_gains_differ_by_the_difference_of_their_least(gains):
    (found,) = worst_off([*map(remedies.exact, gains)])
    assert found == pytest.approx([gains[1].min() - gains[0].min()] * 3, abs=1e-9)


def test_a_path_is_interpolated_in_the_root_of_its_kl():
    path = [(1.0, remedies.exact(np.array([2.0]))), (9.0, remedies.exact(np.array([4.0])))]
    found = [remedies.at_divergence(path, kl).estimate.value[0] for kl in (0, 0.25, 1, 4, 9)]
    assert found == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("seeds", [3, 10])
@pytest.mark.parametrize("means", [(0, 0), (0, 0, 0, 0), (0, 0.3), (0, 5)])
def test_the_best_of_many_equal_settings_is_no_finding(means, seeds):
    rng = np.random.default_rng(0)
    studies = rng.normal(size=(100, 9, seeds, len(means))) + means
    found = [worst_off([*map(remedies.over_seeds, each)]) for each in studies]
    assert np.mean([not all_covered(each, np.zeros((9, 1))) for each in found]) <= 0.05


def test_one_setting_that_helps_is_found_among_many_over_seeds():
    rng = np.random.default_rng(0)
    studies = rng.normal(size=(50, 13, 20, 2)) + 5 * rng.normal(size=(50, 1, 20, 1))
    studies[:, 1] += 2.5
    found = np.array([worst_off([*map(remedies.over_seeds, each)]) for each in studies])
    assert (found[:, 0, 1] > 0).mean() >= 0.9
    assert (found[:, 1:, 1] > 0).any(axis=1).mean() <= 0.05


def on_votes(world, settings, n):
    """Yield the differences between some (minority's share, temperature), and the true gains."""
    rng, quick = np.random.default_rng(0), Method(2, blocks=20, shuffles=1)
    tastes = world.tastes(rng)
    for _ in range(n):
        votes, gains, truth = world.votes(tastes, rng), [], []
        for share, temperature in settings:
            shares, method = [1 - share, share], replace(quick, temperature=temperature)
            study = analyse(votes, own(shares), method)
            value, replicates = study.gains.value[-1], study.gains.replicates[:, -1]
            gains.append(Gains(Estimate(value, replicates), *np.zeros((2, 2))))
            truth.append(true_gains(world.mean_votes(tastes), shares, votes, method)[-1])
        yield worst_off(gains), np.array(truth)


SETTINGS = [(0.15, None), (0.5, None), (0.9, None), (0.15, 0.3), (0.5, 0.3), (0.15, 5)]


@pytest.mark.parametrize("signal", [0, 1])
def test_on_votes_tied_groups_give_no_false_difference(signal):
    found = on_votes(
        World(raters=(60, 20), items=60, signal=signal, per_item=(8, 12)), SETTINGS, 40
    )
    assert np.mean([not all_covered(*each) for each in found]) <= 0.05


def test_on_votes_a_larger_share_is_found_to_help_an_opposed_minority():
    world = World(raters=(60, 40), items=60, agreement=-0.5, per_item=(20, 30))
    found = list(on_votes(world, SETTINGS, 20))
    assert np.mean([all_covered(*each) for each in found]) >= 0.95
    assert np.mean([differences[0, 1] > 0 for differences, _ in found]) >= 0.8


@pytest.mark.parametrize(("prompts", "replies"), [(1, 800), (100, 8)])
def test_on_a_sample_only_the_setting_that_helps_is_found(prompts, replies):
    """Exchanged shares leave the least gain as it is, and with even shares the groups tie."""
    rng, shape, tastes = np.random.default_rng(0), tables.SHAPES["normal"], tables.OPPOSED
    curations = [Curation(((0, (q, 1 - q)),)) for q in (0.9, 0.1, 0.5)]
    truth = np.array(
        [tables.true_gains(shape, tastes, each, 2, prompts=2)[0] for each in curations]
    )
    found = []
    for _ in range(20):
        table = tables.table(shape, tastes, rng, prompts, replies, 2)
        checks = [supported(table, each, 1) for each in curations]
        found.append(worst_off([Gains.stored(*c.gains[1].T, c.replicates[:, 0]) for c in checks]))
    assert truth[1].min() == pytest.approx(truth[0].min(), abs=1e-6)
    assert np.mean([all_covered(each, truth) for each in found]) >= 0.95
    assert np.mean([each[1, 1] > 0 for each in found]) >= 0.8
