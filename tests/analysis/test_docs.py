"""The manual's queries, code and specs are run as they stand."""

import math
import re

import pytest

from tests.support.user import PLATEAU, ROOT, write


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def test_the_cookbook_answers_its_questions(landscapes, models, monkeypatch):
    user = models
    (run,) = user.launch(
        {"q": 0.058, "steps": 30, "landscape": PLATEAU | {"delta2": 3}}, tags={"paper": "x"}
    ).run_ids
    queries = blocks("docs/cookbook.md", "sql")
    lost, clause, forms, short, missed, rho, when, claims, far, failed, near, framing, alone = map(
        user.rows, queries
    )
    kappa, edge = math.exp(-2.8), 1 / (1 + math.exp(3))
    assert [(row["outcome"], row["m_limit"]) for row in lost] == [("outside", 1)]
    assert clause == [{"clause": "lemma35_q_window", "runs": 3}]
    assert [("q=0.058" in row["name"], row["main_ok"]) for row in forms] == [(True, False)]
    assert [row["short_by"] for row in short] == pytest.approx(
        [kappa - q for q in (0.02, 0.05, 0.058)]
    )
    assert [(row["below"], row["above"]) for row in missed] == [pytest.approx((kappa - edge,) * 2)]
    assert [row["first_t"] for row in rho] == [0] and "delta_outside=0.3" in rho[0]["name"]
    m, steps = 0.4, 0  # at q = 0.5, by symmetry
    while m >= 1e-6:
        outside = m * math.exp(-2)
        m, steps = outside / (outside + (1 - m) * (1 + math.exp(-3)) / 2), steps + 1
    assert (when[-1]["q"], when[-1]["step"]) == (0.5, steps)
    assert [(row["claim"], row["margin"]) for row in claims] == [("outside_decay", -1)]
    user.launch({"q": 0.3, "steps": 0, "landscape": PLATEAU | {"delta2": 3}})
    gap = 0.3 - (0.3 - 0.7 * math.exp(-3)) / (1 - math.exp(-3))
    assert far == [] and [row["gap"] for row in user.rows(queries[8])] == [pytest.approx(gap)]
    assert [(row["model"], row["clause"]) for row in failed] == [
        ("stuck", "frame_agreement"),
        ("stuck", "not_constant"),
    ]
    assert [(row["model"], row["country"]) for row in near] == [("lab/a", "B"), ("lab/b", "B")]
    assert [(row["model"], row["frame_spread"]) for row in framing] == [
        ("stuck", pytest.approx(1.9))
    ] * 5
    assert [row["run_id"] for row in alone] == [run]
    monkeypatch.setenv("TRACKER_USER", "second")
    user("verify", run)
    assert user.rows(queries[-1]) == []


def test_the_specs_and_code_in_the_manual_run(local):
    (spec,) = blocks("docs/specs.md", "toml")
    assert local.launch(write("s.toml", spec)).computed == 57
    assert local.launch("scored-samples").computed == 5
    (code,) = blocks("docs/history.md", "python")
    exec(code, names := {})
    assert names["done"].computed == 2
    (code,) = blocks("docs/own-results.md", "python")
    exec(code, {})
    assert list(local.api.compare("results")["audit_ok"]) == [True, True]


def test_every_link_leads_to_a_file():
    for page in ROOT / "README.md", *(ROOT / "docs").glob("*.md"):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)


def test_the_generated_pages_have_content():
    for page, words in (
        ("commands", "## tracker db upgrade"),
        ("schema", "| `rho_t` |"),
        ("specs", "TRACKER_MAX_RUNS"),
        ("python", "run.attach(path, name=None)"),
    ):
        assert words in (ROOT / "docs" / f"{page}.md").read_text()
