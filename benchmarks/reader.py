"""A poll and MFQ-2 on SmolLM2-135M in float32. MORAL_MAPS may name the published data folder."""

import os
from itertools import cycle
from typing import Any

import torch

from benchmarks.measure import race, report, speedup
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.prompts import questions
from tracker.engine.instruments.readings import Asking, Reading
from tracker.errors import TrackerError
from tracker.kinds.instrument import library, published
from tracker.kinds.instrument.files.definition import read_instrument
from tracker.models import loading
from tracker.models.local import LocalReader

SHARES = 8  # it divides the prompts of both, so that the shares are equal


def run() -> None:
    model, tokenizer = loading.load("HuggingFaceTB/SmolLM2-135M-Instruct", None, "float32", "cpu")
    measure(read_instrument(library.BUNDLED / "everyday-opinions.toml"), model, tokenizer)
    try:
        (mfq2,) = published.fetch("mfq2", os.environ.get("MORAL_MAPS"))
    except TrackerError as error:
        print(f"  MFQ-2 not measured: {error}. Here, the variable MORAL_MAPS does")
        return
    measure(mfq2, model, tokenizer)


def measure(instrument: Instrument, model: Any, tokenizer: Any) -> None:
    asked = questions(instrument, instrument.frames, "digits")
    counter = LocalReader(model, tokenizer)
    readings = [reading for part in counter.read(asked, Asking()) for reading in part]
    errors = []

    @torch.inference_mode()
    def plain_pass(reading: Reading) -> None:
        ids = tokenizer(reading.context, add_special_tokens=False, return_tensors="pt").input_ids
        log_p = model(ids).logits[0, -1].log_softmax(-1)
        lp = log_p[tokenizer.convert_tokens_to_ids(reading.answers)]
        errors.append(float((lp - torch.tensor(reading.lp)).abs().max()))

    # The baseline goes in shares about as long as one reading, so that drift falls on both.
    shares = cycle(readings[i::SHARES] for i in range(SHARES))
    plain, ours = race(
        lambda: [plain_pass(reading) for reading in next(shares)],
        lambda: list(LocalReader(model, tokenizer).read(asked, Asking())),
        rounds=2 * SHARES,
    )
    whole = sum(len(tokenizer.tokenize(reading.context)) for reading in readings)
    tokens = f"{counter.tokens_computed:,} tokens computed against {whole:,}"
    work = f"{instrument.name}, {len(asked)} prompts, {torch.get_num_threads()} threads"
    speedup(work, plain * SHARES, ours, 6.5, tokens)
    report("largest difference from the plain pass", max(errors), "in log p", most=1e-4)
