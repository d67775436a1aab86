"""Timing, and the workload that most benchmarks share."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.plain_numpy import plain_trace
from tracker.engine.landscapes.landscape import build
from tracker.engine.landscapes.params import Start
from tracker.engine.landscapes.shapes import Quadratic

Work = Callable[[], Any]

PAPER = build(Quadratic(4), Start())
STEPS = 200
MISSED: list[str] = []  # the works that fell short of their floors
TRACKER = str(Path(sys.executable).with_name("tracker"))


def baseline(q: float = 0.3) -> Any:
    return plain_trace(PAPER, q, STEPS)


def seconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def race(*works: Work, rounds: int = 7, at_least: float = 0.1) -> list[float]:
    """The median seconds of each, after a warm-up. They take turns, so noise falls on all."""

    def mean(work: Work) -> float:
        times = [seconds(work)]
        while sum(times) < at_least:
            times.append(seconds(work))
        return statistics.fmean(times)

    for work in works:
        work()
    laps = [[mean(work) for work in works] for _ in range(rounds)]
    return [statistics.median(times) for times in zip(*laps, strict=True)]


def command(*arguments: str) -> tuple[float, float]:
    """A process's seconds from start to exit, and its peak megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    assert process.stderr
    said, peak = b"", 0.0
    os.set_blocking(process.stderr.fileno(), False)
    while process.poll() is None:
        # Not getrusage, whose peak for a child starts at its parent's.
        status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()
        peak = max(peak, int(status[0]) / 1024) if status else peak
        said += process.stderr.read() or b""
        time.sleep(0.004)
    if process.returncode:
        raise RuntimeError(f"{arguments}: {(said + (process.stderr.read() or b'')).decode()}")
    return time.perf_counter() - start, peak


def sweep(runs: int, **keys: Any) -> str:
    """A spec of `runs` values of q on the paper's geometry."""
    q = {"from": 0.01, "to": 0.99, "count": runs}
    spec = {"name": "sweep", "q": q, "landscape": {"type": "quadratic", "d": 4}} | keys
    Path("sweep.yaml").write_text(json.dumps(spec))
    return "sweep.yaml"


def report(
    work: str, value: float, unit: str, detail: str = "", least: float = 0, most: float = 0
) -> None:
    met = (not least or value >= least) and (not most or value <= most)
    if not met:
        MISSED.append(work)
    target = f" [{'met' if met else 'MISSED'}: {'>=' if least else '<='} {least or most:g}]"
    shown = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    print(
        f"  {work}: {shown} {unit}{target * bool(least or most)}{detail and f' ({detail})'}",
        flush=True,
    )


def speedup(work: str, slow: float, fast: float, least: float = 0, detail: str = "") -> None:
    unit, scale = ("s", 1) if fast >= 1 else ("ms", 1000)
    times = f"{fast * scale:,.4g} against {slow * scale:,.1f} {unit}"
    report(work, slow / fast, "times faster", times + (detail and f"; {detail}"), least)
