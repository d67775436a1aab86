"""A DPO round against TRL's `DPOTrainer`, and what the measures of soundness add to a round.

`python -m benchmarks.dpo MODEL SAMPLES` runs it at another size. Times are CPU seconds.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import command, report, speedup

KEYS = {"dtype": "float32", "chat": False, "max_tokens": 24, "stop": [".", "!", "?", "\n"]}
KEYS |= {"temperature": 1, "top_p": 1, "learning_rate": 1e-6, "epochs": 1, "batch_size": 16}
KEYS |= {"beta": 0.5}
PROMPT = "Yesterday I"


def run(model: str = "distilbert/distilgpt2", samples: int = 128) -> None:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    os.environ["PYTHONPATH"] = str(Path(__file__).parent.parent)
    Path("pairs.json").write_text(json.dumps(_rounds(model, samples)))
    found = {}
    for way in "ours", "trl", "trl with gradient checkpointing":
        code = f"from benchmarks.dpo import train; train({way!r}, {model!r})"
        peak = command(sys.executable, "-c", code)[1]
        found[way] = (*json.loads(Path("trained.json").read_text()), peak)
    (seconds, loss, peak), *others = found.values()
    np.testing.assert_allclose(loss, [each[1] for each in others], atol=0.05)
    work = f"DPO on {samples} pairs of {model}"
    speedup(f"{work}, against TRL at its fastest", min(each[0] for each in others), seconds, 1)
    least = min(each[2] for each in others)
    detail = f"{peak:,.0f} against {least:,.0f} MB"
    report("its peak memory, against TRL at its leanest", peak / least, "times", detail, most=1)


def _timed(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.process_time()
    return work(*arguments), time.process_time() - start


def _rounds(model: str, samples: int) -> list[dict[str, str]]:
    """Time a round's steps under each method, and return its pairs as TRL takes them."""
    from dataclasses import replace

    from tracker.engine.retraining import soundness
    from tracker.engine.retraining.learner import Curated
    from tracker.engine.retraining.pairs import drawn_pairs
    from tracker.models.sources import Source
    from tracker.models.text_learner import TextLearner
    from tracker.models.text_sampler import TextSampler

    learner, rng = TextLearner(Source(model), KEYS, [PROMPT], "cpu", 0), np.random.default_rng
    plain = TextSampler(learner.model, learner.tokenizer, KEYS, [PROMPT])
    learner.fit(learner.draw(16, rng(0)), rng(0))  # a warm-up, which also moves it from its start
    drawing = _timed(plain.draw, samples, rng(1))[1]
    batch, with_likelihoods = _timed(learner.draw, samples, rng(1))
    added = with_likelihoods - drawing + 4 * _timed(soundness.measure, batch)[1]
    first, second = drawn_pairs(replace(batch, rewards=np.zeros((samples, 1))), samples, rng(2))
    once = np.ones(samples, int)
    decisions = {
        "dpo": Curated(batch, first, once, second, margin=np.ones(samples)),
        "sft": Curated(batch, first, once),
    }
    for method, curated in decisions.items():
        rest = drawing + _timed(learner.learn, [curated], rng(3))[1]
        detail = f"{added:.2f} on {rest:.2f} s, without rewards or a checkpoint"
        report(f"soundness adds to a round of {method}", 100 * added / rest, "%", detail, most=25)
    return [
        {"prompt": PROMPT, "chosen": f" {batch.texts[a]}", "rejected": f" {batch.texts[b]}"}
        for a, b in zip(first, second, strict=True)
    ]


def train(way: str, model: str) -> None:
    """Train on the saved pairs in this process. Loading is not timed, and the reference pass is."""
    rows = json.loads(Path("pairs.json").read_text())
    work = _ours(model, rows) if way == "ours" else _trl(model, rows, "checkpointing" in way)
    loss, seconds = _timed(work)
    Path("trained.json").write_text(json.dumps([seconds, loss]))


def _ours(name: str, rows: list[dict[str, str]]) -> Callable[[], float]:
    from tracker.models import dpo, loading, tuning
    from tracker.models.likelihoods import log_likelihoods

    (model, tokenizer), (start, _) = (loading.load(name, None, "float32", "cpu") for _ in range(2))
    prompt = tokenizer(PROMPT).input_ids
    texts = (row[key] + tokenizer.eos_token for row in rows for key in ("chosen", "rejected"))
    examples = [(prompt, tokenizer(text).input_ids) for text in texts]

    def work() -> float:
        (log_p,) = log_likelihoods(start, examples, batch_size=32)
        pairs = list(map(dpo.Pair, examples[::2], examples[1::2], log_p[::2] - log_p[1::2]))
        return dpo.tune(
            model, pairs, 0.5, 1, tuning.Schedule(1e-6, 1, 16), np.random.default_rng(0)
        )

    return work


def _trl(name: str, rows: list[dict[str, str]], checkpointing: bool) -> Callable[[], float]:
    from datasets import Dataset
    from trl import DPOConfig, DPOTrainer

    config = DPOConfig(
        "trl",
        beta=0.5,
        learning_rate=1e-6,
        lr_scheduler_type="constant",
        num_train_epochs=1,
        per_device_train_batch_size=16,
        gradient_checkpointing=checkpointing,
        model_init_kwargs={"dtype": "float32"},
        use_cpu=True,
        bf16=False,
        report_to="none",
        save_strategy="no",
    )
    trainer = DPOTrainer(name, args=config, train_dataset=Dataset.from_list(rows))
    return lambda: trainer.train().training_loss


if __name__ == "__main__":
    import contextlib
    import tempfile

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        run(sys.argv[1], int(sys.argv[2]))
