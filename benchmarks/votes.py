"""A whole launch on votes against the same method in plain NumPy and pandas, and its growth.

A launch reads the file, computes the folds, intervals and shuffles at the default settings, and
stores the votes and the results in SQLite, without MLflow. The baseline reads the same file, and
stores nothing. Both are timed in a warm process, by the processor's time.
"""

import contextlib
import io
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import TRACKER, command, report, speedup
from benchmarks.votes_baseline import Baseline, read
from tests.support.votes import World
from tracker.api import Tracker
from tracker.engine.votes.design import Design
from tracker.engine.votes.params import Method

WHOLE, PART = Method(3), Method(3, blocks=8, shuffles=39)
COLUMNS = {
    "ratings": {"item_column": "item", "vote_column": "vote"},
    "pairs": {"item_a_column": "item", "item_b_column": "other", "winner_column": "vote"},
}


def write(shape: str, n: int) -> str:
    """A spec and its file of about n votes: four to an item, and fifty to a rater.

    Pairs are among eight replies to a prompt.
    """
    raters, is_pairs = (n * 17 // 1000, n * 3 // 1000), shape == "pairs"
    items = n // (16 if is_pairs else 32) * 8
    world = World("pairs" if is_pairs else "scale", raters, items, 0.5, replies=8 * is_pairs)
    rng = np.random.default_rng(0)
    votes = world.votes(world.tastes(rng), rng)
    table = pd.DataFrame({"rater": votes.rater, "item": votes.item, "vote": votes.value})
    table["group"] = np.array(["many", "few"])[votes.group[votes.rater]]
    if is_pairs:
        winner = np.where(votes.value == 1, "a", "b")
        table = table.assign(other=votes.other, vote=winner, prompt=votes.prompt[votes.item])
    name = f"{shape}-{n}"
    table.to_csv(f"{name}.csv", index=False)
    keys = {"type": "votes", "path": f"{name}.csv", "rater_column": "rater", **COLUMNS[shape]}
    Path(f"{name}.yaml").write_text(json.dumps({"landscape": keys | {"group_column": "group"}}))
    return name


def _launch(database: Tracker, name: str) -> float:
    start = time.process_time()
    with contextlib.redirect_stderr(io.StringIO()):
        assert database.launch(f"{name}.yaml", workers=1, mlflow="off").computed == 1
    return time.process_time() - start


def _plain(name: str) -> tuple[float, np.ndarray]:
    """The baseline's seconds, scaled up from a part of its fits, and its last gains."""
    start = time.process_time()
    votes = read(f"{name}.csv")
    baseline = Baseline(votes, np.bincount(votes.group[votes.rater]) / votes.rater.size)
    ready = time.process_time()
    Design(votes, PART)  # `analyse` makes one too, and that time must not be scaled up
    designed = time.process_time()
    gains = baseline.analyse(PART).gains[-1]
    fitting = time.process_time() - designed - (designed - ready)
    return designed - start + fitting * _fits(WHOLE) / _fits(PART), gains


def _fits(method: Method) -> int:
    return 2 + method.blocks + method.shuffles


def compare(shape: str) -> float:
    """Report the speed on 100,000 votes, and return the launch's seconds."""
    database, name = Tracker(f"sqlite:///{shape}.db"), write(shape, 100_000)
    _launch(database, write(shape, 5000))  # this makes the database, and loads the kernels
    ours, (plain, gains) = _launch(database, name), _plain(name)
    last = database.sql(
        "SELECT gain FROM held_out_gains JOIN vote_runs USING (run_id) "
        "WHERE t = 3 AND n_votes > 50000 ORDER BY group_name"
    )
    np.testing.assert_allclose(last.gain, gains, atol=0.01)  # their folds may differ
    detail = f"warm; the baseline is scaled up from {_fits(PART)} of its {_fits(WHOLE)} fits"
    speedup(f"a whole launch on 100,000 {shape}", plain, ours, 5, detail)
    return ours


def _from_start_to_exit(shape: str, n: int) -> tuple[float, float]:
    spec, url = f"{write(shape, n)}.yaml", f"sqlite:///{shape}-{n}.db"
    return command(TRACKER, "launch", spec, "--workers=1", "--mlflow=off", f"--db={url}")


def run() -> None:
    for shape in COLUMNS:
        small = compare(shape)
        (start, idle), (large, peak) = (_from_start_to_exit(shape, n) for n in (5000, 1_000_000))
        detail = f"{large:.0f} s from start to exit, less {start:.1f} s as for 5,000"
        report(f"a million {shape}", (large - start) / small, "times the time", detail, most=15)
        detail = f"the whole process, which needs {idle:.0f} MB for 5,000"
        report(f"a million {shape}", peak, "MB", detail, most=1000)
