"""The identities and results of the bundled examples, and of each release's upgraded databases.

A change that means to alter them writes them anew with: pytest tests/test_pinned_results.py --pin
"""

import json
import math

import pytest

from tests.support import dumps
from tests.support.user import DATA
from tracker.core.text import digest
from tracker.specs.examples import examples
from tracker.store.views import views

# Their results differ between processors, or take minutes, so only their plans are pinned.
WITH_A_LANGUAGE_MODEL = ("questionnaire", "poll", "treatments", "retrain-text")
LABELS = ("identity", "name", "group_name", "dimension", "clause", "outcome", "status", "excluded")
# These measure rounding, or name the step at which rounding decides.
UNSTABLE = ("limit_excess", "rho_max_t", "log_m_t", "log_m_final", "first_t", "last_t")


def fingerprint(user):
    """Each view's number of rows, a sum of each numeric column, and hashes of its labels."""
    found = {}
    for view in (name for name, each in views().items() if not each.is_twin):
        rows = user.rows(f"SELECT * FROM {view}")
        found |= {view: len(rows)} if rows else {}
        for column in (name for name in (rows[0] if rows else ()) if name not in UNSTABLE):
            values = [row[column] for row in rows if row[column] is not None]
            if numbers := [x for x in values if isinstance(x, int | float)]:
                found[f"{view}.{column}"] = float(f"{math.fsum(map(math.asinh, numbers)):.9g}")
            elif values and column in LABELS:
                found[f"{view}.{column}"] = digest(sorted(values))[:12]
    return found


@pytest.fixture
def pinned(request):
    def check(name, found):
        file = DATA / "pinned" / f"{name}.json"
        if request.config.getoption("--pin"):
            file.write_text(json.dumps(found, indent=0) + "\n")
        expected = {
            key: pytest.approx(value, rel=1e-6, abs=1e-7) if isinstance(value, float) else value
            for key, value in json.loads(file.read_text()).items()
        }
        assert {key: found.get(key) for key in expected} == expected  # views may gain columns

    return check


@pytest.mark.parametrize("example", [e for e in examples() if e not in WITH_A_LANGUAGE_MODEL])
def test_an_example_keeps_its_identities_and_results(local, pinned, example):
    assert local.launch(example, workers=1).failed == 0
    pinned(example, fingerprint(local))


@pytest.mark.parametrize("example", WITH_A_LANGUAGE_MODEL)
def test_an_example_with_a_language_model_keeps_its_identities(local, pinned, example):
    # The example of treatments would download an instrument and a large model. These stand in.
    ids = [str(n) for n in range(1, 45)]
    items = {
        "id": ids,
        "prompt": [f"I like {n}." for n in ids],
        "dimension": ["agreeableness", "other"] * 22,
    }
    items["negated"] = [f"I do not like {n}." for n in ids]
    keys = {"kind": "ordinal", "task": "Do you agree?", "labels": list("abcde"), "items": items}
    local.api.add_instrument({"name": "big5"} | keys)
    small = ["--set=reader.model=HuggingFaceTB/SmolLM2-135M-Instruct"] * (example == "treatments")
    planned = local.json("launch", example, "--dry-run", *small)
    pinned(example, {job["identity"]: job["name"] for job in planned})


@pytest.mark.parametrize("dump", ["0002", "0002-audit", "0009", "0009-kinds"])
def test_a_released_database_is_upgraded_to_the_same_results(local, pinned, dump):
    dumps.restore(local.url, dump)
    local("db", "upgrade")
    pinned(f"database-{dump}", fingerprint(local))
    assert "differs" not in set(local.api.verify(mlflow="off")["result"])
    for run_id in local.api.runs["run_id"]:
        assert local.api.show(run_id)["finding"]
