"""The product as its users meet it."""

import json
import os
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

import tracker
from tracker.commands import cli
from tracker.store.migrate import open_database

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"
PLATEAU = {"type": "plateau", "delta1": 3, "delta2": 2, "delta_outside": 2}


def plateau(**keys):
    return {"name": "plateau", "q": 0.4, "steps": 20, "landscape": PLATEAU} | keys


# Long enough to be disturbed part-way.
SLOW = plateau(q={"from": 0.1, "to": 0.9, "count": 60}, steps=150, k=4, record_every=50)


def write(name, content):
    """A dict is written as JSON, which is YAML too."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return str(path)


def write_table(name, columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    return write(name, "".join(",".join(map(str, row)) + "\n" for row in rows))


class User:
    def __init__(self, url):
        self.url, self.api = url, tracker.open(url)

    def __call__(self, *arguments, status=0):
        """A command, in this process."""
        result = CliRunner().invoke(cli, ["--db", self.url, *arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def refused(self, *arguments):
        """The one message of a command that was given bad input."""
        result = self(*arguments, status=2)
        assert result.stdout == ""
        assert result.stderr.count("Error:") == 1
        return result.stderr

    def json(self, *arguments, status=0):
        return json.loads(self(*arguments, "--format", "json", status=status).stdout)

    def rows(self, query):
        return self.json("sql", query)

    def value(self, query):
        ((value,),) = (row.values() for row in self.rows(query))
        return value

    def count(self, relation):
        """0 before the database is set up, too."""
        return int(self.api.sql(f"SELECT count(*) FROM {relation}").iloc[0, 0])

    def launch(self, spec, **options):
        return self.api.launch(spec, **{"mlflow": "off"} | options)

    def start(self, *arguments, **options):
        """A command, in a process of its own."""
        command = [sys.executable, "-m", "tracker", "--db", self.url, *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        environment = os.environ | options.pop("env", {})
        return subprocess.Popen(command, env=environment, **pipes | options)

    def tamper(self, statement):
        with open_database(self.url, write=True) as db, db.writing() as connection:
            connection.exec_driver_sql(statement)


def finish(process, status=0):
    try:
        out, err = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == status, out + err
    assert "Traceback" not in err
    return out + err
