"""Importing long logs: time in proportion to their length, and bounded memory."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import google_crc32c
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer import record_writer

from benchmarks.measure import command, report, seconds, speedup

POINTS, NAMES = 1_000_000, ("loss", "reward", "kl", "grad_norm")
PROGRAM = sys.executable, "-m", "tracker"


def trainer_state(folder: Path, points: int) -> None:
    entries = [
        {name: k + 1 / step for k, name in enumerate(NAMES)} | {"step": step}
        for step in range(1, points // len(NAMES) + 1)
    ]
    (folder / "trainer_state.json").write_text(json.dumps({"log_history": entries}, indent=2))


def event_file(folder: Path, points: int) -> None:
    def checksum(data: bytes) -> int:  # TensorBoard's own, in Python, would take minutes
        crc = google_crc32c.value(data)
        return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF

    with (
        (folder / "events.out.tfevents.1").open("wb") as file,
        patch.object(record_writer, "masked_crc32c", checksum),
    ):
        writer = record_writer.RecordWriter(file)
        for n in range(points):
            step, k = divmod(n, len(NAMES))
            event = Event(wall_time=1.7e9 + n, step=step)
            event.summary.value.add(tag=NAMES[k], simple_value=k + 1 / (step + 1))
            writer.write(event.SerializeToString())


def imported(write: Callable[[Path, int], None], points: int, history: str) -> tuple[float, float]:
    """Write a log and import it. Returns the command's seconds and its peak megabytes."""
    (folder := Path(write.__name__)).mkdir(exist_ok=True)
    write(folder, points)
    return command(*PROGRAM, f"--db={folder}-{history}.db", "import", str(folder), "--mlflow=off")


def run(points: int = POINTS) -> None:
    for format, write in ("trainer_state.json", trainer_state), ("an event file", event_file):
        quarter, _ = imported(write, points // 4, "quarter")
        whole, memory = imported(write, points, "whole")
        report(
            f"{points:,} points from {format}",
            whole / quarter / 4,
            "times as long for each point as a quarter of them",
            f"{whole:.1f} s, with the program's start",
            most=1.1,
        )
        report(f"memory for {format}", memory, "MB", most=1000)
        again, memory = imported(write, points + points // 100, "whole")
        report("memory to replace it when it has grown", memory, "MB", f"{again:.1f} s", most=1000)

    event_file(folder := Path(event_file.__name__), points // 10)
    theirs = seconds(EventAccumulator(str(folder), {"scalars": 0}).Reload) * 10
    detail = "against TensorBoard only reading it, scaled up from a tenth"
    speedup("importing the event file", theirs, whole, detail=detail)
