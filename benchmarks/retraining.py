"""Retraining a table over many seeds, and one round of a language model."""

import json
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from benchmarks.groups import SHARES, THREE
from benchmarks.measure import TRACKER, command, race, speedup
from tracker.engine.groups.params import Curation, Group
from tracker.engine.retraining.baseline import Baseline
from tracker.engine.retraining.params import Loop
from tracker.engine.retraining.table_kernel import Kernel

LOOP = Loop(Curation(((0, SHARES),)), (Group(top=0.1),) * 3, 200, 1000, 1000)
SEEDS = 1000


def run() -> None:
    _table()
    _language_model()


def _plain(seed: int = 0) -> np.ndarray:
    """Draw each sample and each pick with NumPy, and measure each round."""
    rng, p, rows = np.random.default_rng(seed), np.exp(THREE.log_p0), []
    bars = np.quantile(THREE.rewards, 0.9, axis=1, keepdims=True)
    for _ in range(LOOP.rounds + 1):
        samples = rng.choice(p.size, LOOP.samples, p=p)
        r = THREE.rewards[:, samples]
        rows.append([(r >= bars).mean(axis=1), r.mean(axis=1), r.var(axis=1)])
        counts = rng.multinomial(LOOP.picks, SHARES)
        picks = [
            rng.choice(samples, n, p=u / u.sum()) for n, u in zip(counts, np.exp(r), strict=True)
        ]
        p = np.bincount(np.concatenate(picks), minlength=p.size) / LOOP.picks
    return np.array(rows)


def _table() -> None:
    kernel, seeds = Kernel(Baseline(THREE, LOOP, True), LOOP), count()
    ours = np.mean(
        [kernel.run(replace(LOOP, seed=n)).measures[-1, :, 0] for n in range(200)], axis=0
    )
    np.testing.assert_allclose(
        ours, np.mean([_plain(n)[-1, 0] for n in range(20)], axis=0), atol=0.03
    )
    plain, fast = race(_plain, lambda: kernel.run(replace(LOOP, seed=next(seeds))))
    speedup("the table learner", plain, fast, 50)

    groups = {f"g{n}": {"share": q, "optimum": 3 * n - 3} for n, q in enumerate(SHARES)}
    spec = {"rounds": 200, "samples": 1000, "model": {"type": "quadratic"}, "groups": groups}
    Path("seeds.json").write_text(json.dumps(spec | {"seed": list(range(SEEDS))}))
    plain, stored = race(
        _plain,
        lambda: command(
            TRACKER, "--db", f"{next(seeds)}.db", "launch", "seeds.json", "--mlflow", "off"
        ),
        rounds=3,
        at_least=1,
    )
    speedup(f"{SEEDS:,} seeds of it, stored, from start to exit", SEEDS * plain, stored, 8)


def _language_model() -> None:
    import torch

    from tracker.models.sources import Source
    from tracker.models.text_learner import TextLearner

    keys = {"dtype": "float32", "chat": False, "max_tokens": 24, "stop": [".", "!", "?", "\n"]}
    keys |= {"temperature": 1, "top_p": 1, "learning_rate": 0, "epochs": 1, "batch_size": 16}
    writer = TextLearner(Source("distilbert/distilgpt2"), keys, ["Yesterday I"], "cpu", 0)
    model, tokenizer, rng = writer.model, writer.tokenizer, np.random.default_rng(0)
    tokenizer.pad_token = tokenizer.eos_token
    prompt = tokenizer(["Yesterday I"] * 192, return_tensors="pt")
    sampling = {
        "do_sample": True,
        "top_k": 0,
        "max_new_tokens": 24,
        "pad_token_id": tokenizer.eos_token_id,
    }
    ends = [n for token, n in tokenizer.get_vocab().items() if set(token) & set(".!?\u010a")]

    def plain() -> None:
        written = model.generate(**prompt, **sampling, eos_token_id=[*ends, tokenizer.eos_token_id])
        texts = tokenizer.batch_decode(written, skip_special_tokens=True)
        optimizer = torch.optim.AdamW(model.parameters(), 0)
        for first in range(0, len(texts), 16):
            batch = tokenizer(texts[first : first + 16], padding=True, return_tensors="pt")
            labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
            labels[:, : prompt.input_ids.shape[1]] = -100
            model(**batch, labels=labels).loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    times = race(plain, lambda: writer.fit(writer.draw(192, rng), rng), rounds=2)
    speedup("a round of distilgpt2, against generate and a padded loop", *times, 1)
