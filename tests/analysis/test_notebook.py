"""Queries with parameters, statistics on both databases, and figures."""

import statistics
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

from tests.support.user import plateau
from tracker import InputError


def test_named_parameters_are_values_and_never_sql(user, capsys):
    user.launch(plateau(q=[0.2, 0.3, 0.5]))

    def ask(query, **params):
        return user.api.sql(query, params).values.tolist()

    assert ask("SELECT q FROM landscape_runs WHERE q > :q AND q < 2 * :q", q=np.float64(0.2)) == [
        [0.3]
    ]
    for among in (":qs", "(:qs)"):
        assert ask(
            f"SELECT count(*) FROM landscape_runs WHERE q IN {among}", qs=np.array([0.2, 0.5])
        ) == [[2]]
    assert ask("SELECT :t, ':t %s' -- :u", t="'; DROP TABLE run; --") == [
        ["'; DROP TABLE run; --", ":t %s"]
    ]
    assert ask(
        "SELECT count(*) FROM runs WHERE created_at > :d AND name LIKE 'p%'", d=date(2020, 1, 1)
    ) == [[3]]
    assert user.json("sql", "SELECT q FROM landscape_runs WHERE q = :q", "--param", "q=0.5") == [
        {"q": 0.5}
    ]
    with pytest.raises(InputError, match=":missing"):
        ask("SELECT :missing")
    ask("SELECT 1", spare=1)
    assert "'spare' is not used" in capsys.readouterr().err


def test_one_query_gives_the_same_statistics_on_both_databases(user):
    user.launch(plateau(q=(qs := [0.1, 0.2, 0.4, 0.9])))
    query = """SELECT stddev(q) a, stddev_pop(q) b, variance(q) c, median(q) d, median(steps) e
        FROM landscape_runs"""
    right = statistics.stdev(qs), statistics.pstdev(qs), statistics.variance(qs), 0.3, 20
    assert list(user.rows(query)[0].values()) == pytest.approx(right)
    assert list(user.rows(f"{query} WHERE q = 0.1")[0].values()) == [None, 0, None, 0.1, 20]
    assert set(user.rows(f"{query} WHERE q > 1")[0].values()) == {None}


def test_plot_gives_figures_of_the_size_asked_for(local):
    assert local.api.plot("claims") == []
    local.launch(plateau())
    (figure,) = figures = local.api.plot("claims", size=(4, 3))
    assert isinstance(figure, Figure) and list(figure.get_size_inches()) == [4, 3]
    assert figures._repr_html_().startswith("<img") and not list(Path().glob("*.png"))
    local("compare", "claims", "--plot", "c.svg", "--size", "4", "3")
    assert 'width="288pt" height="216pt"' in Path("c.svg").read_text()
    with pytest.raises(InputError, match="inches"):
        local.api.plot("claims", size=(800, 600))
