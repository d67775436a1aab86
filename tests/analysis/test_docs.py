"""The manual's queries, code and specs are run as they stand."""

import json
import math
import re
import tomllib
from itertools import pairwise

import pytest
from markdown_it import MarkdownIt

from docs.reference import spec_keys
from tests.support.user import PLATEAU, ROOT, write

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("studies/*.md")]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def test_the_cookbook_answers_its_questions(landscapes, models, monkeypatch):
    user = models
    (run,) = user.launch(
        {"q": 0.058, "steps": 30, "landscape": PLATEAU | {"delta2": 3}}, tags={"paper": "x"}
    ).run_ids
    queries = blocks("docs/reference/cookbook.md", "sql")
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
    (spec,) = blocks("docs/concepts.md", "toml")
    assert local.launch(write("s.toml", spec)).computed == 57
    assert local.launch("scored-samples").computed == 5
    (code,) = blocks("docs/concepts.md", "python")
    exec(code, names := {})
    assert names["done"].computed == 2
    (code,) = blocks("docs/own-results.md", "python")
    exec(code, {})
    assert list(local.api.compare("results")["audit_ok"]) == [True, True]


def test_the_landscape_guides_spec_runs(local):
    rows = (
        {"reply": f"reply {n}", "scores": {"help": n % 7}, "safe": n % 5 / 4, "brief": -n}
        for n in range(40)
    )
    write("scores.jsonl", "\n".join(map(json.dumps, rows)))
    spec, *_ = blocks("docs/landscapes.md", "toml")
    assert local.launch(write("s.toml", spec)).computed == 2


def test_the_landscape_guide_quotes_what_its_command_prints(local):
    ((command,), (quoted,)) = (blocks("docs/landscapes.md", each)[:1] for each in ("sh", "text"))
    printed = local(*command.split()[1:], "--mlflow", "off").stdout
    assert " ".join(quoted.split()) in " ".join(printed.split())


def test_every_spec_that_is_shown_has_only_known_keys():
    known = {key for keys in spec_keys.declared_keys().values() for key in keys}
    known |= {"name", "kind", "tags", "parts", "type"}
    free_form = ("tags", "personas", "schedule", "targets", "vote_values")

    def keys_of(table, are_names=False):
        for key, value in table.items():
            if not are_names:
                yield key
            if isinstance(value, dict) and key not in free_form:
                yield from keys_of(value, are_names=key == "groups")

    specs = [tomllib.loads(block) for page in PAGES for block in blocks(page, "toml")]
    shown = {key for spec in specs if "project" not in spec for key in keys_of(spec)}
    assert {"lora_rank", "controls", "good"} <= shown <= known


def test_a_key_without_a_meaning_stops_the_reference():
    with pytest.raises(ValueError, match=r"lacks \['A.new'\], and describes \['A.old'\]"):
        spec_keys.check({"A": ["kept", "new"]}, {"A": ["kept", "old"]})


def anchors(page):
    """The fragments that GitHub gives to a page's headings."""
    tokens = MarkdownIt().parse(page.read_text())
    titles = (b.content for a, b in pairwise(tokens) if a.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """The file and the fragment of each link and picture, except those on the web."""
    for target in re.findall(r'(?:\]\(|src=")(?!http)([^)"\s]+)', page.read_text()):
        path, _, fragment = target.partition("#")
        yield (page.parent / path).resolve() if path else page, fragment


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        (page.name, str(file), fragment)
        for page in PAGES
        for file, fragment in links(page)
        if not file.exists() or (fragment and fragment not in anchors(file))
    ]
    assert broken == []


def test_every_page_and_picture_is_linked():
    linked = {file for page in PAGES for file, _ in links(page) if file != page}
    assert {*PAGES, *ROOT.glob("*/pictures/*.png")} - linked <= set(ROOT.glob("*.md"))


def test_the_pages_that_the_source_names_exist():
    files = [ROOT / ".env.example", ROOT / "docker-compose.yml"]
    for folder in "tracker", "engine", "migrations", "benchmarks", "studies":
        files += [*(ROOT / folder).rglob("*.py"), *(ROOT / folder).rglob("*.toml")]
    pattern = r"(?:docs|studies)/[\w/-]+\.md"
    named = {name for file in files for name in re.findall(pattern, file.read_text())}
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_the_generated_pages_have_content():
    for page, words in (
        ("commands", "## tracker db upgrade"),
        ("schema", "| `rho_t` |"),
        ("specs", "TRACKER_MAX_RUNS"),
        ("specs", "| `rounds` | `10` |"),
        ("python", "run.attach(path, name=None)"),
    ):
        assert words in (ROOT / "docs" / "reference" / f"{page}.md").read_text()
