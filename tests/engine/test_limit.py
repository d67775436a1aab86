import numpy as np
import pytest
from hypothesis import given

from tests.engine.oracle import landscapes, random_landscape, shares
from tracker.engine.landscapes import dynamics
from tracker.engine.landscapes.landscape import Landscape
from tracker.engine.landscapes.limit import Limits
from tracker.engine.landscapes.prepared import Prepared


def limits(r1, r2, p0, eps=0.1):
    with np.errstate(divide="ignore"):
        log_p0 = np.log(np.array(p0) / sum(p0))
    return Limits(Prepared(Landscape(np.array(r1, float), np.array(r2, float), eps, log_p0)))


@given(landscapes(), shares.filter(lambda q: 0 < q < 1))
def test_the_limit_passes_its_certificate(landscape, q):
    prepared = Prepared(landscape)
    log_Z1, log_Z2 = Limits(prepared).at(q).log_Z
    u, v = (x[prepared.has_mass] for x in (prepared.points.log_u, prepared.points.log_v))
    W = q * np.exp(u - log_Z1) + (1 - q) * np.exp(v - log_Z2)
    assert W.max() == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize("seed", range(40))
def test_the_limit_agrees_with_long_iteration(seed):
    prepared = Prepared(random_landscape(seed, 3 + seed, spread=[2, 6, 40][seed % 3], eps=0.3))
    q = np.random.default_rng(seed).uniform(0.05, 0.95)
    limit, path = Limits(prepared).at(q), dynamics.evolve(prepared, q, 60_000, 60_000)
    assert limit.masses == pytest.approx(path.final(), abs=1e-8)
    assert limit.rho == pytest.approx(path.trace()[-1, 5], abs=1e-8)
    assert limit.variances == pytest.approx(path.trace()[-1, [7, 9]], abs=1e-6)


def test_q_just_inside_the_exact_window_keeps_both_and_just_outside_does_not():
    opened = 0
    for seed in range(60):
        prepared = Prepared(random_landscape(seed, 6, spread=4, massless=0.1))
        window = Limits(prepared).window()
        if window.status == "empty":
            ends = (Limits(prepared).at(q).masses for q in np.linspace(0, 1, 41))
            assert all(min(end.a, end.b) == 0 for end in ends)
        elif window.status == "open":
            opened += 1
            step = min(1e-3, (window.high - window.low) / 3)
            for end, inward in (window.low, step), (window.high, -step):
                inside, outside = (
                    dynamics.evolve(prepared, q, 100_000, 0).final()
                    for q in (end + inward, end - inward)
                )
                assert min(inside.a, inside.b) > 1e-4 and min(outside.a, outside.b) < 1e-9
    assert opened >= 10


def test_a_massless_atom_takes_no_mass_but_counts_for_rho():
    limit = limits([0, -3, -0.2], [-3, 0, -0.2], [1, 1, 0]).at(0.5)
    assert limit.masses == pytest.approx((0.5, 0.5, 0))
    assert limit.rho == pytest.approx(np.exp(-0.2) / ((1 + np.exp(-3)) / 2))


def test_a_lone_voice_keeps_its_tied_best_atoms_in_their_first_proportions():
    found = limits([0, 0, -2], [-3, 0, -0.05], [1, 3, 4])
    assert found.at(1).masses == pytest.approx((1, 0.75, 0))
    assert found.at(0).masses == pytest.approx((1, 1, 0))


def test_an_outside_atom_on_the_edge_leaves_the_shares_to_the_path():
    r1, r2 = np.log([1, 0.2, 0.6]), np.log([0.2, 1, 0.6])
    limit = limits(r1, r2, [1, 1, 1]).at(0.5)
    assert limit.masses is None and limit.rho == pytest.approx(1)
    assert limits(r1, r2, [1, 1, 1]).at(0.05).masses == (0, 1, 0)


def test_optima_thousands_apart_share_the_mass_by_q():
    found = limits([0, -5000, -2000], [-5000, 0, -2000], [1, 1, 1])
    assert found.at(0.3).masses == pytest.approx((0.3, 0.7, 0), abs=1e-15)
    assert found.window() == ("open", 0, 1)
