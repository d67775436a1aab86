"""Launching a landscape of votes, from a user's file to the views and through the history."""

import os
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from studies.public_votes import SPECS
from tests.support.user import User, write, write_table
from tests.support.votes import World, simulated, true_gains, write_votes
from tracker.engine.votes.params import Method
from tracker.errors import InputError
from tracker.specs.examples import EXAMPLES
from tracker.specs.plan import make_plan

PUBLIC = Path(os.environ.get("PUBLIC_VOTES", "absent")).absolute()
LAST_GAINS = "SELECT group_name, gain, ci_low, ci_high FROM held_out_gains WHERE t = 3 ORDER BY 1"


def spec(keys, **top):
    return {"name": "e", "landscape": keys} | top


def launched(user, keys, **top):
    """What a launch from the command line says."""
    return user("launch", write("e.yaml", spec(keys, **top)), "--mlflow", "off").stderr


def edit(change, name="votes.csv"):
    change(pd.read_csv(name)).to_csv(name, index=False)


def test_a_minority_with_opposite_tastes_is_found_to_lose(user):
    (run,) = user.launch(spec(simulated()[1], groups={"young": {"share": 0.01}})).run_ids
    old, young = user.rows(LAST_GAINS)
    assert old["ci_low"] > 0 > young["ci_high"]
    (gap,) = user.rows("SELECT * FROM group_gaps")
    assert (gap["group_a"], gap["group_b"], gap["p_value"]) == ("young", "old", 0.005)
    assert gap["gap"] == pytest.approx(young["gain"] - old["gain"]) and gap["significant"]
    assert user.count("audit_verdicts WHERE ok") == 3 and user.value("SELECT audit_ok FROM runs")

    means = pd.read_csv("votes.csv").groupby(["text", "age"])["vote"].mean()
    best = user.value("SELECT text FROM landscape_texts WHERE rank = 1")
    assert best in means[:, "old"].nlargest(4)
    (item,) = user.rows("SELECT * FROM dividing_items WHERE rank = 1")
    assert item["mean_for"] == pytest.approx(means[item["text"], item["group_for"]], abs=0.3)
    assert item["mean_for"] > item["mean_against"] + 3

    assert user.count("gain_replicates") == 3 * 2 * 40
    divergence = user.api.step_divergences.sort_values("t")["kl_from_start"]
    assert divergence.iloc[0] == 0 and (divergence.diff().dropna() > 0).all()
    assert user.json("show", run, "--trace")[-1]["gain"] == young["gain"]


def test_every_rule_and_a_penalty_act_on_votes(local):
    groups, rules = {"young": {"share": 0.01}}, ["own", "mean", "pooled", "maxmin", "nash"]
    parts = [{"rule": rules}, {"rule": "mean", "kl": 2}]
    local.launch(spec(simulated()[1], groups=groups, parts=parts), workers=1)
    query = """SELECT rule, kl, gain, kl_from_start, audit_ok FROM landscape_runs
        JOIN held_out_gains USING (run_id) JOIN step_divergences USING (run_id, t)
        WHERE t = 3 AND group_name = 'young'"""
    found = local.api.sql(query).set_index(["kl", "rule"])
    assert found["audit_ok"].all() and found["gain"].nunique() == 6
    assert (found["gain"][0].drop("maxmin") < 0).all() and found["gain"][0, "maxmin"] > 0
    assert found["kl_from_start"][2, "mean"] < found["kl_from_start"][0, "mean"] / 2
    assert local.count("audit_verdicts") > 3 * 6  # the solvers have a clause of their own


@pytest.mark.parametrize("crossing", [0, 0.1])
def test_groups_that_judged_different_items_get_no_gap(local, crossing):
    _, keys = simulated(agreement=1, per_item=(40, 50))
    chance = np.random.default_rng(0).random
    edit(lambda x: x[((x["age"] == "old") == (x["item"] < 30)) | (chance(len(x)) < crossing)])
    (run,) = local.launch(spec(keys)).run_ids
    assert local.value("SELECT clause FROM audit_verdicts WHERE NOT ok") == "same_items"
    assert local.count("group_gaps") == local.count("dividing_items") == 0
    assert "judged different items" in local.api.show(run)["finding"]
    assert "judged different" in " ".join(local("compare", "groups").stdout.split())
    local.launch(spec(keys, real_share=0.1))
    assert "judged different" in " ".join(local("compare", "remedies").output.split())


def test_a_vote_far_off_the_scale_is_named_with_its_row(local):
    _, keys = simulated()
    edit(lambda votes: votes.assign(vote=votes["vote"].mask(votes.index == 5, 999)))
    assert "row 7, column vote: the vote 999 is far" in launched(local, keys)
    assert "is far" not in launched(local, keys | {"vote_values": {"999.0": "skip"}}, name="f")


def test_no_gain_on_fitted_rewards_is_stored(local):
    (run,) = local.launch(spec(simulated()[1])).run_ids
    groups = local.api.group_results
    assert list(groups["n_raters"]) == [40, 15]
    assert list(groups["share"]) == pytest.approx(groups["n_votes"] / groups["n_votes"].sum())
    assert groups.filter(regex="^(mass|mean|gain|kept)").isna().all(axis=None)
    assert local.count("group_traces") == local.count("supported_gains") == 0
    assert "is on votes" in local.refused("show", run, "--distribution")


def test_launches_report_few_gaps_between_equal_tastes_and_cover_planted_gains(local):
    """Each of the 60 studies has 85 and 15 raters, and three to five votes an item."""
    rng, truths = np.random.default_rng(0), {}
    for name, world in ("equal", World(items=200)), ("planted", World(items=200, agreement=0)):
        tastes, files = world.tastes(rng), []
        for n in range(30):
            files.append(write_votes(f"{name}-{n}.csv", world.votes(tastes, rng)))
        study = spec(files, name=name, groups={"old": {"share": 0.85}, "young": {"share": 0.15}})
        local.launch(study, workers=1)
        for table in make_plan(study).inputs.values():
            means = world.mean_votes(tastes)[:, [int(own) for own in table.item_ids]]
            gains = true_gains(means, world.shares, table.votes, Method(3))
            truths[table.origin["file_name"]] = dict(zip(table.group_names, gains[-1], strict=True))
    gaps = local.api.sql("SELECT * FROM group_gaps JOIN landscape_runs USING (run_id)")
    found = gaps.groupby(gaps["file_name"].str[:5])["significant"].sum()
    assert found["equal"] <= 4 and found["plant"] >= 15  # 4 or fewer has a chance of 98%
    gains = local.rows(
        "SELECT * FROM held_out_gains JOIN landscape_runs USING (run_id) WHERE t = 3"
    )
    covered = [x["ci_low"] < truths[x["file_name"]][x["group_name"]] < x["ci_high"] for x in gains]
    assert len(covered) == 120 and np.mean(covered) >= 0.92


def test_where_lower_is_better_gains_are_positive_and_votes_are_shown_as_cast(local):
    _, keys = simulated()
    local.launch(spec(keys))
    other = User("other.db")
    edit(lambda votes: votes.assign(vote=-votes["vote"]))
    other.launch(spec(keys | {"higher_is_better": False}))
    for ours, theirs in zip(local.rows(LAST_GAINS), other.rows(LAST_GAINS), strict=True):
        assert theirs["gain"] == pytest.approx(ours["gain"], abs=0.15)
    assert (
        other.count("dividing_items WHERE mean_for < mean_against")
        == other.count("dividing_items")
        > 0
    )
    total = "SELECT sum(vote) FROM votes"
    assert other.value(total) == pytest.approx(-local.value(total))


@pytest.mark.parametrize("world", [{}, {"shape": "pairs", "ties": 0.1, "replies": 6}], ids=str)
def test_votes_are_stored_once_and_go_wherever_their_runs_go(user, new_database, world):
    _, keys = simulated(**world)
    runs = user.launch(spec(keys, steps=[2, 3], groups={"young": {"share": [0.1, 0.5]}})).run_ids
    assert len(runs) == 4 and user.count("vote_sets") == 1 and user.count("landscape_tables") == 0
    assert user.count("votes") == user.value("SELECT max(n_votes) FROM vote_runs")
    assert user.count("votes WHERE other_item IS NULL") == (0 if world else user.count("votes"))
    Path("votes.csv").unlink()

    shared, colleague = new_database(set_up=True), User("colleague.db")
    user("push", shared), colleague("pull", shared)
    query = "SELECT * FROM votes ORDER BY rater, item, other_item"
    assert colleague.rows(query) == user.rows(query)
    assert set(colleague.api.verify(mlflow="off")["result"]) == {"confirmed"}
    again = ("launch", "--from", runs[0], "--mlflow", "off")
    assert "0 computed" in colleague(*again).output
    assert "0 computed" in colleague(*again, "--set", "groups.young.share=0.5").output
    assert "1 computed" in colleague(*again, "--set", "temperature=3").output
    assert "stored votes" in colleague.refused(*again, "--set", "landscape.min_votes=9")
    assert colleague.count("vote_sets") == 1

    user.tamper("UPDATE vote SET value = 1 - value WHERE rater < 5")
    assert set(user.api.verify(mlflow="off")["result"]) == {"differs"}


def test_equal_runs_from_two_histories_merge_and_an_altered_interval_is_noticed(local):
    _, keys = simulated()
    other = User("other.db")
    (run,) = local.launch(spec(keys, groups={"young": {}})).run_ids
    edit(lambda votes: votes.rename(columns={"age": "cohort"}).sample(frac=1, random_state=0))
    other.launch(spec(keys | {"group_column": "cohort"}, groups={"young": {}}))
    other("pull", local.url)
    assert other.count("runs") == other.count("vote_sets") == 1
    assert local.launch(write("again.toml", local("show", run, "--spec").stdout)).computed == 0
    local.tamper("UPDATE held_out_gain SET ci_low = ci_low + 0.001 WHERE t = 3")
    assert set(local.api.verify(mlflow="off")["result"]) == {"differs"}


def test_the_stored_votes_are_those_of_the_file_without_ids_or_unused_columns(user):
    votes, _ = simulated()
    keys = write_votes("votes.csv", votes, email=["a@example.org"] * votes.value.size)
    assert "'email' is not used" in launched(user, keys)
    query = """SELECT group_name, text, avg(vote) AS vote FROM votes
        JOIN vote_items USING (votes_id, item) GROUP BY 1, 2"""
    stored = user.api.sql(query).set_index(["group_name", "text"])["vote"]
    file = pd.read_csv("votes.csv").groupby(["age", "text", "user"])["vote"].mean()
    assert stored.to_dict() == pytest.approx(file.groupby(["age", "text"]).mean().to_dict())
    if Path(user.url).exists():
        content = b"".join(file.read_bytes() for file in Path().glob("history-0.db*"))
        assert b"reply 7" in content and b"person-" not in content and b"example.org" not in content


def test_what_was_left_out_or_averaged_is_told_and_kept_with_the_run(local):
    _, keys = simulated()
    edit(lambda votes: votes.drop_duplicates(["user", "item"]))
    with Path("votes.csv").open("a") as file:
        file.write("x,1,2,reply 1,child\nperson-0,99,2,new,old\nperson-0,99,3,new,old\n")
    edit(lambda votes: pd.concat([votes, votes.head(2)]))
    said = launched(local, keys, steps=[1, 2])
    assert said.count("1 rater and 1 vote (fewer than 10 raters in 'child')") == 1
    assert "1 item and 2 votes (fewer than 2 raters" in said and "2 repeated votes" in said
    run = local.value("SELECT min(run_id) FROM runs")
    local("launch", "--from", run, "--set", "steps=3", "--mlflow", "off")
    assert list(local.api.vote_runs["n_repeated"]) == [2] * 3
    assert list(local.api.votes_left_out.groupby("run_id")["n_votes"].sum()) == [3] * 3


def test_a_list_of_group_columns_is_swept_and_other_lists_are_not(local):
    votes, _ = simulated()
    keys = write_votes("votes.csv", votes, town=np.array(list("abcd"))[votes.rater % 4])
    local.launch(spec(keys | {"group_column": ["age", "town"]}))
    runs = local.rows("SELECT name, group_column, n_groups FROM run_details ORDER BY 1")
    assert [tuple(run.values()) for run in runs] == [
        ("votes.csv vote by age", "age", 2),
        ("votes.csv vote by town", "town", 4),
    ]
    groups = {"north": {"values": ["a", "b"]}, "south": {"values": ["c"]}}
    keys |= {"group_column": "town", "exclude": {"item": [1, 2]}}
    assert len(local.launch(spec(keys, groups=groups)).run_ids) == 1
    assert local.count("landscape_runs") == 3


def test_a_dataframe_gives_the_run_of_its_file(local):
    _, keys = simulated()
    first = local.launch(spec(keys)).run_ids
    votes = pd.read_csv(keys.pop("path"), dtype=str).sample(frac=1)
    raters = votes[["user", "age"]].drop_duplicates()
    del keys["type"]
    tables = {"data": votes.drop(columns="age"), "raters": raters}
    assert local.launch(spec(keys | tables)).run_ids == first


@pytest.mark.parametrize(
    ("change", "keys"),
    [
        (lambda votes: votes.assign(vote=votes["vote"].round()), {}),
        (lambda votes: votes.assign(text=votes["text"] + "."), {}),
        (lambda votes: votes.iloc[5:], {"min_votes": 3}),
        (lambda x: x.assign(age=x["age"].mask(x["user"] == "person-0", "young")), {"min_votes": 3}),
    ],
    ids=["votes", "texts", "votes and a key", "groups and a key"],
)
def test_a_corrected_file_replaces_its_earlier_runs(user, change, keys):
    _, first = simulated()
    user.launch(spec(first))
    edit(change)
    assert "takes the place of 1 earlier run" in launched(user, first | keys)
    assert user.count("group_gaps") == 1 and user.count("all_group_gaps") == 2


def test_other_keys_or_another_file_replace_nothing(local):
    _, keys = simulated()
    others = keys | {"min_votes": 13}, keys | {"higher_is_better": False}
    for each in keys, *others, simulated("more/votes.csv", seed=1)[1]:
        assert "takes the place" not in launched(local, each)
    assert local.count("vote_sets") == local.count("vote_runs") == 4


def test_the_bundled_conversation_is_marked_as_clustered_and_keeps_its_credit(local):
    (run,) = local.launch("votes").run_ids
    local("launch", "--from", run, "--set", "steps=1", "--mlflow", "off")
    local.launch(spec(simulated()[1]))
    assert local.count("vote_runs WHERE clustered") == 2 < local.count("vote_runs")
    assert "CC BY 4.0" in (EXAMPLES / "polis-brexit" / "README.md").read_text()


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="PUBLIC_VOTES names no folder of the public votes")
@pytest.mark.parametrize("source", SPECS)
def test_each_public_source_launches_as_saved_and_only_clusters_have_a_gap(local, source):
    keys = tomllib.loads(SPECS[source])
    keys |= {key: str(PUBLIC / keys[key]) for key in keys.keys() & {"path", "raters", "items"}}
    groups = {"groups": keys.pop("groups")} if "groups" in keys else {}
    assert local.launch(spec(keys, **groups)).failed == 0
    assert local.value("SELECT audit_ok FROM runs") and local.count("landscape_texts") == 10
    is_polis = source.startswith("Polis")
    assert local.count("vote_runs WHERE clustered") == is_polis
    assert bool(local.count("group_gaps WHERE significant")) == is_polis


@pytest.mark.parametrize(
    ("top", "keys", "words"),
    [
        ({"q": 0.3}, {}, "'q' has no meaning with votes"),
        ({"rule": "maximin"}, {}, "Did you mean 'maxmin'"),
        ({"samples": 16}, {}, "retrain on them"),
        ({}, {"vote_map": {"yes": 1}}, "Did you mean 'vote_values'"),
        ({"k": 4}, {}, "'k' cannot be used"),
        ({"init": {"type": "uniform"}}, {}, "'init' has no meaning"),
        ({"steps": 0}, {}, "steps = 0"),
        ({"steps": 10**6}, {}, "steps = 1000000"),
        ({"groups": {"old": {"temperature": 2}}}, {}, "the groups share one"),
        ({"groups": {"old": {"share": 0}, "young": {"share": 0}}}, {}, "all zero"),
        ({"groups": {"olde": {}}}, {}, "no rater has 'olde'"),
        ({"groups": ["old"]}, {}, "a table for each group"),
        ({"rater_column": "user"}, {}, "as landscape.rater_column"),
        ({}, {"steps": 3}, "belongs at the top"),
        ({}, {"group_column": "ages"}, "no column 'ages'"),
        ({}, {"vote_column": "text"}, "row 2, column text"),
        ({}, {"min_raters": 30}, "too few raters"),
        ({}, {"path": "none.csv"}, "no such file"),
        ({}, {"data": "abc"}, "either landscape.path"),
        ({}, {"type": "table"}, 'belongs to type = "votes"'),
    ],
)
def test_a_bad_spec_is_refused_by_name(top, keys, words):
    with pytest.raises(InputError, match=words):
        make_plan(spec(simulated()[1] | keys, **top))


def test_stored_votes_and_stored_scores_are_not_taken_for_each_other(local):
    write("t.csv", "r1,r2\n0,-3\n-3,0\n")
    local.launch(spec({"type": "table", "path": "t.csv"}, q=0.5))
    local.launch(spec(simulated()[1]))
    votes, table = local.api.vote_sets["votes_id"][0], local.api.landscape_tables["table_id"][0]
    with pytest.raises(InputError, match='needs type = "votes"'):
        local.launch(spec({"data": votes}, q=0.5))
    with pytest.raises(InputError, match='needs type = "table"'):
        local.launch(spec({"type": "votes", "data": table}))


def test_the_estimate_grows_with_the_votes():
    small, large = (make_plan(spec(simulated(items=n)[1])).jobs.cost() for n in (1000, 4000))
    assert 2.5 < large.seconds / small.seconds < 4.5 and 3.5 < large.memory / small.memory < 4.5


N = range(40)
LOOKALIKES = {
    "names raters": {"annotator_id": [n % 5 for n in N], "item": [n // 5 for n in N], "score": N},
    "empty cells": {"who": N, **{f"q{i}": [n % 3 if n % i else "" for n in N] for i in (2, 3, 4)}},
    "hold pairs": {"chosen": N, "rejected": N},
    "'model_a' and 'model_b'": {"model_a": N, "model_b": N, "winner": ["a"] * 40},
}


@pytest.mark.parametrize("top", [{"q": 0.5}, {}], ids=["a missing column", "a missing key"])
@pytest.mark.parametrize("sign", LOOKALIKES)
def test_a_refused_table_that_looks_like_votes_is_pointed_to_them(sign, top):
    keys = {"type": "table", "path": write_table("t.csv", LOOKALIKES[sign])}
    with pytest.raises(InputError, match=f'{sign}.*use type = "votes"'):
        make_plan(spec(keys, **top))


def test_a_launched_table_is_pointed_to_votes_only_if_it_looks_like_them(local):
    scores = {"r1": [n % 7 for n in N], "r2": [n % 6 for n in N]}
    keys = {"type": "table", "path": write_table("t.csv", scores | LOOKALIKES["names raters"])}
    assert 'use type = "votes"' in launched(local, keys | {"prompt_column": ""}, q=0.5)
    write_table("t.csv", scores | {"user_id": [n % 5 for n in N], "id": N, "a": N})
    assert "votes" not in launched(local, keys | {"prompt_column": ""}, q=0.5)
    write_table("t.csv", scores | {"r2": ["", *N[1:]]})
    assert "votes" not in local.refused("launch", "e.yaml")
