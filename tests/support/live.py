"""Runs that wait or die while a test looks at them."""

import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE, Popen

from tests.support.user import write
from tracker.kinds.retraining.learners.base import LEARNERS

# A reward that holds its run in round 2 for as long as the file `hold` exists.
REWARD = """
import os, time
def score(completions, trainer_state, **others):
    while trainer_state.global_step == 2 and os.path.exists("hold"):
        time.sleep(0.05)
    if trainer_state.global_step == 2 and os.path.exists("stop"):
        raise {"ctrl-c": KeyboardInterrupt, "error": ValueError}[open("stop").read()]
    return [text.count("a") for text in completions]
"""
SPEC = {
    "name": "p",
    "kind": "retraining",
    "rounds": 3,
    "samples": 64,
    "model": {"type": "saving"},
    "groups": {"g": {"reward": {"type": "function", "function": "rewards.py:score"}}},
}
ROUNDS = "live_metrics WHERE key = 'mean_reward.g'"


@contextmanager
def pausing():
    """The spec of a retraining that can be held."""
    LEARNERS.register("saving", "tests.kinds.retraining.parrots:Saving")
    write("rewards.py", REWARD)
    yield SPEC
    LEARNERS.unregister("saving")


@contextmanager
def held(work):
    """Do the work in a thread, which waits at the file `hold` until the block ends."""
    hold, thread = Path(write("hold", "")), threading.Thread(target=work)
    thread.start()
    try:
        yield
    finally:
        hold.unlink()
        thread.join()


def killed(user, steps):
    """The id of a recording whose process was killed just after it logged these steps."""
    script = f"""import os, sys, tracker
run = tracker.open(sys.argv[1]).record("e", {{"lr": 1}}, mlflow="off")
run.result(early=1)
[run.log(step, x=step) for step in range({steps})]
print(run.id, flush=True), os.kill(os.getpid(), 9)"""
    with Popen([sys.executable, "-c", script, user.url], stdout=PIPE, text=True) as process:
        return process.stdout.read().strip()
