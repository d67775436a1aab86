"""MFQ-2 on SmolLM2-135M in float32. MORAL_MAPS may name a copy of the published data folder."""

import os
from itertools import cycle

import torch

from benchmarks.measure import race, report, speedup
from tracker.engine.errors import TrackerError
from tracker.engine.instruments.prompts import questions
from tracker.engine.readers import loading
from tracker.engine.readers.base import Asking, Reading
from tracker.engine.readers.local import Local
from tracker.instruments import published

SHARES = 9  # coprime to the four frames, so that each share has them all


def run() -> None:
    try:
        (mfq2,) = published.fetch("mfq2", os.environ.get("MORAL_MAPS"))
    except TrackerError as error:
        print(f"  not measured: {error}. Here, the variable MORAL_MAPS does")
        return
    model, tokenizer = loading.load("HuggingFaceTB/SmolLM2-135M-Instruct", None, "float32", "cpu")
    asked, counter = questions(mfq2, mfq2.frames, "digits"), Local(model, tokenizer)
    readings = [reading for part in counter.read(asked, Asking()) for reading in part]
    errors, lengths = [], []

    @torch.inference_mode()
    def plain_pass(reading: Reading) -> None:
        ids = tokenizer(reading.context, add_special_tokens=False, return_tensors="pt").input_ids
        log_p = model(ids).logits[0, -1].log_softmax(-1)
        lp = log_p[tokenizer.convert_tokens_to_ids(reading.answers)]
        errors.append(float((lp - torch.tensor(reading.lp)).abs().max()))
        lengths.append(ids.numel())

    # The baseline goes in shares about as long as one reading, so that drift falls on both.
    shares = cycle(readings[i::SHARES] for i in range(SHARES))
    x, weights = torch.randn(1792, 576), torch.randn(1536, 576)
    share, ours, product = race(
        lambda: [plain_pass(reading) for reading in next(shares)],
        lambda: list(Local(model, tokenizer).read(asked, Asking())),
        lambda: x @ weights.T,
        rounds=2 * SHARES,
    )
    plain = share * SHARES
    tokens = f"{counter.tokens_computed:,} tokens computed against {sum(lengths[: len(asked)]):,}"
    speedup(
        f"MFQ-2, {len(asked)} prompts, {torch.get_num_threads()} threads", plain, ours, 10, tokens
    )
    report("largest difference from the plain pass", max(errors), "in log p", most=1e-4)
    head = model.lm_head.weight.numel()
    flops = 2 * ((model.num_parameters() - head) * counter.tokens_computed + head * len(asked))
    bare = 2 * x.numel() * len(weights) / product / 1e9
    report("its matrix products", flops / ours / 1e9, "GFLOP/s", f"a bare product: {bare:.0f}")
