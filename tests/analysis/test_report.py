import re
from html.parser import HTMLParser
from pathlib import Path

from tests.support.instruments import edit, recorded
from tests.support.user import plateau

MARKUP = '<script>alert(1)</script><img src="x"> {{ 7*7 }}'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href", "srcset")]

    def handle_data(self, data):
        self.text += data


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
    text = " ".join(Page("page.html").text.rpartition("}")[2].split())
    assert re.match(
        "paper-geometry ?What happens to a model .* ?What was found ?Both groups keep mass in", text
    )
    assert re.search(
        r"The clause lemma35_q_window fails in \d runs?\. .* "
        r"measured: q = 0.(05|3); required: q above",
        text,
    )
    assert re.search(
        r"\(non_collapse\) holds in \d runs, does not apply in \d runs? "
        r"and is not judged in \d runs",
        text,
    )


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
