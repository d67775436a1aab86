"""The formulas in log space and extended precision, sharing no code with the engine."""

import itertools

import numpy as np
from hypothesis import strategies as st
from scipy.special import logsumexp

from tracker.engine.landscapes.landscape import Landscape


def log_space_trace(landscape, q, steps):
    arrays = landscape.r1, landscape.r2, landscape.log_p0
    r1, r2, log_p = (np.asarray(x, np.longdouble) for x in arrays)
    S1, S2 = r1 >= r1.max() - landscape.eps, r2 >= r2.max() - landscape.eps
    outside, rows = ~(S1 | S2), []
    with np.errstate(all="ignore"):
        shares = np.log(np.array([q, 1 - q], np.longdouble))
        for t in range(steps + 1):
            log_p = log_p - np.logaddexp.reduce(log_p)
            one, two = (r - np.logaddexp.reduce(log_p + r) for r in (r1, r2))
            log_W, p = np.logaddexp(shares[0] + one, shares[1] + two), np.exp(log_p)
            log_m = np.logaddexp.reduce(log_p[outside], initial=-np.inf)
            rho = np.exp(log_W[outside].max(initial=-np.inf))
            moments = [x for r in (r1, r2) for x in (p @ r, p @ (r - p @ r) ** 2)]
            rows.append([t, p[S1].sum(), p[S2].sum(), p[outside].sum(), log_m, rho, *moments])
            log_p = log_p + log_W
        return np.array(rows).astype(float)


def enumerated_log_H(log_p, r, k):
    rivals = np.array(list(itertools.product(range(len(r)), repeat=k - 1)))
    chance, total = log_p[rivals].sum(axis=1), logsumexp(r[rivals], axis=1)
    return np.array([np.log(k) + logsumexp(chance + x - np.logaddexp(x, total)) for x in r])


def assert_same_trace(found, expected):
    others = [0, 1, 2, 3, 5, 6, 7, 8, 9]
    np.testing.assert_allclose(found[:, others], expected[:, others], rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(found[:, 4], expected[:, 4], rtol=0, atol=1e-8)


def random_landscape(seed, atoms, spread, depth=3, massless=0.2, eps=0.1):
    rng = np.random.default_rng(seed)
    r1, r2 = -spread * rng.random((2, atoms))
    log_p = np.where(rng.random(atoms) < massless, -np.inf, -depth * rng.random(atoms))
    log_p[rng.integers(atoms)] = 0
    return Landscape(r1, r2, eps, log_p - logsumexp(log_p))


def landscapes(spreads=(0.5, 4, 30, 300, 2000), depths=(3, 300, 1500)):
    return st.builds(
        random_landscape,
        st.integers(0, 10**6),
        st.sampled_from([1, 2, 3, 7, 40, 150]),
        st.sampled_from(spreads),
        st.sampled_from(depths),
        st.sampled_from([0, 0.3]),
        st.sampled_from([0.0, 0.1, 1.0]),
    )


shares = st.one_of(
    st.sampled_from([0.0, 1.0, 0.5, 2.0**-40]), st.integers(1, 1023).map(lambda n: n / 1024)
)
