"""How far the replies that a sample happens to lack could move its gains.

A sample of n rows lacks the best 1/n of its population, and curation favours just those. No
resampling shows that, so each reward's tail is continued here as an exponential one, and the
dynamics are run with the added rows. A heavier tail cannot be continued: among endless samples, the
mean of e^r is then infinite, and a gain has no bound on that side.

A *score* is what a rule seeks the extremes of: a group's reward, or a weighted sum of the rewards.
It is given as its weights.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from tracker.engine.groups import dynamics
from tracker.engine.groups.params import Curation
from tracker.engine.groups.pools import Pool, Population, expected
from tracker.engine.groups.rule import rule_for, rule_type
from tracker.engine.numerics import Floats, Mask, logsumexps

_NODES, _WEIGHTS = np.polynomial.laguerre.laggauss(4)  # they stand for an exponential distribution
_FEWEST_ROWS = 20
_OUTLIER = 1.5  # how many times as far from the mean as any row an unseen one may lie
_TIES_AT_A_CEILING = 5  # so many rows with the best reward show that the scale ends there
# The L-kurtosis of a gamma distribution, as a polynomial in its squared L-skewness (Hosking and
# Wallis, Regional Frequency Analysis, 1997). Distributions above that curve have heavier tails.
_GAMMA_CURVE = np.polynomial.Polynomial([0.1224, 0.30115, 0.95812, -0.57488, 0.19383])
# Over the root of the rows, this is about 3 standard errors of the distance from that curve. It is
# lowered for scores that are skewed to the right, where heavy tails lie closer to the curve.
_HEAVY = 0.8
# A log-normal distribution lies about this many squared L-skewnesses above the curve. Scores with
# more L-skewness than _CLEARLY_SKEWED count as heavy-tailed unless they lie clearly below that.
_LOG_NORMAL, _CLEARLY_SKEWED = 0.4, 0.17
_HEAVY_STRETCH = 2.0  # with finite k, a heavy tail is continued as an exponential so much longer
_NEARLY_GAMMA = 0.02  # a distance from the curve that is too small to matter in a few steps
_SHORT = 0.5  # the top rows' mean excess, in L-scales, below which a tail is short; 0.7 if normal


def shifts(population: Population, curation: Curation) -> Iterator[Floats]:
    """Yield, from step 1, by how much the tails could lower and raise each group's gain."""
    curation = replace(curation, distinct=False)
    tables = []
    large, is_bounded = _large_pools(population), rule_type(curation).largest_weight(curation)
    for score in rule_for(population.pools, curation).tail_directions():
        heavy = is_bounded and any(_may_be_heavy(large, each) for each in _with_its_parts(score))
        stretch = _HEAVY_STRETCH if heavy else 1
        tables.append([_with_tail(pool, score, stretch) for pool in population.pools])
    walks = (_changes(population, pools, curation) for pools in [population.pools, *tables])
    sd = np.where(population.sd > 0, population.sd, np.inf)
    shrunk = _with_an_outlier(population, sd) - 1
    for own, *others in zip(*walks, strict=True):
        moved = np.array([*(np.array(others) - own), own * shrunk]) / sd
        yield np.stack([np.minimum(moved, 0).sum(axis=0), np.maximum(moved, 0).sum(axis=0)])


def _with_an_outlier(population: Population, sd: Floats) -> Floats:
    """The factor on each gain if one more row, far out on either side, widened its unit."""
    centred = (p.gaps - p.gaps.mean(axis=-1, keepdims=True) for p in population.pools)
    furthest = np.max([np.abs(each).max(axis=(0, 2)) for each in centred], axis=0) / sd
    return (1 + (_OUTLIER * furthest) ** 2 / population.scores.log_p0.size) ** -0.5


def unbounded(population: Population, curation: Curation) -> Mask:
    """Whether a heavy tail leaves each group's gain without a lower, and without an upper bound."""
    found = np.zeros((2, len(population.groups)), bool)
    pools = _large_pools(population)
    if not pools or rule_type(curation).largest_weight(curation) or curation.real_share == 1:
        return found
    directions = rule_for(population.pools, curation).tail_directions()
    for score in (each for direction in directions for each in _with_its_parts(direction)):
        if _may_be_heavy(pools, score):
            products = sum(_products(pool, score).sum(axis=0) for pool in pools)
            rows = sum(pool.rows.size for pool in pools)
            variance = population.total(np.var(score @ p.gaps, axis=-1) for p in population.pools)
            noise = 3 * math.sqrt(rows * variance) * population.sd
            found |= [products < -noise, products > noise]
    return found


def _large_pools(population: Population) -> list[Pool]:
    return [pool for pool in population.pools if pool.rows.shape[1] >= _FEWEST_ROWS]


def _may_be_heavy(pools: list[Pool], score: Floats) -> bool:
    """Whether a score shows a heavy tail, or is skewed and does not rule one out."""
    if not (rows := sum(pool.rows.size for pool in pools)):
        return False
    distance, skewness, excess = np.sum([_shape(score @ pool.rewards) for pool in pools], 0) / rows
    threshold = _HEAVY * (1 - 2 * max(skewness, 0)) / math.sqrt(rows)
    if skewness > _CLEARLY_SKEWED:
        threshold = min(threshold, _LOG_NORMAL * skewness**2 - _HEAVY / math.sqrt(rows))
    return bool(distance > threshold and excess > _SHORT)


def _with_its_parts(score: Floats) -> list[Floats]:
    """A score, and the rewards that it adds up, since a sum hides a heavy tail in one of them."""
    parts = np.eye(score.size)[score > 1e-9 * np.abs(score).max()]
    return [score, *parts] if np.count_nonzero(score) > 1 else [score]


def _shape(rewards: Floats) -> Floats:
    """The distance above the gamma curve, the L-skewness and the top's excess, summed over rows."""
    rising = np.sort(rewards, axis=-1)
    rising = rising[rising[:, 0] < rising[:, -1]]
    if not rising.size:
        return np.zeros(3)
    scale, third, fourth = _l_moments(rising - rising[:, -1:])
    skewness, kurtosis = third / scale, fourth / scale
    found = [
        kurtosis - _GAMMA_CURVE(skewness**2),
        skewness,
        _excess(rising[:, -_top(rising) - 1 :]) / scale,
    ]
    return np.sum(found, axis=1) * rising.shape[1]


def _l_moments(rising: Floats) -> list[Floats]:
    """The second to fourth L-moments of sorted rows. SciPy has them only from 1.15."""
    n = rising.shape[1]
    weights = np.cumprod([np.ones(n), *((np.arange(n) - j) / (n - 1 - j) for j in range(3))], 0)
    b0, b1, b2, b3 = weights @ rising.T / n
    return [2 * b1 - b0, 6 * b2 - 6 * b1 + b0, 20 * b3 - 30 * b2 + 12 * b1 - b0]


def _top(rewards: Floats) -> int:
    """How many of the best rows stand for the tail."""
    return math.ceil(math.sqrt(rewards.shape[-1]))


def _excess(top: Floats) -> Floats:
    """By how much each prompt's top rewards, in rising order, exceed the first of them."""
    return (top[:, 1:].mean(axis=-1) - top[:, 0]) * (top[:, -_TIES_AT_A_CEILING] < top[:, -1])


def _products(pool: Pool, score: Floats) -> Floats:
    """The sum of the products of each centred reward with a score, by prompt."""
    centred = pool.rewards - pool.rewards.mean(axis=-1, keepdims=True)
    return expected(centred, score @ centred)


def _changes(population: Population, pools: list[Pool], curation: Curation) -> Iterator[Floats]:
    """Yield the change in each group's mean reward, from step 1."""
    start = [np.exp(pool.log_p0) for pool in pools]
    for states in islice(dynamics.walk(pools, curation), 1, None):
        by_pool = zip(pools, states, start, strict=True)
        yield population.total(expected(pool.gaps, state.p - p0) for pool, state, p0 in by_pool)


def _with_tail(pool: Pool, score: Floats, stretch: float) -> Pool:
    """The pool with rows beyond the best by a score, which together weigh as much as one row.

    The groups' rewards in those rows follow their regression on that score.
    """
    n = pool.rows.shape[1]
    if n < _FEWEST_ROWS:
        return pool
    m = _top(pool.rewards)
    order = np.argsort(score @ pool.rewards, axis=-1)[:, None, -m - 1 :]
    top = np.take_along_axis(pool.rewards, order, -1)
    own, means = score @ top, top[..., 1:].mean(axis=-1)
    excess = _excess(own)
    # Where the table's best happens to be low, the tail begins where it was to be expected.
    begins = np.maximum(own[:, -1], own[:, 0] + excess * math.log(m))
    nodes = _NODES * stretch * (1 + 1 / math.sqrt(m))  # longer by the excess's standard error
    beyond = (begins - means @ score)[:, None] + excess[:, None] * nodes
    products = _products(pool, score)
    squares = (products @ score)[:, None]
    slopes = products / np.where(squares > 0, squares, np.inf)
    added = means[..., None] + slopes[..., None] * beyond[:, None]
    log_p0 = np.hstack([pool.log_p0, np.tile(np.log(_WEIGHTS / n), (len(own), 1))])
    rewards = np.concatenate([pool.rewards, added], axis=-1)
    return replace(pool, log_p0=log_p0 - logsumexps(log_p0), rewards=rewards)


def is_heavy_over_prompts(pools: list[Pool], weights: Floats, i: int) -> bool:
    """Whether many prompts of at least four rows show together that group i's tail is heavy.

    `weights` has the prompts' masses, and then resamplings of them. The prompts' L-moments are
    averaged before their ratios are taken, so that unequal spreads do not pass for a heavy tail.
    """
    moments = np.hstack([_l_moments(np.sort(pool.gaps[:, i])) for pool in pools])
    scale, third, fourth = moments @ weights.T
    if not scale.all():
        return False
    distance = fourth / scale - _GAMMA_CURVE((third / scale) ** 2)
    # Among four replies, the best two lie 1.2 times as far apart as the middle two if normal.
    middle = 1.2 * (scale[0] - fourth[0])
    is_long = middle + 2 * (third[0] + fourth[0]) > 1.1 * middle
    return bool(is_long and distance[0] > max(2.5 * distance[1:].std(), _NEARLY_GAMMA))


def related(pools: list[Pool], i: int) -> Mask:
    """Whether each reward clearly falls, and whether it clearly rises, with group i's."""
    centred = (pool.gaps - pool.gaps.mean(axis=-1, keepdims=True) for pool in pools)
    products = np.concatenate([expected(each, each[:, i]) for each in centred])
    total, noise = products.sum(axis=0), 3 * np.sqrt(np.square(products).sum(axis=0))
    return np.array([total < -noise, (total > noise) | (np.arange(total.size) == i)])
