from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from tests.support.user import ROOT, plateau
from tracker.errors import StorageError
from tracker.store import bulk
from tracker.store.migrate import open_database
from tracker.store.revisions import REVISIONS, VERSION_TABLE
from tracker.store.schema import whole_schema
from tracker.store.views import views


def test_the_migrations_make_the_declared_schema(new_user):
    metadata = whole_schema()
    with open_database(new_user.url, write=True) as db, db.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, metadata) == []
        found = sa.inspect(connection)
        assert set(found.get_view_names()) == set(views())
        for table in metadata.sorted_tables:
            declared = {c.name for c in table.constraints if isinstance(c, sa.CheckConstraint)}
            assert {c["name"] for c in found.get_check_constraints(table.name)} == declared


def test_every_revision_is_listed():
    scripts = ScriptDirectory(ROOT / "migrations").walk_revisions()
    assert tuple(script.revision for script in scripts) == REVISIONS[::-1]


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE landscape_run SET q = 1.5",
        "UPDATE run SET status = 'sleeping'",
        "UPDATE run SET identity = 'same'",
        "DELETE FROM run",
    ],
)
def test_the_database_itself_refuses_nonsense(user, statement):
    user.launch(plateau(q=[0.3, 0.4]))
    with pytest.raises(StorageError, match="constraint"):
        user.tamper(statement)


def test_a_run_is_stored_whole_or_not_at_all(user, monkeypatch):
    def fail(*arguments):
        raise StorageError("the traces could not be written")

    monkeypatch.setattr(bulk, "insert_arrays", fail)
    with pytest.raises(StorageError):
        user.launch(plateau())
    assert [user.count(name) for name in ("run", "verdict", "membership")] == [0, 0, 0]


def test_a_newer_database_is_refused_with_what_to_do(user):
    user.launch(plateau())
    user.tamper(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    for command in ["runs"], ["launch"], ["db", "upgrade"]:
        assert "Upgrade the package" in user.refused(*command)
    assert not Path(".tracker").exists()


def test_a_file_that_a_newer_tracker_upgrades_meanwhile_is_checked_again(local):
    local.launch(plateau())
    assert local.count("runs") == local.count("landscape_runs") == 1
    local.tamper("UPDATE tracker_version SET version_num = '9999'")
    assert "newer than this tracker" in local.refused("runs")
