import pytest

from tests.store.kills import COMMANDS, Trials


@pytest.mark.slow("postgresql-sync", "postgresql-migrate")
@pytest.mark.parametrize("command", COMMANDS)
def test_a_killed_command_repeated_gives_what_an_undisturbed_one_does(
    command, new_database, empty_mlflow_store, tmp_path
):
    Trials(command, new_database, empty_mlflow_store, tmp_path).kill(seed=0)
