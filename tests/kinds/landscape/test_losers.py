"""Naming the groups that a sweep leaves worse off."""

import numpy as np
import pytest

from tracker.kinds.landscape.compare import losers
from tracker.kinds.landscape.compare.families import Family, Run


def family(gains, error=0.1):
    """A sweep on a sample, from each run's estimates of three groups' gains."""
    head = {"spec": '{"kind": "landscape"}', "horizon": 3, "share": 1 / 3}
    runs = [
        Run(
            [
                head
                | {"run_id": str(n), "group_name": name, "gain": gain}
                | {"ci_low": gain - 1.96 * error, "ci_high": gain + 1.96 * error}
                for name, gain in zip("abc", own, strict=True)
            ],
            {"kl": n},
        )
        for n, own in enumerate(gains)
    ]
    return Family("table", ("a", "b", "c"), runs, None)


@pytest.mark.parametrize(("loss", "least", "most"), [(0, 0, 0.04), (-0.6, 0.97, 1)])
def test_a_large_sweep_seldom_names_a_loser_by_chance_and_finds_a_real_one(loss, least, most):
    rng, true = np.random.default_rng(0), np.zeros((25, 3))
    true[7, 1] = loss
    found = [losers.clause(family(true + 0.1 * rng.normal(size=true.shape))) for _ in range(600)]
    named = [bool(words) and (not loss or "for b, kl = 7" in words) for words in found]
    assert least <= np.mean(named) <= most


def test_three_groups_names_its_losers_in_words_and_on_the_triangle(local):
    shares = {"groups.cheerful.share": [1, 16], "groups.cautious.share": [1, 16], "steps": 6}
    local.launch("three-groups", set=shares)
    rows = local.api.compare("groups")
    worst = rows.loc[rows.gain.idxmin()]
    first = " ".join(local("compare", "groups").stdout.partition("\n- ")[0].split())
    assert "is worse off than at the start in 1 of 4 runs" in first
    assert f"The largest loss is {worst.gain:+.2f} SD" in first
    assert f"for {worst.group_name}, with {worst.share:.0%} of the curation" in first
    triangle = local.api.plot("groups")[0]
    texts = {text.get_text() for text in triangle.axes[0].texts}
    lowest = {f"{gain:+z.2f}" for gain in rows.groupby("run_id").gain.min()}
    assert lowest | {"25%", "share of cautious"} <= texts
    assert "cheerful worse off" in [text.get_text() for text in triangle.legends[0].get_texts()]


def test_a_picture_says_which_runs_it_leaves_out(local):
    for n, name in enumerate("abc"):
        groups = {name: {"optimum": 0, "share": [1, 2]}, "z": {"optimum": n + 2}}
        local.launch({"landscape": {"type": "quadratic", "n": 51}, "groups": groups, "steps": 3})
    for figure in local.api.plot("groups"):
        assert "Not shown: 2 runs on other landscapes" in figure.get_suptitle()
