"""Corrected gains, with intervals, for a table of many prompts that have few replies each.

Few replies lack the tail that curation favours, so the table's own forecast understates what
endless replies would give. `subsets` gives the gains g1 to g4 on one to four quarters of each
prompt's replies. If the bias fell as 1/n, what remains of it would be 3 (g4 - g3). It falls more
slowly when the choice reaches far into a tail, so the correction is that amount times a factor,
which is read from how fast the gains level off. Opposed curators' biases can cancel in the table
and not in the population, so each curator is also run alone, and has its own factor.

The factor is not known exactly. Its least and greatest values give an allowance for bias, and an
interval is that allowance plus the sampling error over prompts. The constants were fitted on
simulated normal, bounded, skewed, tied and bimodal scores, with 4 to 32 replies to 50 to 5,000
prompts.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from tracker.engine.groups import tails
from tracker.engine.groups.params import Curation
from tracker.engine.groups.pools import Population, State, expected
from tracker.engine.groups.rule import rule_for, rule_type
from tracker.engine.groups.subsets import BLOCKS, REPLICATES, Curve, Subsets, usable
from tracker.engine.numerics import Floats, Mask

_FEWEST_PROMPTS, _MOST_REPLIES = 20, 300
_MOST_STEPS = 10
_SURE_STEPS = 2  # these are given even if wide or one-sided, since that says more than nothing
_WIDEST = 0.75  # for the intervals of later steps, in standard deviations
# Under so many prompts, a step is dropped if all its intervals include 0 and are wider than this.
_FEW_PROMPTS, _EMPTY = 200, 4.0
# Later steps also end at this `Curve.strength`. Beyond it, a rare reply that pleases every group
# can take over the population without a trace in the table.
_STRONGEST = 2.2
_TIES_AT_AN_END = 5  # so many rows with the best or worst reward show that the scale ends there

# A ratio is by how much a gain's growth shrinks when the replies double. It is 1/2 if the bias
# falls as 1/n, and 1 if the gain has no limit. These tables have ratios and their factors.
_LIKELY = (0.0, 0.5, 0.65, 0.72, 0.8), (0.5, 1.0, 1.3, 1.7, 2.6)
_LEAST = (0.0, 0.5, 0.7, 0.85), (0.25, 0.78, 1.1, 1.4)
_UNBOUNDED_RATIO = 0.92  # from about here, an exponential tail gives an infinite gain
_LEAST_GROWTH = 0.03  # growth below this, in standard deviations, is too slight to have a ratio
_IF_UNRELATED = 10.0  # stands for an infinite factor, on a reward that a curator barely moves
_MOST_TOGETHER = 4.0  # the greatest factor on what curators do together and none does alone
_NO_BOUNDS = np.array([[-np.inf], [np.inf]])


class Forecast(NamedTuple):
    """The corrected gains from step 1 to the horizon, by step and group, and the KL by step.

    `replicates` has the gains again for each of 40 resamplings of the prompts, which are the same
    for every curation of one table. `allowance` says how far below (a negative number) and above
    each gain the truth may lie for the bias that remains. It is infinite where a gain has no bound.
    `prompts` counts the prompts that were used.
    """

    gains: Floats
    replicates: Floats
    allowance: Floats
    divergences: Floats
    prompts: int

    def ends(self, chance: float = 0.025) -> Floats:
        """The lower and upper ends, beyond each of which the truth lies with at most `chance`."""
        half = -stdtrit(REPLICATES - 1, chance) * self.replicates.std(axis=0, ddof=1)
        return self.gains + self.allowance + np.stack([-half, half])


def forecast(population: Population, curation: Curation, steps: int) -> Forecast | None:
    """The gains up to the horizon. It is None for other tables, or if no step has an interval."""
    if (table := usable(population)) is None:
        return None
    weights = np.concatenate([pool.weight for pool in table.pools])
    if weights @ weights > 1.0001 / _FEWEST_PROMPTS:
        return None
    if table.scores.log_p0.size > _MOST_REPLIES * weights.size:
        return None
    found, subsets = list[Forecast](), Subsets(population, table)
    is_small = subsets.prompts < _FEW_PROMPTS
    for step in islice(_steps(subsets, curation), min(steps, _MOST_STEPS)):
        low, high = step.ends()
        too_wide = (high - low > _WIDEST) & (len(found) >= _SURE_STEPS)
        says_nothing = (low < 0) & (high > 0) & (high - low > _EMPTY) & is_small
        if (too_wide | np.isinf([low, high]).all(axis=0)).any() or says_nothing.all():
            break
        found.append(step)
    if not found:
        return None
    gains, replicates, allowances, divergences, _ = zip(*found, strict=True)
    known = np.where(table.sd > 0, 1.0, np.nan)
    by_step = (np.stack(each, axis=-2) * known for each in (gains, replicates, allowances))
    return Forecast(
        next(by_step), next(by_step), next(by_step), np.array(divergences), weights.size
    )


def _steps(subsets: Subsets, curation: Curation) -> Iterator[Forecast]:
    """Yield a forecast for each step from 1, which has no axis for the step."""
    curation = replace(curation, distinct=False)
    curating = np.any([shares for _, shares in curation.phases], axis=0)
    unevenness, room = float(subsets.unevenness()[curating].max()), _room(subsets)
    unbounded = _unbounded(subsets, curation, curating & np.isinf(room[1]))
    # The bootstrap understates the error of a skewed mean, most of all with few prompts.
    stretch = stdtrit(subsets.prompts - 1, 0.975) / 1.96 * (1.07 + 3 / subsets.prompts)
    alone = _each_curator_alone(subsets, curation, curating)
    walks = zip(*(subsets.curves(each) for each in [curation, *alone]), strict=True)
    shared_errors = subsets.shared_errors(curation)
    for t, (curve, *parts) in enumerate(walks, 1):
        if t > _SURE_STEPS and max(each.strength for each in [curve, *parts]) > _STRONGEST:
            return
        shares = np.mean([curation.shares_at(each) for each in range(t)], axis=0)[curating]
        pairs = zip(shares, parts, strict=True) if parts else [(1.0, curve)]
        terms = [
            _correction(part, _factors(part, unevenness, subsets.prompts), share, room)
            for share, part in pairs
            if share
        ]
        factor = sum(term.factor for term in terms)
        if parts:
            apart = np.tensordot(shares, [part.gains for part in parts], 1)
            together = curve._replace(gains=curve.gains - apart, diversity=1.0)
            least, likely, greatest = _factors(together, unevenness, subsets.prompts)
            factors = least / 2, likely, min(max(greatest, 2 * factor), _MOST_TOGETHER)
            terms.append(_correction(together, factors, 1.0, _NO_BOUNDS))

        plain = curve.gains[-1]
        gains = np.clip(plain[0] + sum(term.middle for term in terms), *room)
        # The curators' factors err independently.
        sides = np.sqrt(np.square([term.allowance for term in terms]).sum(axis=0))
        sides = np.minimum(np.where(unbounded, np.inf, sides), np.abs(room - gains))
        growth = np.clip(np.abs(gains).sum() / max(np.abs(plain[0]).sum(), 1e-12), 1, 3)
        again = plain + sum(term.replicates for term in terms) + growth * next(shared_errors)
        replicates = gains + stretch * (again[1:] - again[0])
        divergence = curve.divergences[-1] + factor * max(3 * np.diff(curve.divergences)[-1], 0)
        yield Forecast(gains, replicates, sides * [[-1], [1]], divergence, subsets.weights[0].size)


def _each_curator_alone(subsets: Subsets, curation: Curation, curating: Mask) -> list[Curation]:
    """The curation with the whole share given to each group in turn, if groups pick separately."""
    start = [State.of(pool.log_p0) for pool in subsets.pools]
    picks = rule_for(subsets.pools, curation).log_picks(start, curation.shares_at(0))
    if picks[0].shape[1] == 1 or curating.sum() == 1:
        return []
    alone = np.eye(curating.size)[curating].tolist()
    return [replace(curation, phases=((0, tuple(shares)),)) for shares in alone]


def _factors(curve: Curve, unevenness: float, prompts: float) -> tuple[float, float, float]:
    """The least, the likely and the greatest factor on the rest of one curator's gains.

    The ratio over the whole range of sizes has little noise, and serves the greatest factor. The
    others take the ratio at the largest sizes and continue its trend, which tells a bounded scale
    from a tail.
    """
    direction = curve.gains[3, 0] - curve.gains[1, 0]
    direction /= max(np.abs(direction).max(), 1e-300)
    along = curve.gains @ direction / max(direction @ direction, 1)
    # A slight growth is topped up with one that falls as 1/n.
    slight = np.maximum(_LEAST_GROWTH - (along[1] - along[0]), 0)
    g1, g2, g3, g4 = along - 2 * slight / np.arange(1, BLOCKS + 1)[:, None]
    whole = (g4 - g2) / (g2 - g1)
    slopes = (g4 - g3) / math.log(4 / 3), np.maximum(g3 - g2, 1e-9) / math.log(3 / 2)
    late = np.clip(slopes[0] / slopes[1], 0, 2) ** 2
    ahead, further = late + (late - whole), late + 1.5 * (late - whole)

    greatest = math.inf
    high = max(whole[0] + 2 * whole[1:].std() + 0.5 / math.sqrt(prompts), 0.5)
    if high < _UNBOUNDED_RATIO and curve.diversity > 0:
        # The factor is greater where spreads differ by prompt, and where the mass has piled up.
        nearness = (_UNBOUNDED_RATIO - 0.5) / (_UNBOUNDED_RATIO - high)
        greatest = nearness ** (0.7 + 0.35 * min(unevenness, 1)) / min(curve.diversity, 1)
    likely = min(float(np.interp(ahead[0], *_LIKELY)), greatest)
    least = float(np.interp(further[0] - 1.25 * further[1:].std(), *_LEAST))
    return least, likely, greatest


class _Correction(NamedTuple):
    """One curator's part of the correction, by group, and of the mean factor."""

    middle: Floats
    allowance: Floats
    replicates: Floats
    factor: float


def _correction(
    curve: Curve, factors: tuple[float, float, float], share: float, room: Floats
) -> _Correction:
    least, likely, greatest = factors
    rest, error = curve.rest[0], curve.rest[1:].std(axis=0)
    unrelated = math.isinf(greatest) & (np.abs(rest) <= 3 * error)
    more = np.where(unrelated, _IF_UNRELATED, greatest) - likely
    moves = [0 * rest, (least - likely) * rest, more * (rest - error), more * (rest + error)]
    found = likely * rest + np.array([moves[0], np.min(moves, axis=0), np.max(moves, axis=0)])
    middle, *bounds = share * np.clip(found, *(room - curve.gains[-1, 0]))
    return _Correction(middle, bounds - middle, share * likely * curve.rest, share * likely)


def _room(subsets: Subsets) -> Floats:
    """The least and the greatest possible gains. They are finite where a reward's scale ends."""
    pools, n = subsets.pools, len(subsets.pools[0].groups)
    rising = np.sort(np.hstack([pool.rewards.swapaxes(0, 1).reshape(n, -1) for pool in pools]))
    means = np.concatenate([expected(pool.rewards, np.exp(pool.log_p0)) for pool in pools])
    ends, inside = rising[:, [0, -1]].T, rising[:, [_TIES_AT_AN_END - 1, -_TIES_AT_AN_END]].T
    room = (ends - subsets.weights[0] @ means) / subsets.sd[0]
    return np.where(ends == inside, room, _NO_BOUNDS)


def _unbounded(subsets: Subsets, curation: Curation, may_have_a_tail: Mask) -> Mask:
    """Whether a heavy tail leaves each group's gain without a lower, and without an upper bound."""
    found = np.zeros((2, may_have_a_tail.size), bool)
    if rule_type(curation).largest_weight(curation) or curation.k or curation.real_share == 1:
        return found
    for i in np.flatnonzero(may_have_a_tail).tolist():
        if tails.is_heavy_over_prompts(subsets.pools, subsets.weights, i):
            found |= tails.related(subsets.pools, i)
    return found
