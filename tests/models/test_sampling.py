"""Drawing replies and training on them, held to plain forward passes."""

import numpy as np
import pytest
import torch

from tests.support.models import read, tiny
from tracker.models import sampling, tuning

PROMPTS = [(5, 6, 7, 8), (9,), (5, 6, 7, 8), (9, 3)]
UNIFORMS = np.random.default_rng(0).random((4, 6))
HOW = sampling.Sampling(6, 0.3, 1.0, lambda reply: (reply[0] + len(reply)) % 4 == 0)


def assert_drawn_from_plain_passes(model):
    replies, loss = sampling.draw(model, PROMPTS, UNIFORMS, HOW).replies, 0.0
    assert len(set(map(len, replies))) > 1
    for prompt, reply, drawn in zip(PROMPTS, replies, UNIFORMS, strict=True):
        logits = model(torch.tensor([[*prompt, *reply]]), use_cache=False).logits
        logits = logits[0, len(prompt) - 1 : -1].detach().double()
        for row, token, u in zip((logits / 0.3).softmax(-1).cumsum(-1), reply, drawn, strict=False):
            assert (row[token - 1] if token else 0) - 1e-4 <= u <= row[token] + 1e-4
        loss -= logits.log_softmax(-1)[range(len(reply)), reply].sum().item()
    examples = list(zip(PROMPTS, replies, strict=True))
    assert tuning.reply_loss(model, examples).item() == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "gemma2"])
def test_sampling_and_the_loss_equal_plain_passes(architecture, monkeypatch):
    monkeypatch.setattr(sampling, "generate", None)  # the fast way must pass its check
    assert_drawn_from_plain_passes(tiny(architecture)[0])


@pytest.mark.parametrize("architecture", ["mamba", "falcon_h1", "gemma3n_text", "bloom"])
def test_other_kinds_of_cache_are_sampled_rightly_and_tuned_by_lora(architecture):
    model, _ = tiny(architecture)
    model.generation_config.suppress_tokens = list(range(1500))
    assert_drawn_from_plain_passes(model)
    tuning.with_lora(model, 2, 0)
    examples, rng = [((5, 6), (7, 8))], np.random.default_rng(0)
    first, second = (
        tuning.tune(model, examples, tuning.Schedule(1e-3, 2, 1), rng) for _ in range(2)
    )
    assert second < first


def test_a_cache_that_is_wrong_in_generate_too_is_not_used():
    model, _ = tiny()

    def spoil(_, __, given, output):
        if given.get("use_cache") and given["input_ids"].shape[1] == 1:
            output.logits[..., ::2] += 1

    model.register_forward_hook(spoil, with_kwargs=True)
    assert_drawn_from_plain_passes(model)


def test_a_models_own_settings_for_generate_change_no_thought():
    pair = tiny("bloom")
    before = read(pair, think_tokens=3)
    pair[0].generation_config.suppress_tokens = list(range(2500))
    assert read(pair, think_tokens=3) == before


def test_no_float64_is_put_on_the_models_device():
    model, kinds = tiny()[0], set()

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            kinds.add(getattr(result := func(*args, **kwargs or {}), "dtype", None))
            return result

    with Watch():
        replies = sampling.draw(model, PROMPTS, UNIFORMS, HOW).replies
        examples = list(zip(PROMPTS, replies, strict=True))
        tuning.tune(model, examples, tuning.Schedule(1e-3, 1, 2), np.random.default_rng(0))
    assert torch.float32 in kinds and torch.float64 not in kinds
