import csv
import io
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from click.testing import CliRunner

import tracker
from tests.support.user import plateau
from tracker.commands import cli
from tracker.store.views import views


@pytest.mark.parametrize("command", ["runs", "schema", "db status", "sync"])
def test_reading_creates_nothing(command):
    result = CliRunner().invoke(cli, command.split())
    assert result.exit_code == 0 and result.output
    assert tracker.open().runs.empty and not list(Path().iterdir())


def test_each_view_has_the_documented_columns(user):
    user.launch(plateau())
    for name, view in views().items():
        assert list(getattr(user.api, name).columns) == list(view.columns), name


def test_both_databases_give_the_same_types(user):
    user.launch(plateau())
    (run,) = user.api.runs.to_dict("records")
    assert run["audit_ok"] is True and run["spec"]["q"] == 0.4
    assert abs(run["created_at"] - datetime.now(UTC)) < timedelta(minutes=10)
    assert user.rows("SELECT sum(t) AS s, avg(t) AS m FROM trace_rows") == [{"s": 210, "m": 10}]


def test_filters_choose_runs(user, monkeypatch):
    user.launch(plateau(q=[0.2, 0.3]), tags={"paper": "it's"})
    monkeypatch.setenv("TRACKER_USER", "second")
    user.launch(plateau(name="later", q=[0.3, 0.4]))
    today = datetime.now(UTC).date()

    def chosen(*options):
        return sorted(row["q"] for row in user.json("runs", *options))

    assert chosen("--experiment", "later") == [0.3, 0.4]
    assert chosen("--tag", "paper=it's") == chosen("--tag", "paper") == [0.2, 0.3]
    assert chosen("--user", "second") == [0.4]
    assert chosen("--where", "q < 0.25 OR q > 0.35", "--experiment", "later") == [0.4]
    assert len(chosen("--since", str(today - timedelta(1)), "--until", f"{today:%d %B %Y}")) == 3
    assert chosen("--since", str(today + timedelta(1))) == []
    query = user("runs", "--user", "second", "--show-sql").stdout
    assert user.rows(query) == user.json("runs", "--user", "second")


def test_json_is_strict_and_csv_keeps_formulas_as_text(user):
    spec = plateau(
        name="=1+1", landscape={"type": "plateau", "delta1": 3, "delta2": 3, "delta_outside": 0}
    )
    user.launch(spec)
    assert user.value("SELECT log_m_t FROM trace_rows WHERE t = 0") == "-Infinity"
    text = user(
        "sql", "SELECT experiment, -1.5 AS x FROM experiment_runs", "--format", "csv"
    ).stdout
    assert list(csv.reader(io.StringIO(text))) == [["experiment", "x"], ["'=1+1", "-1.5"]]


def test_markup_and_escapes_stay_text_in_the_terminal(local):
    (run,) = local.launch(plateau(), note="[red]x[/red] :smile: \x1b[2J").run_ids
    assert r"[red]x[/red] :smile: \x1b[2J" in local("show", run).stdout


def test_a_long_table_is_cut_and_says_so(local):
    local.launch(plateau(steps=300))
    assert "Cut after 100 rows" in local("sql", "SELECT t FROM trace_rows").stdout
    local("sql", "SELECT t FROM trace_rows", "--output", "t.csv")
    assert len(Path("t.csv").read_text().split()) == 302
