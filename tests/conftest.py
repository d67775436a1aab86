import gc
import os
import shutil
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support import servers
from tests.support.user import User
from tracker.core import messages
from tracker.mirror import client
from tracker.store.migrate import open_database

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["OMP_NUM_THREADS"] = "1"  # torch's threads would spin against the other test process
# A job that a shell starts in the background ignores Ctrl-C, and so would the launches under test.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # likewise under nohup
gc.set_threshold(50_000)  # the default sweeps all of torch and MLflow again and again


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that are marked slow")
    parser.addoption("--pin", action="store_true", help="write the pinned results anew")


def pytest_collection_modifyitems(config, items):
    """Leave out the cases whose id has one of the words of their mark `slow`.

    Only repeats may be slow, such as more seeds or the second database. So a mark needs words, and
    none of them may be SQLite.
    """

    def is_slow(item):
        mark = item.get_closest_marker("slow")
        if mark and (not mark.args or any("sqlite" in word for word in mark.args)):
            raise pytest.UsageError(f"{item.nodeid}: `slow` must name repeats, and not SQLite")
        return mark and any(word in item.name for word in mark.args)

    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[item for item in items if is_slow(item)])
        items[:] = [item for item in items if not is_slow(item)]
    gc.freeze()  # loading a model collects garbage, which need not sweep all that is imported


@pytest.fixture(autouse=True)
def own_folder(tmp_path, tmp_path_factory, monkeypatch):
    """Each test stands in an empty folder, out of reach of the developer's own history."""
    for name in list(os.environ):
        if name.startswith(("TRACKER_", "PG", "OPENAI_")) and "_TESTS_" not in name:
            monkeypatch.delenv(name)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.delenv("COLUMNS", raising=False)
    monkeypatch.setenv("TRACKER_USER", "first")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    monkeypatch.chdir(tmp_path)
    # As in a program that has not set up logging, whatever an imported library did to it.
    monkeypatch.setattr(messages.logger, "propagate", False)


@pytest.fixture(scope="session")
def postgres():
    with servers.Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def set_up_sqlite(tmp_path_factory):
    """An empty history that has been migrated. Copying it is ten times faster than migrating."""
    open_database(file := tmp_path_factory.mktemp("set-up") / "history.db", write=True).close()
    return file


@pytest.fixture(scope="session")
def set_up_postgres(postgres):
    """The name of such a history on the server."""
    open_database(url := postgres.new_database(), write=True).close()
    return url.rpartition("/")[2]


@pytest.fixture(params=["sqlite", "postgresql"])
def new_database(request, tmp_path):
    """Makes empty databases of one kind. They have no schema unless they are `set_up`."""
    names = (str(tmp_path / f"history-{n}.db") for n in range(1000))

    def sqlite(set_up=False):
        name = next(names)
        return shutil.copy(request.getfixturevalue("set_up_sqlite"), name) if set_up else name

    def postgresql(set_up=False):
        template = [request.getfixturevalue("set_up_postgres")] if set_up else []
        return request.getfixturevalue("postgres").new_database(*template)

    return {"sqlite": sqlite, "postgresql": postgresql}[request.param]


@pytest.fixture
def user(new_database):
    """The test runs once on each database."""
    return User(new_database(set_up=True))


@pytest.fixture
def new_user(new_database):
    """Like `user`, with a database that has not been set up."""
    return User(new_database())


@pytest.fixture
def local(tmp_path):
    return User(str(tmp_path / ".tracker" / "tracker.db"))


@pytest.fixture
def ready(set_up_sqlite, tmp_path):
    """Like `local`, with a history that is set up already."""
    return User(str(shutil.copy(set_up_sqlite, tmp_path / "history.db")))


@pytest.fixture
def saving_often(monkeypatch):
    """Runs in progress reach the database without the usual second's wait."""
    monkeypatch.setattr("tracker.store.journal.saver.SECONDS_BETWEEN_SAVES", 0.05)


@pytest.fixture(scope="session")
def empty_mlflow_store(tmp_path_factory, worker_id):
    """Made once for all test processes, each of which has a folder within that of the whole run."""
    base = tmp_path_factory.getbasetemp()
    home = (base if worker_id == "master" else base.parent) / "mlflow"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACKER_HOME", str(home))
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        client.ensure_store()
        return client.local_store()


@pytest.fixture
def mlflow(empty_mlflow_store, tmp_path):
    """A client of the default store, which is copied in because making one takes seconds."""
    from mlflow import MlflowClient

    (tmp_path / ".tracker").mkdir(exist_ok=True)
    shutil.copy(empty_mlflow_store, tmp_path / ".tracker" / "mlflow.db")
    return MlflowClient(client.tracking_uri())
