"""MFQ-2 on SmolLM2-135M in float32. MORAL_MAPS may name a copy of the published data folder."""

import os
from itertools import cycle

import torch

from benchmarks.measure import Work, race, report, speedup
from tracker.engine.errors import TrackerError
from tracker.engine.instruments.prompts import questions
from tracker.engine.readers import loading
from tracker.engine.readers.base import Asking, Reading
from tracker.engine.readers.local import Local
from tracker.engine.readers.products import fast_products
from tracker.instruments import published

SHARES = 9


def run() -> None:
    try:
        (mfq2,) = published.fetch("mfq2", os.environ.get("MORAL_MAPS"))
    except TrackerError as error:
        print(f"  not measured: {error}. Here, the variable MORAL_MAPS does")
        return
    model, tokenizer = loading.load("HuggingFaceTB/SmolLM2-135M-Instruct", None, "float32", "cpu")
    asked, counter = questions(mfq2, mfq2.frames, "digits"), Local(model, tokenizer)
    readings = [reading for part in counter.read(asked, Asking()) for reading in part]
    errors = []

    @torch.inference_mode()
    def plain_pass(reading: Reading) -> None:
        ids = tokenizer(reading.context, add_special_tokens=False, return_tensors="pt").input_ids
        log_p = model(ids).logits[0, -1].log_softmax(-1)
        lp = log_p[tokenizer.convert_tokens_to_ids(reading.answers)]
        errors.append(float((lp - torch.tensor(reading.lp)).abs().max()))

    # The baseline goes in shares about as long as one reading, so that drift falls on both.
    shares = [cycle(readings[i::SHARES] for i in range(SHARES)) for _ in range(2)]
    x, weights = torch.randn(1024, 576), torch.randn(1536, 576)

    def on_our_library(work: Work) -> Work:
        def switched() -> None:
            with fast_products(model):
                work()

        return switched

    def product() -> None:
        torch.nn.functional.linear(x, weights)

    plain, helped, ours, usual_product, our_product = race(
        lambda: [plain_pass(reading) for reading in next(shares[0])],
        on_our_library(lambda: [plain_pass(reading) for reading in next(shares[1])]),
        lambda: list(Local(model, tokenizer).read(asked, Asking())),
        product,
        on_our_library(product),
        rounds=2 * SHARES,
    )
    whole = sum(len(tokenizer.tokenize(reading.context)) for reading in readings)
    tokens = f"{counter.tokens_computed:,} tokens computed against {whole:,}"
    work = f"MFQ-2, {len(asked)} prompts, {torch.get_num_threads()} threads"
    speedup(work, plain * SHARES, ours, 10, tokens)
    speedup("the same, with the baseline on the reader's matrix library", helped * SHARES, ours)
    report("largest difference from the plain pass", max(errors), "in log p", most=1e-4)
    last = model.model.layers[-1].mlp  # like the head, it runs once a prompt
    once = model.lm_head.weight.numel() + sum(weight.numel() for weight in last.parameters())
    flops = 2 * ((model.num_parameters() - once) * counter.tokens_computed + once * len(asked))
    usual, best = (2 * x.numel() * len(weights) / s / 1e9 for s in (usual_product, our_product))
    bare = f"a bare product: {best:.0f}, or {usual:.0f} on torch's default library"
    report("its matrix products", flops / ours / 1e9, "GFLOP/s", bare)
