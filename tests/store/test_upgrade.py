import json
import sqlite3
from contextlib import closing

import pytest

from tests.support import dumps
from tests.support.user import User, plateau
from tracker.migrations import HEAD, REVISIONS


@pytest.mark.parametrize("revision", REVISIONS)
def test_a_database_of_each_revision_opens_whole(user, revision):
    dumps.restore(user.url, revision)
    user("db", "upgrade")
    for view, before in dumps.load(revision)["views"].items():
        now = user.rows(f"SELECT {', '.join(before[0]) if before else '*'} FROM {view}")
        assert len(now) == len(before) and all(row in now for row in before), view
    assert set(user.api.verify()["result"]) == {"confirmed"}
    assert user.launch(plateau(name="later")).computed == 1


def test_a_local_database_is_copied_and_then_upgraded_by_itself():
    dumps.restore("old.db", REVISIONS[0])
    result = User("old.db")("runs", "--format", "json")
    assert len(json.loads(result.stdout)) == 4 and "old.db.0001.bak" in result.stderr
    for name, revision in ("old.db", HEAD), ("old.db.0001.bak", REVISIONS[0]):
        with closing(sqlite3.connect(name)) as connection:
            query = "SELECT version_num, (SELECT count(*) FROM run) FROM tracker_version"
            assert connection.execute(query).fetchall() == [(revision, 4)]


def test_a_shared_database_with_data_is_upgraded_only_when_asked(postgres, local):
    shared = User(postgres.new_database())
    dumps.restore(shared.url, REVISIONS[0])
    dumps.restore("archive.db", REVISIONS[0])
    for said in (
        shared.refused("runs"),
        shared.refused("launch"),
        local.refused("pull", "archive.db"),
    ):
        assert "tracker db upgrade" in said
    assert shared.json("db", "status")[0]["revision"] == REVISIONS[0]


def test_finite_k_runs_of_an_older_release_are_marked_if_they_were_still_moving(user):
    dumps.restore(user.url, "0002-audit")
    user("db", "upgrade")
    settled = user.rows("SELECT steps, settled FROM landscape_runs ORDER BY steps")
    assert [tuple(row.values()) for row in settled] == [(5, False), (2000, True)]
