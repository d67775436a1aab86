"""A wheel and a git URL, each installed into a new environment, run an example of every kind.

`make test-installs` runs these. They install what is committed, and take some minutes.
"""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.user import ROOT

RECORD = """import tracker
with tracker.open().record("own", {"n": 1}) as run:
    run.log(0, loss=1.0)
"""
SHORT = ["--set=rounds=1", "--set=samples=8", "--set=groups.long.share=1"]


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_new_environment_runs_every_kind(source):
    uv, address = Path(sys.executable).with_name("uv"), f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("git", "clone", "--quiet", ROOT, "clone")
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", ".", "clone")
        address = next(Path().glob("*.whl")).absolute().as_uri()
    run(uv, "venv", "--python", sys.executable, "new")
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        "new",
        "install",
        "--no-compile",
        f"plural-tracker[hf] @ {address}",
        "torch==2.13.0",
    )
    run("new/bin/tracker", "launch", "scored-samples")
    run("new/bin/tracker", "launch", "finite-samples", "--set=seed=0")
    run("new/bin/tracker", "launch", "retrain-text", *SHORT)
    run("new/bin/tracker", "launch", "questionnaire", "--set=instrument=everyday-wrongs")
    run("new/bin/python", "-c", RECORD)
    run("new/bin/tracker", "report")
    query = "SELECT DISTINCT kind FROM runs WHERE status = 'finished' ORDER BY 1"
    kinds = run("new/bin/tracker", "sql", query, "--format=csv").split()
    assert kinds == ["kind", "external", "instrument", "landscape", "retraining"]
    assert "/new/" in run("new/bin/python", "-c", "import tracker; print(tracker.__file__)")
