"""A running run's chart in MLflow, in a real browser. `make test-browser` runs this."""

import signal

from playwright.sync_api import expect

from tests.browser.pages import browser, opened, shoot  # noqa: F401
from tests.support.servers import free_port, wait_for
from tests.support.user import finish

MOST_POINTS = """() => Math.max(0, ...[...document.querySelectorAll('.js-plotly-plot')]
    .flatMap(plot => plot.data || []).map(line => (line.y || []).length))"""


def test_a_chart_grows_while_its_run_goes_on(ready, mlflow, browser):  # noqa: F811
    def log(steps):
        for step in steps:
            run.log(step, loss=0.9**step)
        (there,) = wait_for(lambda: mlflow.search_runs(["1"], f"metrics.loss = {0.9**step}"))
        return there.info.run_id

    run = ready.api.record("live", {"lr": 0.1})
    server = ready.start("ui", "--port", str(free_port()))
    try:
        link = server.stdout.readline().strip()
        chart = link.replace("runs?", f"runs/{log(range(10))}/model-metrics?")
        page = opened(browser, "laptop", chart)
        page.wait_for_function(f"({MOST_POINTS})() == 10", timeout=120_000)
        shoot(page, "mlflow-live-10")
        log(range(10, 30))
        page.wait_for_function(f"({MOST_POINTS})() == 30", timeout=120_000)  # with no reload
        shoot(page, "mlflow-live-30")
        run.finish()
        page.goto(chart.replace("/model-metrics", ""))
        page.reload()
        expect(page.get_by_text("Finished").first).to_be_visible(timeout=60_000)
    finally:
        run.finish()
        server.send_signal(signal.SIGINT)
        finish(server)
