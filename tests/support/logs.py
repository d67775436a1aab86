"""Logs in the formats that can be imported, made up for the tests."""

import json
import struct
import sys
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

TOTALS = {"train_loss": 0.5, "train_runtime": 12.5}


def trainer_state(last, planned=100, loss=lambda step: 1 / step, ended=False, more=()):
    entries = [{"loss": loss(n), "epoch": n / 100, "step": n} for n in range(10, last + 1, 10)]
    entries += [TOTALS | {"step": last}] * ended + list(more)
    return {"global_step": last, "log_history": entries, "max_steps": planned, "best_metric": None}


def scalars(steps, value=lambda step: step / 4, tag="loss"):
    return [(step, Summary(value=[{"tag": tag, "simple_value": value(step)}])) for step in steps]


def event_file(folder, started, summaries, seconds_apart=1):
    """Write (step, summary) pairs with TensorBoard's own writer of records."""
    path = Path(folder, f"events.out.tfevents.{started}.host")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        writer = RecordWriter(file)
        writer.write(Event(wall_time=started, file_version="brain.Event:2").SerializeToString())
        for n, (step, summary) in enumerate(summaries, 1):
            part = {"summary" if isinstance(summary, Summary) else "session_log": summary}
            event = Event(wall_time=started + n * seconds_apart, step=step, **part)
            writer.write(event.SerializeToString())
    return path


def single(x):
    """A number as an event file keeps it."""
    return struct.unpack("f", struct.pack("f", x))[0]


def inspect_log(status="success", accuracy=0.75, created="2026-01-02T03:04:05+00:00", **spec):
    metrics = {"accuracy": {"name": "accuracy", "value": accuracy}, "stderr": {"value": 0.1}}
    scores = [{"name": "match", "scorer": "match", "metrics": metrics}]
    about = {"task": "quiz", "task_id": "T1", "created": created, "model": "mock/m", "config": {}}
    return {
        "version": 2,
        "status": status,
        "eval": about | spec,
        "plan": {"steps": [{"solver": "generate", "params": {}}], "config": {"temperature": 0.5}},
        "results": {"total_samples": 4, "completed_samples": 4, "scores": scores},
    }


def eval_archive(path, members, compression="ZSTANDARD"):
    with zipfile.ZipFile(path, "w", getattr(zipfile, f"ZIP_{compression}")) as archive:
        for name, content in members.items():
            archive.writestr(name, json.dumps(content))
    return str(path)


def harness_results(model_args="pretrained=org/m,dtype=float16"):
    return {
        "results": {
            "exam": {"alias": "exam", "acc,none": 0.5, "acc_stderr,none": "N/A"},
            "subjects": {"alias": " - subjects", " ": " "},
            "sums": {"alias": "  - sums", "match,strict": "0.25", "match_stderr,strict": 0.02},
        },
        "groups": {"exam": {"alias": "exam", "acc,none": 0.5, "acc_stderr,none": "N/A"}},
        "configs": {"sums": {"doc_to_text": "<function text at 0x7f01>", "metadata": {}}},
        "versions": {"sums": 1.0},
        "n-shot": {"sums": 5},
        "n-samples": {"sums": {"original": 900, "effective": 100}},
        "config": {"model": "hf", "model_args": model_args, "limit": 100, "random_seed": 0},
        "date": 1768964383.5,
    }
