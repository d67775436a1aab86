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
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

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
        "Findings.*Both groups keep mass in 1 of 1 run.*Each q tried.*Computed by", page.text, re.S
    )
    assert "0.123" not in page.text


def test_tags_notes_and_voids_reach_mlflow(user, mlflow):
    first, second = user.api.launch(plateau(q=[0.3, 0.4])).run_ids

    def mirrored(run_id):
        (run,) = mlflow.search_runs(["1"], f"tags.`tracker.run_id` = '{run_id}'")
        return run

    user("tag", first, second[:8], "paper=draft", "audit_ok=false")
    user("tag", first, "--remove", "paper")
    user("note", first, MARKUP)
    user("void", second, "--reason", "wrong grid")
    one, two = mirrored(first).data.tags, mirrored(second).data.tags
    assert ("paper" in one, two["paper"], one["audit_ok"]) == (False, "draft", "true")
    assert one["mlflow.note.content"].startswith("    ") and MARKUP in one["mlflow.note.content"]
    assert (one["tracker.void"], two["tracker.void"]) == ("false", "true")
    assert mirrored(second).info.run_name.startswith("[void]")
    files = mlflow.list_artifacts(mirrored(first).info.run_id, "experiment")
    assert {file.path for file in files} == {
        f"experiment/{name}.png" for name in ("q-windows", "rho", "claims")
    }


def test_a_void_run_stays_stored_and_is_not_reused(user):
    (run,) = user.launch(plateau()).run_ids
    assert (
        "no run has an id" in user.refused("void", run, "zz") and user.count("landscape_runs") == 1
    )
    user("void", run)
    assert (user.count("landscape_runs"), user.count("trace_rows")) == (0, 21)
    assert "nothing changed" in user("void", run).stderr
    user("void", run, "--reason", "late")
    assert user.value("SELECT value FROM annotations WHERE kind = 'note'") == "late"
    assert user.launch(plateau()).run_ids != [run] and not Path(".tracker").exists()
