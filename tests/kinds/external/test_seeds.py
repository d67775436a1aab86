"""Recorded results, averaged over seeds."""

import math
import shutil
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.user import User
from tracker.engine import seeds as over
from tracker.errors import InputError
from tracker.kinds.external.compare.choosing import by_interest
from tracker.kinds.external.seeds import Run, settings_of


@pytest.fixture
def me(set_up_sqlite, tmp_path):
    return User(str(shutil.copy(set_up_sqlite, tmp_path / "h.db")))


def record(user, params, series=(), results=None, fails=False):
    with suppress(KeyError), user.api.record("e", params, mlflow="off") as run:
        for step, values in dict(series).items():
            run.log(step, values)
        if results:
            run.result(results)
        if fails:
            raise KeyError


def means(user, *options):
    return user.json("compare", "results", "--table", "settings", *options)


def said(user):
    return " ".join(user("compare", "results").stdout.split())


def sorted_runs(*params, over=None, experiments="e" * 99):
    runs = [Run(f"{n:08}", "", experiments[n], own) for n, own in enumerate(params)]
    return sorted([int(r.run_id) for r in s.runs.values()] for s in settings_of(runs, over))


def test_each_seed_counts_once_and_a_lost_one_is_shown(user):
    for seed, value in (1, 0.2), (2, 0.1), (2, 0.8), (2, 0.8), (3, math.nan):
        record(user, {"n": 300, "seed": seed}, {0: {"mass": value}})
    record(user, {"n": 300, "seed": 4}, {0: {"mass": 9.0}}, fails=True)
    record(user, {"n": 300, "seed": 1}, fails=True)
    record(user, {"n": 300, "seed": 5}, {0: {"other": 1.0}})
    (row,) = means(user, "--series", "mass")
    half = 12.7062047 * 0.3  # Student's t for one degree of freedom, and the standard error
    wanted = {"mean": 0.5, "sd": 0.6 / math.sqrt(2), "ci_low": 0.5 - half, "ci_high": 0.5 + half}
    wanted |= {"seeds": 2, "diverged": 1, "failed": 1, "missing": 1, "repeats": 2}
    assert {key: row[key] for key in wanted} == pytest.approx(wanted)
    for words in "seed 3 of e (mass)", "an error: seed 4 of e", "seed 2 of e (3 runs)":
        assert words in said(user)


def test_seeds_with_different_steps_are_read_at_one_step(user):
    for seed, steps in enumerate([range(0, 101, 10), range(0, 76, 25), range(0, 121, 30)]):
        series = {step: {"loss": float(step + seed)} for step in steps}
        record(user, {"seed": seed}, series | {200 + seed: {"final": float(seed)}})
    rows = {row["measure"]: (row["step"], row["mean"], row["sd"]) for row in means(user)}
    assert rows == {"loss": (75, 76, 1), "final": (None, 1, 1)}
    assert "(steps 75 to 120)" in said(user)
    (axes,) = user.api.plot("results", series="loss")[0].axes
    steps, mean = max(axes.lines, key=lambda line: len(line.get_xdata())).get_data()
    assert steps[-1] == 75 and mean == pytest.approx(steps + 1)


def test_a_yes_or_no_result_has_the_interval_of_a_share(me):
    for lr, seeds in (1, [1, 2, 3]), (2, [1, 2]):
        for seed in seeds:
            record(me, {"lr": lr, "seed": seed}, results={"lost": lr == 2, "words": "no number"})
    first, _ = means(me)
    assert (first["mean"], first["ci_high"]) == (0, pytest.approx(1 - 0.025 ** (1 / 3)))
    assert "lr=2 lacks seed 3" in said(me) and "The gap" not in said(me)


@pytest.mark.parametrize(("gap", "verdict"), [(0.5, "too few to rule out"), (50, "gap is larger")])
def test_the_first_finding_compares_the_settings(me, gap, verdict):
    for lr, seed in np.ndindex(2, 3):
        record(me, {"lr": lr, "seed": seed}, results={"accuracy": gap * lr + seed})
    assert "accuracy is highest in lr=1" in said(me) and verdict in said(me)
    assert verdict in me.api.report("report.html").read_text()


def test_what_makes_a_setting():
    def run(seed, **more):
        return {"seed": seed, "lr": 1} | more

    assert sorted_runs(run(1), run(2), run(1, lr=2), {"lr": 1}, {"lr": 1}) == [
        [0, 1],
        [2],
        [3],
        [4],
    ]
    assert sorted_runs(run(1), run(2), experiments="ab") == [[0], [1]]
    assert sorted_runs(run(1, data_seed=1), run(2, data_seed=2)) == [[0, 1]]
    assert sorted_runs(run(1, data_seed=1), run(1, data_seed=2)) == [[0, 1]]
    crossed = [run(seed, data_seed=data) for data in (1, 2) for seed in (1, 2)]
    assert sorted_runs(*crossed) == [[0, 1], [2, 3]]
    assert sorted_runs(run(1, fold=1), run(1, fold=2), over="fold") == [[0, 1]]
    assert sorted_runs(run(1, output_dir="tmp/x"), run(2, output_dir="tmp/y")) == [[0, 1]]
    again = [run(1, output_dir=f"out/2026-01-02/10-00-0{n}") for n in range(2)]
    assert sorted_runs(*again) == [[1]]
    named = [run(seed, output_dir=f"{data}-1e-2-s{seed}") for data in "ab" for seed in (1, 2)]
    assert sorted_runs(*named) == [[0, 1], [2, 3]]


def test_one_seed_in_two_folders_is_not_taken_for_a_repeat(me):
    for seed, folder, value in (1, "dpo", 0.25), (2, "other", 0.5), (1, "ipo", 0.75):
        record(me, {"seed": seed, "output_dir": f"out/{folder}"}, results={"win": value})
    assert [row["mean"] for row in means(me)] == [0.25, 0.5, 0.75]
    assert "count as different settings: output_dir=dpo;" in said(me)


@given(st.lists(st.dictionaries(st.sampled_from("abcde"), st.integers(0, 2)), max_size=8))
def test_settings_have_different_labels_and_lose_no_run(every):
    runs = [Run(f"{n:08}", "", "e", own | {"seed": n % 3}) for n, own in enumerate(every)]
    found = settings_of(runs)
    assert (
        len({each.label for each in found})
        == len(found)
        == len(set(map(str, map(sorted, map(dict.items, every)))))
    )
    assert sum(len(s.runs) + sum(map(len, s.repeats.values())) for s in found) == len(runs)


def test_the_series_that_vary_are_drawn_unless_the_user_chooses(me):
    flat = {f"clip_ratio/{n}": 0.0 for n in range(6)}
    record(me, {}, {n: flat | {"reward": n**0.5, "kl": n / 9, "epoch": n / 5} for n in range(5)})
    (picture,) = me.api.plot("results")
    assert [axes.get_title() for axes in picture.axes] == ["reward", "kl"]
    assert "Not shown: 7 of 9 series" in picture.get_suptitle()
    (picture,) = me.api.plot("results", series=["epoch", "clip*1"])
    assert [axes.get_title() for axes in picture.axes] == ["epoch", "clip_ratio/1"]
    assert "Did you mean 'reward'" in me.refused("compare", "results", "--series", "rewrd")
    with pytest.raises(InputError, match="no run has a parameter 'fold'"):
        me.api.compare("results", "settings", over="fold")
    names = ["train/epoch", "train/epoch_loss", "train_loss_step", "train/global_step"]
    assert set(by_interest(names, set(names))[:2]) == set(names[1:3])


def test_a_picture_has_the_extremes_and_says_how_many_it_leaves_out(me):
    values = np.random.default_rng(0).permuted(np.tile(np.arange(26.0), (7, 1)), axis=1)
    for n, own in enumerate(values.T):
        record(me, {"n": n, "seed": 1}, {0: dict(zip("abcdef", own, strict=False))}, {"g": own[6]})
    series, results = me.api.plot("results")
    for axes in series.axes:
        assert {0, 25} <= {y for line in axes.lines for y in line.get_ydata()}
    assert "of 26 settings" in series.get_suptitle()
    assert f"n={values[6].argmax()} (1 seed)" in [t.get_text() for t in series.legends[0].texts]
    assert results.axes[0].get_yticklabels()[0].get_text() == f"n={values[6].argmax()} (1 seed)"
    assert "Not shown: 2 of 26 settings" in results.get_suptitle()


@pytest.mark.parametrize("n", [2, 3, 5, 20])
def test_the_interval_covers_the_mean(n):
    found = over.over_seeds(np.random.default_rng(n).normal(3, 2, (n, 20_000)))
    assert np.mean((found.low < 3) & (found.high > 3)) == pytest.approx(0.95, abs=0.005)


def test_the_band_covers_the_mean_where_seeds_log_at_different_steps():
    random, covered = np.random.default_rng(0), []
    for _ in range(2000):
        steps = [np.arange(0.0, 100 + 20 * n, 10 + 3 * n) for n in range(4)]
        curves = [(x, x / 50 + random.normal() + random.normal(0, 0.5, len(x))) for x in steps]
        shared = over.shared_steps(curves)
        found = over.over_seeds(over.at_steps(curves, shared))
        covered.append((found.low < shared / 50) & (shared / 50 < found.high))
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize("chance", [0.05, 0.3, 0.5])
def test_the_interval_of_a_share_covers_it(chance):
    low, high = np.array([over.share_interval(hits, 6) for hits in range(7)]).T
    hits = np.random.default_rng(0).binomial(6, chance, 10_000)
    assert np.mean((low[hits] <= chance) & (chance <= high[hits])) >= 0.95


@pytest.mark.parametrize("seeds", [(2, 2), (3, 3), (3, 4), (2, 10), (3, 10), (10, 10), (3,) * 8])
@pytest.mark.parametrize("spread", [1, 3])
def test_a_gap_is_seldom_claimed_where_there_is_none(seeds, spread):
    random, pairs, alarms = np.random.default_rng(0), math.comb(len(seeds), 2), 0
    for _ in range(2000):
        values = [random.normal(0, 1 if i else spread, n) for i, n in enumerate(seeds)]
        alarms += over.differ(max(values, key=np.mean), min(values, key=np.mean), pairs)
    assert alarms / 2000 < 0.06  # 0.05, and two standard errors of this simulation


def test_a_real_gap_is_found():
    random = np.random.default_rng(0)
    found = [over.differ(random.normal(3, 1, 5), random.normal(0, 1, 5), 1) for _ in range(500)]
    assert np.mean(found) > 0.9
