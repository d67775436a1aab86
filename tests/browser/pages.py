"""The report and MLflow's pages in a real browser: on a laptop, on a phone, and printed.

`make test-browser` runs these, and leaves a screenshot of each page in build/screenshots.
"""

import re
import shutil
import signal
import subprocess
from collections import Counter

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.histories import every_kind, retrained
from tests.support.servers import free_port, unavailable
from tests.support.user import ROOT, finish
from tracker.analysis import pictures
from tracker.analysis.answer import ComparisonRequest, answer_to
from tracker.core.catalog import comparisons
from tracker.mirror import description
from tracker.store.migrate import open_database

WIDTHS = {"laptop": (1366, 768), "phone": (390, 844)}
PRINTED_WIDTH = 688  # pixels: A4 without its margins
NOTE = (
    "The grid may be too coarse for this distance, so we should repeat it. " * 3
    + "<b>x</b> *y* "
    + "z" * 90
)
# Each element with text that leaves the window, is clipped by a box, or is a number on two lines.
FAULTS = """root => [
    ...root.querySelectorAll('p, li, td, th, dd, h1, h2, h3, label, img, code')
].flatMap(e => {
    const box = e.getBoundingClientRect(), name = e.tagName + ' ' + e.textContent.slice(0, 50);
    if (!box.width) return [];
    if (box.left < 0 || box.right > innerWidth + 1) return ['outside: ' + name];
    if (e.clientWidth && e.scrollWidth > e.clientWidth + 1) return ['overflows: ' + name];
    for (let up = e.parentElement; up !== root.parentElement; up = up.parentElement)
        if (getComputedStyle(up).overflowY !== 'visible' && up.scrollHeight > up.clientHeight + 1)
            return ['clipped: ' + name];
    if (e.tagName !== 'TD' || !/^[-+]?[\\d.,e-]+$/.test(e.textContent)) return [];
    const range = document.createRange();
    range.selectNodeContents(e);
    return range.getClientRects().length > 1 ? ['broken: ' + name] : [];
})"""


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        unavailable("Chromium is not installed")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


def opened(browser, width, address):
    page = browser.new_page(viewport=dict(zip(("width", "height"), WIDTHS[width], strict=True)))
    # Nothing but our own page or server is to be reached.
    page.route(
        lambda url: not url.startswith(("file:", "data:", "http://127.0.0.1:")),
        lambda route: route.abort(),
    )
    page.goto(address)
    return page


def shoot(page, name, whole=False):
    page.screenshot(path=ROOT / "build" / "screenshots" / f"{name}.png", full_page=whole)


def printed(page, name):
    """Print a page to A4, and return its text. It fails if anything is wider than the sheet."""
    page.set_viewport_size({"width": PRINTED_WIDTH, "height": 1000})
    page.emulate_media(media="print")
    assert page.locator("body").evaluate(FAULTS) == []
    assert page.eval_on_selector_all("tr", "all => all.filter(e => !e.offsetHeight).length") == 0
    looks = page.eval_on_selector_all("td", "all => all.map(e => getComputedStyle(e).display)")
    assert set(looks) == {"table-cell"}
    page.pdf(path=(file := ROOT / "build" / "screenshots" / f"{name}.pdf"), format="A4")
    if not shutil.which("pdftotext"):
        unavailable("pdftotext is not installed")
    return subprocess.run(["pdftotext", file, "-"], capture_output=True, text=True).stdout


def test_the_report_of_every_kind_fits_both_widths_and_a4(local, browser):
    names = every_kind(local)
    local.api.note(local.value("SELECT min(run_id) FROM landscape_runs WHERE d = 1.4"), NOTE)
    for sign in 1, -1:
        wide = {f"parameter_{n}": sign * (n + 1) / 7 for n in range(14)}
        local.api.record("own", wide, mlflow="off").finish()

    for name, choice in ("all", {"baseline": "a"}), ("paper", {"experiment": "paper-geometry"}):
        file = local.api.report(f"{name}.html", **choice).absolute()
        for width, (across, down) in WIDTHS.items():
            page = opened(browser, width, file.as_uri())
            shoot(page, f"report-{name}-{width}")
            first_screen = [page.locator("nav").get_by_text(each, exact=True) for each in names]
            if name == "paper":
                first_screen = [page.locator("header li").first]
                first_screen += [page.locator("header img")] * (width == "laptop")
            for each in first_screen:
                assert sum(each.bounding_box()[key] for key in ("y", "height")) <= down
            folded = page.locator(".table:has(.unfold)").first
            assert not folded.locator("tr").last.is_visible()
            folded.locator(".unfold").click()
            assert folded.locator("tr").last.is_visible()
            page.evaluate("document.querySelectorAll('input').forEach(each => each.checked = true)")
            shoot(page, f"report-{name}-{width}-whole", whole=name == "paper")
            assert page.evaluate("document.documentElement.scrollWidth") <= across
            assert page.locator("body").evaluate(FAULTS) == []
            # A picture is shown at about its own size or larger, so its 8-point text can be read.
            scales = page.eval_on_selector_all(
                "img", "all => all.map(each => each.width / each.naturalWidth)"
            )
            assert scales and min(scales) > 0.85
        page = opened(browser, "laptop", file.as_uri())
        ids = Counter(re.findall(r">([0-9a-f]{8})</td>", file.read_text()))
        assert ids and not ids - Counter(printed(page, f"report-{name}").split())

    with open_database(local.url) as db:
        for question, narrow in (
            (question, narrow) for question in comparisons() for narrow in (False, True)
        ):
            request = ComparisonRequest(options={"baseline": "a"} if question == "profiles" else {})
            for name, figure in pictures.figures(answer_to(db, question, request), narrow=narrow):
                figure.draw_without_rendering()
                box, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
                assert min(box.x0, box.y0, width - box.x1, height - box.y1) > -0.02, (name, narrow)


def test_a_runs_page_in_mlflow_fits_both_widths(local, mlflow, browser):
    local.api.launch("paper-geometry")
    run = local.value("SELECT run_id FROM landscape_runs WHERE d = 1.4 AND q = 0.05")
    local.api.note(run, NOTE)
    (there,) = mlflow.search_runs(["1"], f"tags.`tracker.run_id` = '{run}'")
    mlflow.set_tag(
        there.info.run_id,
        description.KEY,
        f"Typed by a colleague.\n{there.data.tags[description.KEY]}",
    )
    (texts,) = local.api.launch(retrained()).run_ids
    local.api.sync()
    (with_texts,) = mlflow.search_runs(["2"], f"tags.`tracker.run_id` = '{texts}'")
    server = local.start("ui", "--experiment", "paper-geometry", "--port", str(free_port()))
    try:
        link = server.stdout.readline().strip()
        page = opened(browser, "laptop", link)
        expect(page.get_by_text("d=1.4 q=0.05").first).to_be_visible(timeout=60_000)
        shoot(page, "mlflow-runs")
        page = opened(browser, "laptop", link.partition("/runs?")[0])
        page.wait_for_timeout(5000)
        shoot(page, "mlflow-experiment")
        base = link.partition("#")[0]
        text = mlflow.get_experiment("2").tags[description.KEY]
        page = opened(browser, "laptop", base + re.search(r"pictures]\((.*?)\)", text)[1])
        expect(page.frame_locator("iframe").locator("img").first).to_be_visible(timeout=60_000)
        shoot(page, "mlflow-pictures")
        table = f"#/experiments/2/runs/{with_texts.info.run_id}/artifacts/samples.json"
        page = opened(browser, "laptop", base + table)
        expect(page.get_by_text("reward: kind")).to_be_visible(timeout=60_000)
        shoot(page, "mlflow-samples")
        for width in WIDTHS:
            page = opened(browser, width, link.replace("runs?", f"runs/{there.info.run_id}?"))
            found = page.get_by_text("The theorem does not cover this run")
            expect(found).to_be_attached(timeout=60_000)
            if width == "phone":  # MLflow's own two side panels leave a phone no room for the run
                page.get_by_label("Toggle sidebar").click()
                page.get_by_label("Close", exact=True).last.dispatch_event("click")
            page.get_by_text("Show more").dispatch_event("click")
            found.scroll_into_view_if_needed()
            page.wait_for_timeout(1000)
            shoot(page, f"mlflow-run-{width}")
            text = found.locator("..")
            assert text.evaluate(FAULTS) == []
            for words in (
                "Typed by a colleague.",
                "measured: q = 0.05; required:",
                "<b>x</b> *y*",
                run,
            ):
                assert words in text.inner_text()
            assert "written by tracker" not in text.inner_text()
    finally:
        server.send_signal(signal.SIGINT)
        finish(server)
