"""The typed resolved spec of a landscape run."""

import json
from pathlib import Path

import pytest

from tests.support.user import PLATEAU
from tracker.core.text import digest
from tracker.kinds.landscape.kind import KIND
from tracker.kinds.landscape.spec.resolved import ResolvedLandscape

GROUPS = {"a": {"optimum": -1, "top": 0.2, "schedule": {"3": 2}}, "b": {"optimum": 2, "good": -1}}


@pytest.mark.parametrize(
    ("point", "in_paper"),
    [
        ({"landscape": PLATEAU, "q": 1}, True),
        ({"landscape": PLATEAU, "q": 0.3, "k": 4, "k_method": "monte_carlo"}, True),
        ({"landscape": PLATEAU, "q": 0.3, "k": 4, "choice": "best", "real_share": 0.1}, False),
        (
            {
                "landscape": {"type": "quadratic"},
                "groups": GROUPS,
                "init": {"type": "gaussian", "sd": 2},
            },
            False,
        ),
    ],
)
def test_it_gives_back_the_json_that_was_hashed(point, in_paper):
    stored = json.loads(KIND.resolver(Path(), None).resolve(point).spec)
    spec = ResolvedLandscape.model_validate(stored)
    assert digest(spec.to_json()) == digest(stored) and spec.in_paper_setting == in_paper
