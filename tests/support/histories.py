"""A small history with an experiment of every kind, for the tests of pages."""

import numpy as np

from tests.kinds.retraining.test_logged_steps import completions
from tests.kinds.retraining.test_logged_steps import spec as logged
from tests.support.instruments import believer, copy_instruments, record, recorded
from tests.support.polls import member_of, record_poll, write_poll
from tests.support.user import write_table


def retrained(prompts=("Go on.",), name="retrained"):
    """The spec of three recorded rounds. Each text names its round, its prompt and its rewards."""
    rng, rows = np.random.default_rng(0), []
    for t in range(3):
        for prompt in rng.permutation(np.arange(40) % len(prompts)):
            kind, brief = int(rng.integers(1, 5) + t), int(rng.integers(1, 5))
            text = f"round {t}, prompt {prompt}, kind {kind}, brief {brief}"
            rows.append((t, prompts[prompt], f'"{text}"', kind, brief))
    columns = "round", "prompt", "text", "kind", "brief"
    path = write_table(f"{name}.csv", dict(zip(columns, zip(*rows, strict=True), strict=True)))
    groups = {group: {"good": 3, "temperature": 1} for group in ("kind", "brief")}
    return {"name": name, "model": {"type": "recorded", "path": str(path)}, "groups": groups}


def every_kind(user):
    """Launch the experiments, and return their names, the oldest first."""
    copy_instruments()
    shares = {"groups.cheerful.share": [1, 16], "groups.cautious.share": [1, 16], "steps": 4}
    user.launch("paper-geometry", set={"landscape.n": 201})
    user.launch("three-groups", set=shares)
    user.launch("remedies", set={"rule": ["own", "mean"], "steps": 1})
    with_bands = {"seed": [0, 1], "samples": [10, 100], "rounds": 4, "steps": 5}
    user.launch("finite-samples", set=with_bands)
    user.launch(retrained())
    completions()
    user.launch(logged())
    for name, scores in {"a": [4.5, 2, 3.5, 2.5, 4, 1.5], "b": [3] * 6}.items():
        user.launch(recorded(path=record(f"{name}.jsonl", believer(scores))))
    poll = write_poll(name="views")
    user.launch(record_poll("north.jsonl", poll, member_of("North")) | {"name": "poll"})
    for seed in range(4):
        with user.api.record("own", {"rate": seed % 2, "seed": seed // 2}, mlflow="off") as run:
            run.log(0, loss=1.0 + seed)
            run.log(1, loss=0.5 + seed)
    examples = ["paper-geometry", "three-groups", "remedies", "finite-samples"]
    return [*examples, "retrained", "grpo", "survey", "poll", "own"]
