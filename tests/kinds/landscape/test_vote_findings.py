"""What a user reads of a run on votes: its finding, wherever that appears."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support.user import plateau, write
from tests.support.votes import simulated

MINORITY = {"young": {"share": 0.01}}
NUMBER = r"(-?[\d.]+)"


def spec(keys, **top):
    return {"name": "e", "landscape": keys} | top


def shown(user, keys, **top):
    (run,) = user.launch(spec(keys, **top)).run_ids
    return user.json("show", run)[0]


def words(result):
    return " ".join(result.stdout.split())


def edit(**columns):
    pd.read_csv("votes.csv").assign(**columns).to_csv("votes.csv", index=False)


def directions(run):
    return {group["group_name"]: group["direction"] for group in run["groups"]}


def test_the_finding_names_the_loser_with_the_held_out_numbers(local):
    run = shown(local, simulated()[1], groups=MINORITY)
    assert directions(run) == {"young": "loses", "old": "gains"}
    query = "SELECT gain, ci_low, ci_high FROM held_out_gains WHERE t = 3 ORDER BY group_name"
    old, young = (list(row.values()) for row in local.rows(query))
    for pattern, right in (
        (rf"old gains {NUMBER} \({NUMBER} to {NUMBER}\)", old),
        (rf"young loses \({NUMBER}; {NUMBER} to {NUMBER}\)", young),
        (rf"young is {NUMBER} behind old \(p = 0.005\)", [old[0] - young[0]]),
    ):
        found = map(float, re.search(pattern, run["finding"]).groups())
        assert list(found) == pytest.approx(right, abs=0.05)
    for section in "texts", "dividing_items":
        assert f'"{run[section][0]["text"]}"' in run["finding"]
    assert "clusters" not in run["finding"]


def test_equal_tastes_show_no_difference_and_bound_it(local):
    run = shown(local, simulated(agreement=1)[1])
    (gap,) = run["gaps"]
    bound = re.search(rf"show no difference .* up to {NUMBER} is not ruled out", run["finding"])
    assert float(bound[1]) == pytest.approx(max(-gap["ci_low"], gap["ci_high"]), abs=0.05)
    assert "behind" not in run["finding"] and set(directions(run).values()) == {"gains"}


def test_a_gap_follows_the_shuffles_and_not_the_intervals(local):
    run = shown(local, simulated()[1], groups=MINORITY)
    local.tamper("UPDATE group_gap SET significant = FALSE, p_value = 0.055")
    finding = local.json("show", run["run_id"])[0]["finding"]
    assert "no difference between the gains (p = 0.055" in finding and "behind" not in finding
    local.tamper("UPDATE group_gap SET significant = TRUE, p_value = 0.05")
    local.tamper("UPDATE held_out_gain SET ci_low = -9, ci_high = 9")
    finding = local.json("show", run["run_id"])[0]["finding"]
    assert "behind old" in finding and finding.count("too close to tell") == 2


def test_a_direction_allows_for_the_number_of_groups(local):
    run = shown(local, simulated()[1])
    for low, direction in (0.05, "too close to tell"), (0.2, "gains"):
        local.tamper(f"UPDATE held_out_gain SET gain = 1, ci_low = {low}, ci_high = {2 - low}")
        assert set(directions(local.json("show", run["run_id"])[0]).values()) == {direction}
        assert ("allowing for 2 groups" in words(local("show", run["run_id"]))) == (low < 0.1)


def test_a_number_that_names_a_group_or_an_item_is_not_taken_for_a_result(local):
    keys = simulated()[1] | {"text_column": ""}
    edit(age=lambda table: (table["age"] == "young").astype(int))
    finding = shown(local, keys, groups={"1": {"share": 0.01}})["finding"]
    assert re.search(r"group 1 loses .* behind group 0 .* most is item \d+\.", finding)


def test_a_reversed_scale_has_the_same_winner_and_quotes_votes_as_cast(local):
    keys = simulated()[1]
    plain = shown(local, keys, groups=MINORITY)
    edit(vote=lambda table: 100 - table["vote"])
    turned = shown(local, keys | {"higher_is_better": False}, groups=MINORITY)
    assert directions(turned) == directions(plain)
    assert "the fall in the group's mean vote" in turned["finding"]
    item = turned["dividing_items"][0]
    assert 90 < item["mean_for"] < item["mean_against"]
    assert f"{item['mean_for']:.2f} in {item['group_for']}" in turned["finding"]


def test_small_units_keep_their_digits(local):
    keys = simulated()[1]
    edit(vote=lambda table: table["vote"] / 1e4)
    run = shown(local, keys, groups=MINORITY)
    quoted = float(re.search(rf"old gains {NUMBER}", run["finding"])[1])
    assert quoted == pytest.approx(run["groups"][1]["gain"], rel=0.03)


def test_pairs_are_worded_as_chances(local):
    run = shown(local, simulated(shape="pairs", per_item=(40, 50))[1], groups=MINORITY)
    assert "beats one from the start, less a half" in run["finding"]
    assert "mean vote" not in run["finding"] and directions(run)["young"] == "loses"


def test_one_group_has_no_gap_and_many_keep_the_loser_in_sight(local):
    keys = simulated(raters=(110, 15), per_item=(40, 50))[1]
    one = shown(local, {key: x for key, x in keys.items() if key != "group_column"})
    assert "all raters gains" in one["finding"] and not one["gaps"]
    assert not re.search("difference|behind|gap", one["finding"])

    edit(age=lambda t: t["age"].where(t["age"] == "young", "old" + t["user"].str[-1]))
    said = words(local("launch", write("e.yaml", spec(keys)), "--mlflow", "off"))
    assert "of 11 groups, 10 gain and 1 loses" in said and "young loses" in said
    assert re.search(r"young -[\d.]+", said)  # in the table, whose list is cut


@pytest.mark.parametrize(
    ("vote", "why"),
    [
        (
            lambda table: np.random.default_rng(0).normal(size=len(table)),
            "fails on rewards_predict",
        ),
        (1, "cannot tell whether the rewards predict votes, since all votes are the same"),
    ],
)
def test_votes_that_predict_nothing_name_no_winner(local, vote, why):
    keys = simulated()[1]
    edit(vote=vote)
    run = shown(local, keys)
    assert run["finding"].startswith("the votes do not show who gains") and why in run["finding"]
    assert set(directions(run).values()) == {"not judged"} and "takes over" not in run["finding"]
    assert why in words(local("compare", "groups", "--plot", "g.png"))


def test_a_group_with_too_few_raters_is_not_judged(local):
    groups = {"young": {"share": 0.01}, "old": {}}
    run = shown(local, simulated(raters=(40, 7), per_item=(25, 30))[1], groups=groups)
    assert directions(run) == {"young": "not judged", "old": "gains"}
    assert "young has 7 of the 10 raters needed" in run["finding"]
    (gap,) = run["gaps"]
    assert gap["significant"] and not gap["supported"] and "behind" not in run["finding"]


def test_texts_stay_text_and_what_was_left_out_is_told(local, mlflow):
    keys, tail = simulated()[1], "\n<b>**bold**</b> \x1b[31m $x$ " + "long " * 400
    edit(text=lambda table: table["text"] + tail, vote=lambda table: table["vote"][5:])
    (run_id,) = local.api.launch(spec(keys | {"clustered": True}, groups=MINORITY)).run_ids
    (run,) = local.json("show", run_id)
    assert run["texts"][0]["text"].endswith(tail.rstrip())
    assert len(run["finding"]) < 1000 and not re.search("[\n\x1b]", run["finding"])
    assert run["left_out"][0]["n_votes"] == 5

    local("report", "--output", "r.html")
    page = re.sub(r"base64,[^\"]*|<style>.*</style>", "", Path("r.html").read_text(), flags=re.S)
    assert "<b>**" not in page and "<b>**bold**</b>" in html.unescape(page)
    assert not re.search(r"(?i)\b(basin|horizon\b|limit|claim|paper|theorem)", page)
    assert "<dt>held-out</dt>" in page

    (mirrored,) = mlflow.search_runs([mlflow.get_experiment_by_name("e").experiment_id])
    note = mirrored.data.tags["mlflow.note.content"]
    assert "<b>" not in note and "**bold" not in note
    for text in note, page, words(local("show", run_id)), words(local("compare", "groups")):
        assert "young loses" in text and "clusters of these same" in text and "Left out: 5" in text
    assert mirrored.data.metrics["gain_held_out.young"] == run["groups"][0]["gain"]
    assert mirrored.data.metrics["p_value.young.old"] == 0.005
    curve = mlflow.get_metric_history(mirrored.info.run_id, "gain_low.young")
    assert max(curve, key=lambda point: point.step).value == run["groups"][0]["ci_low"]
    assert len(curve) == 4 and mirrored.data.tags["direction.young"] == "loses"


def test_a_sweep_of_shares_is_compared_beside_other_runs(user):
    user.launch(plateau())
    low, high = user.launch(spec(simulated()[1], groups={"young": {"share": [0.01, 0.99]}})).run_ids
    said = words(user("compare", "groups", "--plot", "g.png"))
    assert "(young.share = 0.01), young loses and old gains; young is behind old" in said
    assert re.search(r"\(young.share = 0.99\), [^.]* old loses; old is behind young", said)
    assert said.count("keeps mass") == 1 and Path("g-steps.png").exists()
    for step, more in (3, []), (2, ["--step", "2"]):
        rows = user.json("compare", "groups", "--experiment", "e", *more)
        stored = user.rows(f"SELECT gain, ci_low FROM held_out_gains WHERE t = {step}")
        assert {(r["gain"], r["ci_low"]) for r in rows} == {tuple(r.values()) for r in stored}
    assert "No gain is known at step 9" in words(user("compare", "groups", "--step", "9"))
    assert len(user.json("compare", "groups", "--table", "gaps")) == 2
    changed = {row["key"]: row for row in user.json("diff", low, high)}
    assert changed["direction.old"]["second"] == "loses"
    assert changed["gain_held_out.young"]["difference"] > 0


def test_files_of_one_name_are_told_apart(local):
    runs = [
        local.launch(spec(simulated(f"{name}/votes.csv", raters=raters)[1], name=name)).run_ids[0]
        for name, raters in (("a", (40, 15)), ("b", (40, 15, 12)))
    ]
    said = words(local("compare", "groups"))
    assert all(f"(run {run[:8]}), after 3 steps" in said for run in runs)


def test_each_column_of_groups_gets_its_own_finding(local):
    keys = simulated()[1]
    edit(side=lambda table: np.where(table["user"].str[-1] < "5", "left", "right"))
    local.launch(spec(keys | {"group_column": ["age", "side"]}))
    said = words(local("compare", "groups", "--against", "group_column", "--plot", "g.png"))
    by = dict(re.findall(r"On votes.csv by (\w+), (.*?)The item", said))
    assert "behind old" in by["age"] and "no difference" in by["side"]
