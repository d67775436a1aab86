import re
from html.parser import HTMLParser
from pathlib import Path

import pytest

from tests.kinds.instrument.test_effects import PERSONAS, spec  # noqa: F401
from tests.support.histories import every_kind, retrained
from tests.support.instruments import believer, copy_instruments, edit, record, recorded
from tests.support.user import plateau
from tracker.analysis import report_chapters, report_tables
from tracker.analysis.answer import ComparisonRequest, answer_to
from tracker.analysis.audience import on_a_page
from tracker.analysis.report_terms import column
from tracker.core.catalog import comparisons
from tracker.store.migrate import open_database

MARKUP = '<script>alert(1)</script><img src="x"> {{ 7*7 }}'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.ids, self.alts = [], []
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.ids += [value for name, value in attributes if name == "id"]
        self.alts += [value for name, value in attributes if name == "alt"]
        self.addresses += [value for name, value in attributes if name in ("src", "href", "srcset")]

    def handle_data(self, data):
        self.text += "" if self.lasttag == "style" else data


def test_the_report_stands_alone_with_findings_first_and_markup_as_text(models):
    edit("habits.csv", "I order dishes that I have never tried.,", "<b>bold</b>,")
    for model in "a", "b":
        models.launch(recorded(path=f"lab/{model}.jsonl", model=f"<i>{model}</i>"), note=MARKUP)
    models.launch(plateau(name="survey"))
    models.launch(plateau(name="other", q=0.123))
    models("report", "--experiment", "survey", "--output", "page.html")
    page = Page("page.html")
    assert all(address.startswith(("#", "data:image/")) for address in page.addresses)
    assert not page.tags & {"script", "b", "i", "link"}
    assert all(text in page.text for text in (MARKUP, "<b>bold</b>", "<i>a</i>"))
    assert re.search(
        "What was found.*Both groups keep mass in 1 of 1 run.*Each q tried.*Computed by",
        page.text,
        re.S,
    )
    assert "0.123" not in page.text


def test_the_report_opens_with_what_was_studied_and_found_and_says_why_an_audit_failed(user):
    user("launch", "--mlflow", "off")
    user("report", "--output", "page.html")
    text = words("page.html").removeprefix("paper-geometry ")
    assert re.match(
        "paper-geometry ?What happens to a model .* ?What was found ?Both groups keep mass in", text
    )
    assert re.search(
        r"The clause lemma35_q_window does not pass in \d runs?\. .* "
        r"measured: q = 0.(05|3); required: q above",
        text,
    )
    assert re.search(
        r"\(non_collapse\) holds in \d runs, does not apply in \d runs? "
        r"and is not judged in \d runs",
        text,
    )


@pytest.fixture
def no_pictures(monkeypatch):
    monkeypatch.setattr(report_chapters, "_illustrate", lambda *arguments: None)


def words(path):
    return " ".join(Page(path).text.split())


def cells(html):
    """The text of each cell, by row."""
    rows = re.findall(r"<tr[^>]*>(.*?)</tr>", html, re.S)
    return [re.findall(r"<t[dh][^>]*>(.*?)</t[dh]>", row, re.S) for row in rows]


def test_a_retrained_models_texts_stand_side_by_side_with_what_each_group_wants(user, no_pictures):
    user.launch(retrained(prompts=["Say <i>hi</i>.", "Say bye."]))
    html = user.api.report().read_text()
    header, *rows = (row for row in cells(html) if "round 2" in row or "<small>" in row[-1])
    assert header == ["prompt", "round 0", "round 2"] and len(rows) == 6
    assert {row[0] for row in rows} == {"Say &lt;i&gt;hi&lt;/i&gt;.", "Say bye."}
    for prompt, *texts in rows:  # each text names its own round, prompt and rewards
        for t, text in zip((0, 2), texts, strict=True):
            own = re.fullmatch(r"round (\d), prompt (\d), (.*)<small>(.*)</small>", text).groups()
            assert own == (str(t), "1" if "bye" in prompt else "0", own[3], own[3])
    wanted = ["kind", "high scores in the table&#39;s column kind", "its reward is at least 3"]
    assert wanted in cells(html)


def test_a_page_of_every_kind_needs_no_terminal_and_explains_its_columns(user, spec):  # noqa: F811
    names = every_kind(user)
    user.launch(spec(name="personas", personas=PERSONAS))
    with user.api.record("unfinished", name="still going", mlflow="off") as run:
        run.log(0, loss=1.0)
        path = user.api.report()
    page, text = Page(path), words(path)

    opening = text.partition("What each experiment found")[2].partition("no finding yet")
    assert opening[0].split()[:3] == ["unfinished", "1", "runThere"]
    listed = re.findall(r'<dt><a href="#experiment-\d+">(.*?)</a>', path.read_text())
    assert listed == ["unfinished", "personas", *names[::-1]]
    assert {own[1:] for own in page.addresses if own[0] == "#"} <= set(page.ids)
    assert len(set(page.ids)) == len(page.ids)
    assert re.search("Runs that have not finished.*still goingrunning", text)
    assert "asked for is within sampling noise." in text and "asked_sd" not in text
    assert "warmBe warm." in text and "names of these settings" not in text

    assert not re.findall(r"`|tracker [a-z]|(?<!\S)--[a-z]|Sweep |tables? ha[sv]", text)
    assert not re.findall(r".{0,80}-0\.0+\b", re.sub("<[^>]*>", " ", path.read_text()))
    terms = text.rpartition("Terms")[2]
    assert "dThe distance between" in terms and 'the paper"Curated Synthetic' in terms
    assert len(page.alts) >= len(names)
    assert all(alt.startswith("Chart: ") and len(alt.split()) > 8 for alt in page.alts)
    sections = re.findall("<section.*?</section>", path.read_text(), re.S)
    assert all(re.search("<li>|<table|<dl", section) for section in sections)

    unexplained = []
    with open_database(user.url) as db, on_a_page():
        for question in comparisons():
            for name, table in answer_to(db, question, ComparisonRequest()).tables.items():
                own = {key for _, rows in table.blocks(db, 200)[0] for key in rows.columns}
                scope, own = f"{question}.{name}", own - table.meanings.keys()
                unexplained += [(scope, key) for key in own if column(scope, key).meaning is None]
    assert unexplained == []


def test_a_section_that_does_not_apply_is_left_out(local, no_pictures):
    local.launch(retrained())
    local.launch(plateau(name="retrained", q=None, groups={"a": {}, "b": {}}, real_share=0.1))
    text = words(local.api.report())
    assert "What each group gains" in text
    assert not re.findall("Which shares keep|serve nobody|None\\.|Notes", text)


def test_a_table_says_how_many_rows_the_page_lacks(user, no_pictures, monkeypatch):
    monkeypatch.setattr(report_tables, "MOST_ROWS", 20)
    user.launch(plateau(q={"from": 0.2, "to": 0.8, "count": 23}))
    html = user.api.report().read_text()
    assert (
        re.findall(r"This page has (\d+) of the table's (\d+) rows", html)
        == [
            ("20", "23"),
            ("20", "46"),
        ]
        * 2
    )
    assert html.count('<tr class="more">') == 4 * 8 and "<details" not in html


def test_a_table_wider_than_the_paper_is_split_and_keeps_the_users_headings(local, no_pictures):
    given = {f"my_long_parameter_{n}": n for n in range(12)} | {"n_runs": 7}
    for own in given, dict.fromkeys(given, -1):
        local.api.record("own", own, name="mine", mlflow="off").finish()
    headings = [row for row in cells(local.api.report().read_text()) if {*row} & given.keys()]
    assert len(headings) > 1 and {row[0] for row in headings} == {"run"}
    assert {name for row in headings for name in row} >= given.keys()


def test_runs_of_several_experiments_are_also_compared_with_one_another(user, no_pictures):
    copy_instruments()
    for name, scores in ("a", [4.5, 2, 3.5, 2.5, 4, 1.5]), ("b", [2, 4, 2.5, 4, 1.5, 3.5]):
        user.launch(recorded(path=record(f"{name}.jsonl", believer(scores))) | {"name": name})
    said = user("report", "--baseline", "a").stderr
    across = words("report.html").rpartition("Across the experiments")[2]
    assert "2 of 2 profiles passed" in across and "Paired differences from a" in across
    assert "profiles of b goes without baseline" in said


def test_experiments_beyond_the_chapters_and_runs_in_none_are_covered(
    user, no_pictures, monkeypatch
):
    monkeypatch.setattr(report_chapters, "MOST_CHAPTERS", 2)
    runs = [user.launch(plateau(name=f"e{n}", q=n / 10)).run_ids[0] for n in (3, 4, 5, 6)]
    text = words(user.api.report(where="q > 0.35 -- a comment"))
    assert "These are taken together: e5 and e4." in text and "q=0.3" not in text
    assert re.search("e6 theory, 1 run.*2 more experiments theory, 2 runs", text)
    monkeypatch.setattr(report_chapters, "MOST_CHAPTERS", 9)
    user("experiment", "remove", "e3", runs[0])
    assert re.search("Runs in no experiment theory, 1 run", words(user.api.report()))


def test_a_void_run_stays_stored_and_is_not_reused(user):
    (run,) = user.launch(plateau()).run_ids
    assert (
        "no run has an id" in user.refused("void", run, "zz") and user.count("landscape_runs") == 1
    )
    user("void", run)
    assert (user.count("landscape_runs"), user.count("all_trace_rows")) == (0, 21)
    assert "nothing changed" in user("void", run).stderr
    user("void", run, "--reason", "late")
    assert user.value("SELECT value FROM annotations WHERE kind = 'note'") == "late"
    assert user.launch(plateau()).run_ids != [run] and not Path(".tracker").exists()
