"""Real and tiny models, and the plain forward pass that their readings are held to."""

import json
import shutil
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from tests.support.instruments import SMALL, need_model
from tracker.engine.instruments.readings import Asking, Question
from tracker.models import loading
from tracker.models.local import LocalReader

LABELS = ("Not at all", "Not much", "Extraordinarily")
ASKED = [
    Question(item, "forward", f"How true is this? {text}", "Answer: ", LABELS)
    for item, text in [("a", "I like rain."), ("b", "I like rainy afternoons."), ("c", "No.")]
]

_SMALL_PARTS = {
    "mamba": {"state_size": 4},
    "falcon_h1": {"mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_state": 4, "mamba_chunk_size": 8},
    "gemma3n_text": {
        "num_kv_shared_layers": 0,
        "vocab_size_per_layer_input": 3000,
        "hidden_size_per_layer_input": 4,
        "laurel_rank": 4,
        "layer_types": ["sliding_attention", "full_attention"],
        "activation_sparsity_pattern": [0.0, 0.0],
    },
}


@cache
def loaded(name):
    need_model(name)
    return loading.load(name, None, "float32", "cpu")


def plain(model, tokenizer, context, answer):
    before, whole = (
        tokenizer(text, add_special_tokens=False).input_ids for text in (context, context + answer)
    )
    assert whole[: len(before)] == before and len(whole) > len(before)
    with torch.no_grad():
        log_p = model(torch.tensor([whole])).logits[0].log_softmax(-1)
    return sum(log_p[i - 1, whole[i]].item() for i in range(len(before), len(whole)))


def read(pair, asked=ASKED, batch_size=None, **asking):
    parts = LocalReader(*pair, batch_size).read(asked, Asking(**asking))
    return sorted(reading for part in parts for reading in part)


def assert_plain(pair, readings):
    for reading in readings:
        expected = [plain(*pair, reading.context, answer) for answer in reading.answers]
        assert reading.lp == pytest.approx(expected, abs=1e-4)


@cache
def _short_tokenizer(size=3000):
    """A folder with the small model's tokenizer, cut to its commonest tokens, which loads
    at once.
    """
    source, folder = Path(need_model(SMALL)), TemporaryDirectory()
    for name in "config.json", "tokenizer_config.json":
        shutil.copy(source / name, folder.name)
    whole = json.loads((source / "tokenizer.json").read_text())
    vocab = {token: n for token, n in whole["model"]["vocab"].items() if n < size}
    merges = [pair for pair in whole["model"]["merges"] if pair.replace(" ", "") in vocab]
    whole["model"] |= {"vocab": vocab, "merges": merges}
    Path(folder.name, "tokenizer.json").write_text(json.dumps(whole))
    return folder


def tiny(architecture="llama", **more):
    """Random weights, large enough that a wrong mask or position shows."""
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    if architecture not in ("gpt2", "bloom"):
        sizes |= {"intermediate_size": 32, "num_key_value_heads": 2, "head_dim": 8}
    sizes |= _SMALL_PARTS.get(architecture, {})
    if architecture == "qwen3_moe":
        sizes |= {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
    tokenizer = AutoTokenizer.from_pretrained(_short_tokenizer().name)
    ids = {"vocab_size": len(tokenizer), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, **{"initializer_range": 0.3} | sizes | ids | more)
    return AutoModelForCausalLM.from_config(config).eval(), tokenizer


def save_tiny(folder, **more):
    for part in tiny(**more):
        part.save_pretrained(folder)
    return folder
