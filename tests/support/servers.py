"""Real servers on loopback, started and ended by the tests."""

import glob
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

PASSWORD = "pw-9f3Kq7"


def unavailable(reason):
    if os.environ.get("TRACKER_TESTS_NO_SKIP"):
        pytest.fail(reason)
    pytest.skip(reason)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value


class Postgres:
    def __init__(self, durable=False):
        found = [*sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb")), shutil.which("initdb")]
        if not found[0]:
            unavailable("PostgreSQL's server binaries (initdb) are not installed")
        self.binaries, self.port, self.durable = Path(found[0]).parent, free_port(), durable
        self.owner = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        self.numbers = itertools.count()

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="tracker-pg-"))
        (self.folder / "password").write_text(PASSWORD)
        if self.owner:
            for path in self.folder, self.folder / "password":
                shutil.chown(path, self.owner)
        self._run(
            *[
                "initdb",
                "-D",
                "data",
                "-U",
                "admin",
                "--pwfile",
                "password",
                "-A",
                "scram-sha-256",
                "-E",
                "UTF8",
                "-N",
            ],
            "--no-locale",
        )
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' {'' if self.durable else '-F'}"
        self._run("pg_ctl", "-D", "data", "-l", "log", "-w", "-o", options, "start")

    def stop(self):
        if (self.folder / "data" / "postmaster.pid").exists():
            self._run("pg_ctl", "-D", "data", "-m", "immediate", "-w", "stop")

    def url(self, name, user="admin", password=PASSWORD):
        return f"postgresql://{user}:{password}@127.0.0.1:{self.port}/{name}"

    def new_database(self, template="template1"):
        import psycopg

        name = f"history_{next(self.numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return self.url(name)

    def _run(self, program, *arguments):
        command = [self.binaries / program, *arguments]
        done = subprocess.run(command, cwd=self.folder, user=self.owner, capture_output=True)
        assert done.returncode == 0, done.stderr


@contextmanager
def pgbouncer(postgres, url):
    """The URL of a pooler in transaction mode, in front of one database."""
    if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
        unavailable("PgBouncer is not installed")
    port, name, ini = free_port(), url.rpartition("/")[2], postgres.folder / "pgbouncer.ini"
    ini.write_text(
        f"[databases]\n{name} = host=127.0.0.1 port={postgres.port} user=admin "
        f"password={PASSWORD}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\n"
    )
    process = subprocess.Popen([program, "-q", ini], user=postgres.owner)

    def listens():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    try:
        wait_for(listens)
        yield f"postgresql://admin@127.0.0.1:{port}/{name}"
    finally:
        process.kill()
        process.wait()
