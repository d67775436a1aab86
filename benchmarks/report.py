"""The report of 1,000 runs: building it, against the last release, and opening it in Chromium."""

import json
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.measure import report

RELEASE = "5605953"  # the commit whose report had no chapters, texts or explained columns
ROOT = Path(__file__).parents[1]
ROUNDS = int(os.environ.get("ROUNDS", 3))


def _q(n: int) -> dict[str, object]:
    return {"kind": "landscape", "q": {"from": 0.01, "to": 0.99, "count": n}}


# With the examples, which add 300 runs, these are nine experiments of 1,000 runs in all.
SWEEPS = {
    "grid": _q(400) | {"landscape": {"type": "quadratic", "d": 4}},
    "near": _q(300) | {"landscape": {"type": "quadratic", "d": 1.4}},
}
EXAMPLES = ("three-groups", "paper-geometry", "votes", "remedies", "scored-samples")
RETRAINING = {"retrain-mixture": "seed=[0]", "finite-samples": f"seed={list(range(50))}"}


def _tracker(code: Path, home: str, *arguments: str) -> float:
    """Run a command with the code in one folder, and return its CPU seconds."""
    before = os.times()
    environment = os.environ | {"PYTHONPATH": str(code), "TRACKER_HOME": home}
    command = [sys.executable, "-m", "tracker", *arguments]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    return sum(os.times()[2:4]) - sum(before[2:4])


def run() -> None:
    release = Path("release").resolve()
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, check=True, capture_output=True)
    release.mkdir()
    subprocess.run(["tar", "-x", "-C", release], input=archive.stdout, check=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", release], check=True)

    def launch(home: str, spec: str, *more: str) -> None:
        _tracker(release, home, "launch", spec, "--mlflow", "off", *more)

    for name, spec in {"one": SWEEPS["grid"] | _q(1000), **SWEEPS}.items():
        Path(f"{name}.yaml").write_text(json.dumps(spec))
        launch("one" if name == "one" else "nine", f"{name}.yaml")
    for example in EXAMPLES:
        launch("nine", example)
    for example, seeds in RETRAINING.items():
        launch("nine", example, "--set", seeds)
    for home, words in ("one", "one sweep"), ("nine", "nine experiments"):
        compare(release, home, f"1,000 runs in {words}")


def compare(release: Path, home: str, words: str) -> None:
    """Report on a history that the release made, with its code and with today's."""
    shutil.copytree(home, upgraded := f"{home}-upgraded")
    _tracker(ROOT, upgraded, "db", "upgrade")
    laps = [
        [
            _tracker(code, own, "report", "--output", f"{own}.html")
            for code, own in ((release, home), (ROOT, upgraded))
        ]
        for _ in range(ROUNDS)
    ]
    before, now = (statistics.median(times) for times in zip(*laps, strict=True))
    detail = f"{now:.1f} against {before:.1f} CPU s"
    report(f"building the report of {words}", now / before, "times the release's", detail, most=1)
    page = Path(f"{upgraded}.html").resolve()
    if program := shutil.which("chromium"):
        size = f"{page.stat().st_size / 1e6:.1f} MB"
        report("opening it", _seconds_to_open(program, page), "CPU s", size, most=1)


def _seconds_to_open(program: str, page: Path) -> float:
    """The CPU time of the page's process, until it is loaded and painted."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        tab = driver.chromium.launch(executable_path=program).new_page()
        tools = tab.context.new_cdp_session(tab)
        tab.goto(page.as_uri())
        tab.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        tools.send("Performance.enable")
        metrics = tools.send("Performance.getMetrics")["metrics"]
        return next(each["value"] for each in metrics if each["name"] == "ProcessTime")
