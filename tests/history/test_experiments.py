"""Renaming and emptying experiments, and voids that can be undone."""

import pytest

from tests.history.test_convergence import launch
from tests.support.user import User, plateau
from tracker import InputError


def held(user):
    return dict(user.api.experiments()[["experiment", "runs"]].values)


def shown(mlflow):
    found = {
        e.name: len(mlflow.search_runs([e.experiment_id])) for e in mlflow.search_experiments()
    }
    return {name: n for name, n in found.items() if name != "Default"}


@pytest.fixture
def junk(user):
    user.launch(plateau(name="real", q=[0.3, 0.4]))
    user.launch(plateau(name="junk", q=[0.4, 0.5, 0.6]))
    return user


def test_void_names_the_other_experiments_and_can_be_undone(junk):
    dry = junk("void", "--experiment", "junk", "--dry-run")
    assert "1 run in 'real'" in dry.stderr and "q=0.6" in dry.stdout
    assert junk.count("landscape_runs") == 4
    assert "1 run in 'real'" in junk("void", "--experiment", "junk").stderr
    assert junk.count("landscape_runs") == 1
    assert junk.api.unvoid(experiment="real") == 1 and junk.count("landscape_runs") == 2
    assert junk.launch(plateau(name="real", q=[0.3, 0.4])).computed == 0
    assert junk.api.void([]) == 0 and "name at least one run" in junk.refused("void")


@pytest.mark.parametrize(("error", "aliases", "conflicts"), [(0, 1, 0), (0.1, 0, 1)])
def test_a_run_that_was_computed_again_is_classified_as_in_a_merge(user, error, aliases, conflicts):
    user.api.void(old := launch(user))
    launch(user, error=error)
    user("unvoid", old)
    assert (user.count("run_aliases"), user.count("runs WHERE conflict")) == (aliases, conflicts)
    assert user.count("landscape_runs") == 1


def test_removing_voids_nothing_and_survives_merges(junk, new_database):
    hub = User(new_database(set_up=True))
    junk.api.push(hub.url)
    assert junk.api.remove_experiment("junk", where="q = 0.6") == 1
    assert "already" in junk.refused("experiment", "rename", "junk", "real")
    junk("experiment", "rename", "real", "paper"), junk("experiment", "remove", "junk")
    assert junk.count("landscape_runs") == 4
    junk.api.pull(hub.url), junk.api.push(hub.url)
    assert held(junk) == held(hub) == {"paper": 2}
    with pytest.raises(InputError, match="no experiment 'junk'"):
        hub.api.compare("rho", experiment="junk")
    hub.launch(plateau(name="junk", q=0.5)), hub.api.add_to_experiment("paper", where="q = 0.6")
    junk.api.pull(hub.url)
    assert held(junk) == {"paper": 3, "junk": 1}


def test_mlflow_follows(local, mlflow):
    real = local.api.launch(plateau(name="real", q=[0.3, 0.4])).run_ids
    local.api.launch(plateau(name="junk", q=[0.4, 0.5]))
    before = mlflow.get_experiment_by_name("real").experiment_id
    local("experiment", "rename", "real", "paper"), local("experiment", "remove", "junk")
    assert shown(mlflow) == {"paper": 2}
    assert mlflow.get_experiment_by_name("paper").experiment_id == before
    local.api.void(real[0]), local.api.unvoid(real[0])
    assert {run.data.tags["tracker.void"] for run in mlflow.search_runs([before])} == {"false"}
    local.api.rename_experiment("paper", "final", mlflow="off"), local.api.sync()
    assert shown(mlflow) == {"final": 2}


def test_undoing_several_voids_at_once_names_their_reasons(user):
    first, *_ = user.launch(plateau(name="x", q=[0.3, 0.4, 0.5])).run_ids
    user("void", first, "--reason", "buggy")
    user("void", "--experiment", "x")
    said = " ".join(user("unvoid", "--experiment", "x", "--dry-run").stderr.split())
    assert "would undo 2 separate voids" in said and "(buggy) and 2 runs" in said
