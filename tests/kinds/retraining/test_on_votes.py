"""Retraining a table of items on the rewards that are fitted to people's votes."""

from pathlib import Path

import pandas as pd
import pytest

from tests.support.user import User
from tests.support.votes import simulated
from tracker.errors import InputError
from tracker.specs.examples import EXAMPLES
from tracker.specs.plan import make_plan


def spec(keys, **top):
    return {"name": "e", "rounds": 3, "model": keys} | top


def test_both_spellings_are_one_run_that_needs_no_file_afterwards(user):
    _, keys = simulated(replies=6)
    keys["exclude"] = {"item": [1, 2]}
    (run,) = user.launch(spec(keys, groups={"young": {"share": 0.1, "top": 0.2}})).run_ids
    for name in "table", "Votes":
        again = spec(keys | {"type": name}, groups={"young": {"share": 0.1, "top": 0.2}})
        assert user.launch(again).run_ids == [run]
    user.launch({"landscape": keys, "groups": {"young": {}}})
    assert user.count("vote_sets") == 1
    Path("votes.csv").unlink()
    other = User("other.db")
    other("pull", user.url)
    assert set(other.api.verify(mlflow="off")["result"]) == {"confirmed"}
    assert "0 computed" in other("launch", "--from", run, "--mlflow", "off").output
    assert "1 computed" in other("launch", "--from", run, "--set=seed=1", "--mlflow", "off").output


def test_the_groups_share_the_temperature_and_the_shrunk_rewards_follow_their_votes(local):
    _, keys = simulated()
    shares = {"old": {"share": 1}, "young": {"share": 0}}
    local.launch(spec(keys | {"higher_is_better": False}, samples=20_000, groups=shares))
    votes = local.api.votes
    old, young = local.rows("SELECT * FROM group_results ORDER BY position")
    assert old["temperature"] == young["temperature"] == pytest.approx(votes["vote"].std(), 1e-2)
    plain = -votes.groupby(["group_name", "item"])["vote"].mean()
    assert 0.7 * plain["young"].std() < young["sd_start"] < plain["young"].std(ddof=0)
    assert plain["old"].mean() + 1 < old["mean_final"] < plain["old"].max()
    assert young["gain_final"] < 0


def test_the_finding_says_that_nothing_is_held_out(local):
    keys = {
        "type": "table",
        "path": str(EXAMPLES / "polis-brexit" / "participants-votes.csv"),
        "rater_column": "participant",
        "group_column": "group-id",
    }
    (run,) = local.launch(spec(keys)).run_ids
    assert "are not held out" in local.api.show(run)["finding"]
    assert "clusters of these same votes" in " ".join(local("show", run).stdout.split())
    assert local.count("held_out_gains") == 0


def test_corrected_votes_replace_the_runs_on_them(local):
    _, keys = simulated()
    local.launch(spec(keys, seed=[0, 1]))
    pd.read_csv("votes.csv").round(1).to_csv("votes.csv", index=False)
    local.launch(spec(keys))
    assert local.count("retraining_runs") == 1 and local.count("all_retraining_runs") == 3


@pytest.mark.parametrize(
    ("top", "keys", "words"),
    [
        ({"groups": {"old": {"temperature": "sd"}}}, {}, "the groups share one"),
        ({}, {"min_raters": 30}, "lower model.min_raters"),
        ({}, {"rounds": 3}, "rounds"),
        ({"init": {"type": "own"}}, {}, "no start of its own"),
    ],
)
def test_a_bad_spec_is_refused_in_the_terms_of_its_model(top, keys, words):
    with pytest.raises(InputError, match=words):
        make_plan(spec(simulated()[1] | keys, **top))


def test_votes_that_are_given_as_scores_are_pointed_out():
    keys = {"type": "table", "path": simulated()[1]["path"]}
    with pytest.raises(InputError, match='use type = "votes"'):
        make_plan(spec(keys, groups={"old": {}, "young": {}}))
