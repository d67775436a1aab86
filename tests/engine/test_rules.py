"""The curation rules and the KL penalty, against their definitions."""

import tracemalloc
from dataclasses import replace
from itertools import islice, product

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_expit, log_softmax, logsumexp, softmax

from tracker.engine.groups import dynamics, sample_check, study, tails
from tracker.engine.groups.params import RULES, SOLVED, Curation, Group, Scores
from tracker.engine.groups.pools import Population, State
from tracker.engine.groups.rule import Rule, rule_for
from tracker.engine.votes.rules import VotesRule

REWARDS = np.random.default_rng(0).normal(size=(2, 900))
SHARES = (0.6, 0.4)
OTHERS = list(RULES)[1:]


def curation(rule, shares=SHARES, **keys):
    return Curation(((0, tuple(shares)),), rule=rule, **keys)


def population(rewards=REWARDS, prompt=None, log_p0=None, temperature=1.0):
    rewards = np.array(rewards, float)
    log_p0 = log_softmax(np.zeros(rewards.shape[1]) if log_p0 is None else log_p0)
    return Population(Scores(rewards, log_p0, prompt), [Group(top=0.1)] * len(rewards), temperature)


def masses(atoms, curation, t):
    return atoms.by_atom(state.p for state in dynamics.after(atoms.pools, curation, t))


def first_reward(atoms, curation):
    rule = rule_for(atoms.pools, curation)
    ((reward,),) = rule.rewards([State.of(atoms.pools[0].log_p0)], curation.shares_at(0))
    return reward, rule.solver_error


class LargestShareDecides(Rule):
    def log_chosen(self, states, shares, first=False):
        pairs = zip(self.pools, states, strict=True)
        logits = (state.log_p + pool.logits[:, np.argmax(shares)] for pool, state in pairs)
        return [log_softmax(each, axis=-1) for each in logits]


LARGEST = curation(f"{__name__}:LargestShareDecides")


def test_the_dynamics_follow_a_new_rule_and_measure_every_group():
    prompt = (np.arange(900) >= 400).astype(int)  # two pools
    result = study.run(population(prompt=prompt, temperature=4), LARGEST, 3)
    for n, state in enumerate(result.evolution.last):
        assert state.p[0] == pytest.approx(softmax(3 * REWARDS[0, prompt == n] / 4))
    assert result.evolution.recorded[3].gaps.shape == (2,)
    assert result.limit is None and all(verdict.ok for verdict in result.verdicts)


def test_the_sample_check_follows_a_new_rule():
    found = sample_check.check(population(temperature=4), LARGEST, 2)
    alone = sample_check.check(population(temperature=4), curation("own", (1.0, 0.0)), 2)
    assert found.horizon == 2 and found.gains[2][:, 0] == pytest.approx(alone.gains[2][:, 0])
    assert found.gains[2][0, 1] > 0 and found.gains[2][1, 1] < 0 < found.gains[2][1, 2]
    assert found.effective_rows == pytest.approx(1 / np.square(softmax(3 * REWARDS[0] / 4)).sum())


@pytest.mark.parametrize("scale", [0.1, 1, 5, 30, 1000])
def test_pooled_rewards_have_the_groups_borda_scores_however_far_apart_they_lie(scale):
    rng = np.random.default_rng(0)

    def log_scores(r, log_p):
        return logsumexp(log_p + log_expit(r[:, None] - r), axis=1)

    for unequal, groups, n, common in product([1, 10, 100], [2, 4], [2, 8, 40], [0, 10]):
        rewards = (rng.normal(size=(groups, n)) + common * rng.normal(size=n)) * scale
        log_p, q = log_softmax(rng.normal(size=n) * unequal), rng.dirichlet(np.ones(groups))
        rho, error = first_reward(population(rewards, None, log_p), curation("pooled", q, kl=1.0))
        assert error <= SOLVED
        for sign in 1, -1:  # the chance to win, and to lose
            right = logsumexp([log_scores(sign * r, log_p) for r in rewards], 0, q[:, None])
            np.testing.assert_allclose(log_scores(sign * rho, log_p), right, atol=1e-7)


@pytest.mark.parametrize("scale", [1, 30, 1000])
def test_groups_that_agree_are_pooled_into_their_own_reward(scale):
    r, log_p = REWARDS[0, :12] * scale, REWARDS[1, :12] * 30
    rho, _ = first_reward(population([r, r + 5], None, log_p), curation("pooled", kl=1.0))
    assert np.ptp(rho - r) < 1e-6


@pytest.mark.parametrize("scale", [0.01, 1, 5])
def test_the_borda_scores_of_many_items_are_those_of_all_their_pairs(scale):
    r, p = REWARDS * scale, softmax(REWARDS[0] * 3)
    atoms, borda = population(r, None, np.log(p)), SHARES @ (expit(r[..., None] - r[:, None]) @ p)
    np.testing.assert_allclose(first_reward(atoms, curation("nash"))[0], 4 * borda, 1e-10)
    rho, _ = first_reward(atoms, curation("pooled"))
    np.testing.assert_allclose(expit(rho[:, None] - rho) @ p, borda, 1e-9)


@pytest.mark.parametrize("rule", ["pooled", "nash"])
def test_no_matrix_of_pairs_is_held(rule):
    atoms = population(np.random.default_rng(0).normal(size=(2, 5000)))
    masses(atoms, curation(rule), 1)  # compiles
    tracemalloc.start()
    masses(atoms, curation(rule), 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * 5000


@pytest.mark.parametrize("kl", [0, 0.5])
def test_a_step_of_maxmin_maximises_the_least_gain_less_the_penalties(kl):
    r = np.random.default_rng(1).normal(size=(4, 7)) * [[1], [2], [1], [1]]
    prompt = np.array([0, 0, 0, 1, 1, 1, 1])
    atoms, weight = population(r, prompt), np.bincount(prompt)[prompt] / 7
    rule, p0 = curation("maxmin", (0.8, 0.1, 0.1, 0.0), kl=kl), 1 / np.bincount(prompt)[prompt]
    p = masses(atoms, rule, 2)

    def loss(x):
        new, least = x[:-1], x[-1]
        return weight @ (new * (np.log(new / p) + kl * np.log(new / p0))) - least

    conditions = [
        {"type": "eq", "fun": lambda x: np.bincount(prompt, x[:-1]) - 1},
        {"type": "ineq", "fun": lambda x: r[:3] @ (weight * (x[:-1] - p0)) - x[-1]},
    ]
    bounds = [(1e-9, 1)] * 7 + [(None, None)]
    best = minimize(loss, [*p, -1], bounds=bounds, constraints=conditions, tol=1e-14)
    assert masses(atoms, rule, 3) == pytest.approx(best.x[:-1], abs=1e-5)


@pytest.mark.parametrize("rule", RULES)
def test_the_copies_of_a_landscape_share_nothing(rule):
    pools = population(REWARDS[:, :22], np.repeat(np.arange(6), [3, 3, 3, 3, 5, 5])).pools
    rng, rule = np.random.default_rng(0), curation(rule, kl=0.2)
    drawn = [rng.integers(pool.rows.shape[1], size=(3, *pool.rows.shape)) for pool in pools]

    def walked(copies):
        redrawn = [pool.redrawn(atoms[copies]) for pool, atoms in zip(pools, drawn, strict=True)]
        return np.hstack([s.p.reshape(len(copies), -1) for s in dynamics.after(redrawn, rule, 3)])

    np.testing.assert_allclose(walked([0, 1, 2]), np.vstack([walked([n]) for n in range(3)]), 1e-8)


@pytest.mark.parametrize("rule", OTHERS)
@pytest.mark.parametrize("choice", ["bradley_terry", "best"])
def test_with_finite_k_one_reward_acts_as_one_curator(rule, choice):
    atoms = population(REWARDS[:, :6])
    r, _ = first_reward(atoms, curation(rule))
    lead = r[:, None] - r
    wins = expit(lead) if choice == "bradley_terry" else (1 + np.sign(lead.round(9))) / 2
    found = masses(atoms, curation(rule, k=2, choice=choice), 1)
    assert found == pytest.approx(2 * wins.mean(axis=1) / 6, abs=1e-8)


def test_items_whose_mean_rewards_differ_by_rounding_alone_are_tied():
    atoms, shares = population([[0, -1, -3], [0, -2, 0], [-3, 0, 0]], temperature=10), [1 / 3] * 3
    best = curation("mean", shares, k=4, choice="best")
    assert masses(atoms, best, 20) == pytest.approx([1 / 3] * 3)
    assert rule_for(atoms.pools, curation("mean", shares)).limits()[0].p[0] == pytest.approx(1 / 3)


@pytest.mark.parametrize("rule", OTHERS)
def test_rounding_picks_no_winner_in_a_cycle_of_preferences(rule):
    atoms = population([np.roll([0, -1.1, -2.3, -0.4, -3], n) for n in range(5)])
    best = curation(rule, [0.2] * 5, k=4, choice="best")
    assert masses(atoms, best, 5) == pytest.approx([0.2] * 5)


@pytest.mark.parametrize("rule", OTHERS)
@pytest.mark.parametrize("real_share", [0, 0.1])
def test_a_long_run_measures_what_single_steps_give(rule, real_share):
    atoms = population(REWARDS[:, :20], np.arange(20) // 8, temperature=5)
    rule = Curation(((0, SHARES), (12, (0.0, 1.0))), real_share, rule=rule)
    recorded = dynamics.evolve(atoms, rule, 30).recorded.values()
    for found, states in zip(recorded, dynamics.walk(atoms.pools, rule), strict=False):
        gaps = (pool.moments(s.p)[0] for pool, s in zip(atoms.pools, states, strict=True))
        assert found.gaps == pytest.approx(atoms.total(gaps), abs=1e-10)


@pytest.mark.parametrize("keys", [{}, {"kl": 0.3}, {"real_share": 0.2}])
def test_the_limit_of_the_mean_is_where_its_steps_lead(keys):
    atoms = population([[0, -2, -3, 1, 0], [-2, 0, -1, 0, 2]], np.array([0, 0, 0, 1, 1]))
    rule = Curation(((0, (1.0, 0.0)), (2, (0.5, 0.5))), rule="mean", **keys)
    limit = atoms.by_atom(each.p for each in rule_for(atoms.pools, rule).limits())
    assert limit == pytest.approx(masses(atoms, rule, 400), abs=1e-9)


@pytest.mark.parametrize("rule", OTHERS)
def test_a_group_without_a_share_has_no_say_and_a_schedule_gives_it_one(rule):
    three, two = population([*REWARDS[:, :9], REWARDS[0, 9:18]]), population(REWARDS[:, :9])
    later = Curation(((0, (*SHARES, 0.0)), (3, (0.0, 0.0, 1.0))), rule=rule)
    assert masses(three, later, 3) == pytest.approx(masses(two, curation(rule), 3))
    assert (masses(three, later, 4) - masses(three, later, 3)) @ REWARDS[0, 9:18] > 0.1


@pytest.mark.parametrize("rule", RULES)
def test_each_replicate_of_votes_is_curated_as_a_table_of_its_rewards(rule):
    rewards, sizes = REWARDS[:, :36].reshape(3, 2, 12), [3, 4, 3, 2]
    rule = curation(rule, real_share=0.1)
    for each in rule, replace(rule, kl=0.2):
        found = next(islice(VotesRule(each)(rewards.copy(), np.cumsum([0, *sizes])), 3, None))
        tables = (population(r, np.repeat(np.arange(4), sizes)) for r in rewards)
        np.testing.assert_allclose(found, [masses(table, each, 4) for table in tables], 1e-8)


def test_a_heavy_tail_leaves_no_bound_under_the_mean_and_does_under_nash():
    atoms = population([np.exp(REWARDS[0]), REWARDS[1]])
    assert tails.unbounded(atoms, curation("mean"))[1, 0]
    assert not tails.unbounded(atoms, curation("mean", (0.0, 1.0))).any()
    assert not tails.unbounded(atoms, curation("nash")).any()
