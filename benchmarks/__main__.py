"""Run the benchmarks with `python -m benchmarks [PART...]`. A missed floor is an error."""

import compileall
import contextlib
import os
import platform
import sys
import tempfile
from importlib import import_module

import psutil

import tracker
import tracker.engine
import tracker.migrations
from benchmarks.measure import MISSED

PARTS = (
    "engine",
    "groups",
    "votes",
    "rules",
    "retraining",
    "bands",
    "dpo",
    "sweeps",
    "storage",
    "mirror",
    "recording",
    "live",
    "importing",
    "polls",
    "questions",
    "report",
    "reader",
    "steering",
    "scale",
)


def main(parts: list[str]) -> None:
    if unknown := set(parts) - set(PARTS):
        sys.exit(f"There is no part {unknown.pop()}. Choose from: {', '.join(PARTS)}")
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    for package in tracker, tracker.engine, tracker.migrations:
        compileall.compile_dir(package.__path__[0], quiet=1)  # as installing a wheel does
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for part in parts or PARTS:
        print(f"\n{part}")
        for name in "TRACKER_DB", "TRACKER_HOME", "MLFLOW_TRACKING_URI":  # a part may have set one
            os.environ.pop(name, None)
        module = import_module(f"benchmarks.{part}")
        psutil.cpu_times_percent()  # the next call counts from this one
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            module.run()
        if stolen := getattr(psutil.cpu_times_percent(), "steal", 0):
            print(f"  (other virtual machines took {stolen:.0f}% of the processor's time)")
    if MISSED:
        sys.exit(f"\nThese missed their floors: {'; '.join(MISSED)}")


main(sys.argv[1:])
