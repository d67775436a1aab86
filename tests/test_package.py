import ast
import logging
import os
import shutil
import subprocess
import sys
import zipfile
from logging.handlers import BufferingHandler
from pathlib import Path

import pytest
from click.testing import CliRunner

import tracker
from tests.support.user import ROOT, plateau, write
from tracker import errors
from tracker.commands import cli
from tracker.core import extras, messages
from tracker.version import __version__


def test_the_wheel_has_one_package_with_every_file_and_runs_beside_an_engine_py():
    ignored = shutil.ignore_patterns("__pycache__")
    for folder in "tracker", "engine", "migrations":
        shutil.copytree(ROOT / folder, f"source/{folder}", symlinks=True, ignore=ignored)
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, "source")
    expected = {
        str(Path(top, name).relative_to("source"))
        for top, _, names in os.walk("source/tracker", followlinks=True)
        for name in names
    }
    subprocess.run(
        [sys.executable, "-m", "build", "-wn", "-o", ".", "source"], check=True, capture_output=True
    )
    with zipfile.ZipFile(next(Path().glob("plural_tracker-*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
        wheel.extractall("site")
    write("engine.py", "raise SystemExit('the wrong engine')")
    code = (
        "import tracker; print(tracker.__file__, tracker.open().add_instrument('everyday-values'))"
    )
    said = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": "site"}, text=True
    )
    assert "site/tracker/__init__.py ['everyday-values@1']" in said


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        ("--help", "sqlalchemy numpy rich"),
        ("sql VALUES(1)", "sqlalchemy numpy pandas mlflow pydantic"),
        ("compare q-windows", "sqlalchemy numpy pandas matplotlib"),
        ("launch s.yaml --mlflow off", "alembic pandas pyarrow mlflow matplotlib torch"),
        ("runs", "pydantic numba pandas scipy matplotlib mlflow alembic"),
        ("show RUN", "numba pandas matplotlib mlflow alembic"),
        ("push copy.db", "numba pandas scipy matplotlib mlflow"),
    ],
)
def test_a_command_imports_only_what_it_needs(local, arguments, unwanted):
    (run,) = local.launch(write("s.yaml", plateau())).run_ids
    arguments = arguments.replace("RUN", run)
    command = [sys.executable, "-X", "importtime", "-m", "tracker", *arguments.split()]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "click" in imported and not imported & set(unwanted.split())


def source_files():
    folders = (ROOT / name for name in ("tracker", "engine", "migrations"))
    paths = (path for folder in folders for path in folder.rglob("*.py"))
    return {path: ast.parse(path.read_text()) for path in paths}


def test_every_module_says_what_it_is_for():
    assert [path for path, tree in source_files().items() if not ast.get_docstring(tree)] == []


def test_the_package_exports_its_classes_and_every_error(local):
    assert isinstance(local.api, tracker.Tracker)
    assert isinstance(local.launch(plateau()), tracker.Launch)
    defined = {name for name, value in vars(errors).items() if isinstance(value, type)}
    assert len(defined) >= 5 and defined <= set(tracker.__all__)
    assert tracker.InputError is errors.InputError


def test_a_program_that_sets_up_logging_gets_the_messages_there(local, capsys, monkeypatch):
    kept = BufferingHandler(100)
    monkeypatch.setattr(logging.getLogger(), "handlers", [kept])
    monkeypatch.setattr(messages.logger, "propagate", True)
    write("t.csv", "r1,r2\n0,-3\n-3,0\n")
    local.launch({"q": 0.5, "landscape": {"type": "table", "path": "t.csv", "sheet": "a"}})
    (record,) = (r for r in kept.buffer if r.levelname == "WARNING")
    assert record.name == "tracker" and "sheet has no effect" in record.getMessage()
    assert capsys.readouterr() == ("", "")


def test_version():
    assert __version__ in CliRunner().invoke(cli, ["--version"]).output


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("compare r", "plain,remedies plain,rho plain,refinement plain,robustness plain,results"),
        ("launch pa", "plain,paper-geometry"),
        ("launch q", "file,q"),
        ("launch specs/", "file,specs/"),
        ("--db o", "file,o"),
        ("runs --db o", "file,o"),
        ("pull o", "file,o"),
        ("instrument add o", "file,o"),
    ],
)
def test_completion(local, typed, offered):
    write("q-sweep.yaml", plateau())
    asked = {
        "_TRACKER_COMPLETE": "bash_complete",
        "COMP_WORDS": f"tracker {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    assert CliRunner().invoke(cli, env=asked, prog_name="tracker").output.split() == offered.split()


def test_a_missing_extra_gives_the_install_command(local, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    assert "pip install '.[hf]'" in local.refused("launch", "questionnaire")
    assert "pip install '.[postgres]'" in local.refused("push", "postgresql://127.0.0.1:1/x")
    assert "pip install '.[dask]'" in local.refused("launch", "--scheduler", "tcp://127.0.0.1:1")
