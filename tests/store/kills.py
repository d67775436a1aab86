"""kill -9 at a seeded moment, repeat the command, and compare with an undisturbed run.

The moment is a statement sent to a database, ours or MLflow's, and then a short delay. So kills
fall where there is work to lose, and not during imports.
"""

import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.content import content, mirror_content
from tests.support.dumps import restore
from tests.support.instruments import copy_instruments, recorded
from tests.support.user import User, plateau, write

COMMANDS = ("launch", "sync", "push", "migrate")
_VICTIM = """
import os, signal, sys, threading, sqlalchemy
from tracker.commands import main
from tracker.execution import recorder
from tracker.history import merge
recorder._ROWS_PER_COMMIT = merge._ROWS_PER_BATCH = 1000
moment, delay, sent = int(sys.argv.pop(1)), float(sys.argv.pop(1)), 0

@sqlalchemy.event.listens_for(sqlalchemy.Engine, "before_cursor_execute")
def count(*arguments):
    global sent
    sent += 1
    if sent == moment:
        timer = threading.Timer(delay, os.kill, [os.getpid(), signal.SIGKILL])
        timer.start()
try:
    main()
finally:
    print(sent, file=sys.stderr)
"""


class Trials:
    """Of one command on one kind of database."""

    def __init__(self, command, new_database, empty_mlflow_store, folder):
        self.command, self.new_database = command, new_database
        self.store, self.folder = empty_mlflow_store, folder
        self.expected, self.statements = self.run(0, 0)

    def kill(self, seed):
        rng = random.Random(f"{self.command} {seed}")
        moment = rng.randint(1, self.statements)
        assert self.run(moment, rng.uniform(0, 0.003))[0] == self.expected, moment

    def run(self, moment, delay):
        folder = self.folder / f"{self.command}-{len(os.listdir(self.folder))}"
        folder.mkdir()
        os.chdir(folder)
        user = User(self.new_database())
        arguments, result = getattr(self, self.command)(user)
        command = [sys.executable, "-c", _VICTIM, str(moment), str(delay), "--db", user.url]
        first = subprocess.run(command + arguments, capture_output=True, text=True)
        assert first.returncode == (-signal.SIGKILL if moment else 0), first.stderr
        if moment:
            user(*arguments)
        return result(), moment or int(first.stderr.split()[-1])

    def launch(self, user):
        path = write("s.yaml", plateau(q={"from": 0.1, "to": 0.9, "count": 41}, steps=100))
        return ["launch", path, "--mlflow", "off", "--tag", "a=1", "--note", "n"], lambda: content(
            user
        )

    def sync(self, user):
        from mlflow import MlflowClient

        Path(".tracker").mkdir()
        store = Path(shutil.copy(self.store, ".tracker/mlflow.db")).absolute()
        user.launch(plateau(q={"from": 0.1, "to": 0.9, "count": 25}, steps=5))
        return ["sync"], lambda: mirror_content(MlflowClient(f"sqlite:///{store}"))

    def push(self, user):
        copy_instruments()
        source = User("source.db")
        runs = source.launch(
            plateau(q={"from": 0.1, "to": 0.9, "count": 41}, steps=100), note="n"
        ).run_ids
        source.launch(recorded())
        source.api.void(runs[3])
        user.launch(plateau(name="own", q=0.5, steps=100))
        target = user.url
        user.url = "source.db"
        return ["push", target], lambda: _without_ids(content(User(target)))

    def migrate(self, user):
        restore(user.url, "0001")
        return ["db", "upgrade"], lambda: content(user, ids=True)


def _without_ids(found):
    return found | {"run_aliases": len(found["run_aliases"])}
