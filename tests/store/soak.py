"""`make soak`: 50 seeded kills on each database."""

import pytest

from tests.store.kills import COMMANDS, Trials

KILLS = dict(zip(COMMANDS, (16, 10, 16, 8), strict=True))


@pytest.mark.parametrize("command", COMMANDS)
def test_many_kills(command, new_database, empty_mlflow_store, tmp_path):
    trials = Trials(command, new_database, empty_mlflow_store, tmp_path)
    for seed in range(KILLS[command]):
        trials.kill(seed)
