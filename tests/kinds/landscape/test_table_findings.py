"""What the finding of a table of scores says, and does not say, of its own reach."""

import re

import numpy as np
import pytest

from tests.support.user import write_table


def test_a_launch_says_once_what_the_intervals_on_scores_leave_out(local):
    noise = "the noise of the raters or reward models behind the scores"
    shares = "groups.cautious.share=[0.01, 100]"
    said = local("launch", "three-groups", "--set", shares, "--mlflow", "off").stdout
    assert " ".join(said.split()).count(noise) == 1
    assert " ".join(local("compare", "groups").stdout.split()).count(noise) == 1
    (run, *_) = local.launch("three-groups").run_ids
    assert local.json("show", run)[0]["finding"].count(noise) == 1


@pytest.mark.parametrize("sample", [False, True])
def test_a_rule_without_a_limit_claims_none(local, sample):
    scores = np.random.default_rng(0).normal(size=(2, 150 if sample else 4))
    table = {"type": "table", "path": write_table("t.csv", dict(zip("ab", scores, strict=True)))}
    spec = {"landscape": table, "groups": {"a": {}, "b": {}}, "rule": "maxmin", "steps": 3}
    (run,) = local.launch(spec).run_ids
    assert local.value("SELECT settled FROM landscape_runs") is not None
    said = " ".join(local("show", run).stdout.split())
    assert not re.search("for ever|[Tt]he limit|finite K", said)
    assert ("The last step is a property" if sample else "no limit is known") in said
