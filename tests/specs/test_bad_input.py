"""Exit status 2, one message that names the cause, and nothing stored."""

import shutil
from pathlib import Path

import pytest

from tests.support.user import PLATEAU, User, plateau, write

TABLE = {"type": "table", "path": "t.csv"}
GRID = {"type": "quadratic", "d": 2}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"q": [0.5, 1.5]}, "q = 1.5"),
        ({"stpes": 3}, "unknown key 'stpes'. Did you mean 'steps'?"),
        ({"landscape": PLATEAU | {"epsilon": 1}}, "'landscape.epsilon'. Did you mean 'eps'?"),
        ({"landscape": {"type": "quadratik"}}, "Did you mean 'quadratic'?"),
        ({"landscape": TABLE | {"path": "absent.csv"}}, "absent.csv: no such file"),
        ({"landscape": TABLE}, "t.csv, row 3, column r2: 'high' is not a number"),
        ({"landscape": TABLE | {"r1_column": "r_1"}}, "no column 'r_1'. Did you mean 'r1'?"),
        ({"landscape": GRID | {"d": 30}}, "off the grid"),
        ({"init": {"type": "gaussian", "sd": 1}}, "needs coordinates"),
        ({"landscape": PLATEAU | {"steps": 3}}, "'steps' belongs at the top of the spec"),
        ({"eps": 0.2}, "as landscape.eps"),
        ({"q": []}, "q is an empty list"),
        ({"q": True}, "expected a number"),
        ({"k": 1}, "k = 1"),
        ({"q": {"from": 0, "to": 1, "count": 3, "log": True}}, "cannot touch or cross zero"),
        ({"q": {"from": 0, "to": 1, "count": 10**12}}, "TRACKER_MAX_RUNS"),
        ({"steps": 10**12}, "TRACKER_MAX_STEPS"),
        ({"landscape": GRID | {"n": 10**6, "dim": 2}}, "TRACKER_MAX_ATOMS"),
    ],
)
def test_a_bad_spec(local, keys, words):
    write("t.csv", "r1,r2\n0,-1\n-1,high\n")
    message = local.refused("launch", write("s.yaml", plateau(**keys)))
    assert words in message and "s.yaml" in message
    assert not Path(".tracker").exists()


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("s.toml", "q = ", "not valid TOML"),
        ("s.yaml", "q: 1\nq: 0", "duplicate key"),
        ("s.yaml", "- 1", "expected keys and values"),
        ("s.yaml", "q: " + "[" * 30 + "]" * 30, "TRACKER_MAX_SPEC_DEPTH"),
        ("s.toml", "#" * 1_000_001, "TRACKER_MAX_SPEC_BYTES"),
    ],
    ids=range(5),
)
def test_a_bad_document(local, name, text, words):
    assert words in local.refused("launch", write(name, text))


def test_a_limit_can_be_moved(local, monkeypatch):
    monkeypatch.setenv("TRACKER_MAX_STEPS", "10")
    assert "20 steps is past the limit of 10" in local.refused("launch", write("s.yaml", plateau()))


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM trace",
        "/* quiet */ DELETE FROM trace",
        "SELECT 1; DELETE FROM trace",
        "commit; DELETE FROM trace",
        "WITH x AS (SELECT 1) DELETE FROM trace",
        "WITH x AS (DELETE FROM trace RETURNING t) SELECT * FROM x",
        "SELECT * INTO copied FROM trace",
        "/**/ VACUUM INTO 'copy.db'",
        "/**/ ATTACH 'copy.db' AS other",
        "EXPLAIN ANALYZE DELETE FROM trace",
        "PRAGMA user_version = 3",
    ],
)
def test_a_writing_statement(user, statement):
    user.launch(plateau())
    message = user.refused("sql", statement)
    assert "read-only" in message or "the query failed" in message
    assert user.count("trace") == 21 and not Path("copy.db").exists()


def test_wrong_names(user):
    user.launch(plateau())
    assert "no run has an id" in user.refused("show", "zz")
    assert "Did you mean 'plateau'?" in user.refused("runs", "--experiment", "plato")
    assert "nope" in user.refused("sql", "SELECT nope FROM runs")
    assert "ambiguous" in user.refused("runs", "--since", "01/02/2026")
    assert "Did you mean 'paper-geometry'?" in user.refused("launch", "paper-geometri")


def test_a_file_that_is_not_our_database_is_left_alone(mlflow):
    write("notes.db", "these are my notes, and they are long enough to have a header " * 9)
    assert "not a readable SQLite database" in User("notes.db").refused("launch")
    assert "another program's tables" in User(".tracker/mlflow.db").refused("launch")
    assert "no such database file" in User("absent.db").refused("runs")


def test_output_never_overwrites_a_database(local):
    local.launch(plateau())
    database = shutil.copy(local.url, "history")
    assert "will not be overwritten" in local.refused("runs", "--output", database)
    assert ".csv or .json" in local.refused("runs", "--output", "runs.xlsx")
    assert local.count("runs") == 1


@pytest.mark.parametrize(
    "command",
    [
        "runs --output t.tex --format csv",
        "runs --output t.tsv",
        "runs --output t.anything",
        "runs --output t.json --format csv",
        "runs --output t.csv --format table",
        "runs --output t.csv --show-sql",
        "report --output t.pdf",
    ],
)
def test_no_file_is_written_under_the_name_of_another_format(local, command):
    local.launch(plateau())
    assert "t." in local.refused(*command.split()) and not list(Path().glob("t.*"))
    local("runs", "--output", "rows.dat", "--format", "csv")
    assert Path("rows.dat").read_text().startswith("run_id,name")
