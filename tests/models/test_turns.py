"""What a retrained model is asked, and which part of its reply is scored, under real templates."""

import json
import re
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests.models.test_templates import TEMPLATES, template
from tests.support.models import tiny
from tracker import TrackerError
from tracker.engine.instruments.readings import Asking
from tracker.models import loading, sampling
from tracker.models.sources import Source
from tracker.models.templates import TODAY, Template
from tracker.models.text_learner import TextLearner

KEYS = {"dtype": "float32", "chat": True, "stop": [], "max_tokens": 60}
KEYS |= {"temperature": 1.0, "top_p": 1.0, "batch_size": 4}
ASKED = {"role": "user", "content": "Greet me."}
THOUGHT = dict.fromkeys(("thinking", "reasoning", "reasoning_content"), "Hmm.")
# These take only lists of images and texts as a message's content.
FOR_IMAGES = re.compile(r"(idefics.|llava_next|smolvlm)(_training)?")


@cache
def model():
    return tiny(num_hidden_layers=1, vocab_size=400, max_position_embeddings=4096)[0]


def tokenizer_for(text, special=True):
    """A token for each byte and, if `special`, one for each mark in the template."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    vocab = {token: n for n, token in enumerate(["<s>", "<pad>", "</s>", *alphabet])}
    core = Tokenizer(models.BPE(vocab, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    tokenizer = hf.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=text
    )
    marks = re.findall(r"<[^<>\s'\"{}]+>|\[/?[A-Z]+\]", text) if special else []
    tokenizer.add_tokens(sorted(set(marks)), special_tokens=True)
    return tokenizer


@pytest.fixture
def reply_with(monkeypatch):
    """Draws one sample from a model that writes the given text. Also returns what it was asked."""

    def draw(tokenizer, text, **keys):
        script = iter(tokenizer(text, add_special_tokens=False).input_ids)
        monkeypatch.setattr(sampling, "_drawn", lambda *_: torch.tensor([next(script)]))
        monkeypatch.setattr(sampling, "_agrees", lambda *_: True)
        monkeypatch.setattr(loading, "load", lambda *_: (model(), tokenizer))
        writer, seen = TextLearner(Source("m"), KEYS | keys, [ASKED["content"]], "cpu", 0), []
        with model().register_forward_pre_hook(
            lambda _, __, given: seen.append(given["input_ids"][0]), with_kwargs=True
        ):
            return writer, writer.draw(1, np.random.default_rng(0)), tokenizer.decode(seen[0])

    return draw


def rendered(tokenizer, *later, thinking=False):
    with patch("transformers.utils.chat_template_utils.datetime") as clock:
        clock.now.return_value = TODAY
        return tokenizer.apply_chat_template(
            [ASKED, *later],
            tokenize=False,
            add_generation_prompt=not later,
            enable_thinking=thinking,
        )


@pytest.mark.parametrize("name", sorted(path.stem for path in TEMPLATES.glob("*.jinja")))
def test_the_prompt_is_the_generation_prompt_and_only_the_answer_is_scored(name, reply_with):
    tokenizer = tokenizer_for(template(name))
    if FOR_IMAGES.fullmatch(name):
        with pytest.raises(TrackerError, match="leaves out the user's message"):
            Template(tokenizer).check(Asking())
        return
    prompt, said = rendered(tokenizer), {"role": "assistant", "content": "Hello."}
    last = rendered(tokenizer, said)
    after = last.rpartition("Hello.")[2] or "<|user|>"  # GLM ends a turn by beginning the next
    thought = rendered(tokenizer, said | THOUGHT, thinking=True).rpartition("Hello.")[0]
    asked = rendered(tokenizer, thinking=True)
    if prompt.rstrip().endswith("<think>"):
        before = "Hmm.\n</think>\n\n"
    elif "Hmm." in thought and prompt.endswith(asked.rpartition(ASKED["content"])[2]):
        before = thought.rpartition(ASKED["content"])[2]
        before = before.removeprefix(asked.rpartition(ASKED["content"])[2])
    else:
        before = "" if "</think>" in prompt[-12:] else "<think>Hmm.</think>"

    writer, batch, given = reply_with(tokenizer, f"{before}Hello.{after}junk")
    assert given == prompt
    assert (batch.texts[0], batch.cut_off[0]) == ("Hello.", False)
    assert tokenizer.decode(batch.items[0]).startswith(f"{before}Hello.")

    head, _, end = tokenizer.decode(writer.real(["Hello."], [0]).items[0]).partition("Hello.")
    assert end.strip() and after.startswith(end)
    if last.startswith(prompt):
        assert last.startswith(f"{prompt}{head}Hello.")
    assert ("</think>" in head) >= prompt.rstrip().endswith("<think>")


@pytest.mark.parametrize("special", [True, False])
@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("qwen2_5", "Hello.<|im_end|>\n<|im_start|>user\njunk"),
        ("olmo3_instruct", "Hello.<|im_end|>\n<|im_start|>user\njunk"),
        ("gemma4", "<|channel>thought\nHmm.\n<channel|>Hello.<turn|>junk"),
        ("gptoss", "<|channel|>final<|message|>Hello.<|end|>junk"),
        ("deepseek_r1_distill", "Hmm.</s>Hello.</s>"),
    ],
)
def test_a_reply_is_cut_at_marks_of_one_token_or_of_several(name, reply, special, reply_with):
    _, batch, _ = reply_with(tokenizer_for(template(name), special), reply)
    assert (batch.texts[0], batch.cut_off[0]) == ("Hello.", False)


def test_a_thought_that_runs_out_of_tokens_is_closed_and_answered(reply_with):
    tokenizer = tokenizer_for(template("qwen3_thinking_2507"))
    _, batch, _ = reply_with(tokenizer, "Hm. Hm. Hi. junk", max_tokens=8, stop=["."])
    assert batch.texts[0] == "Hi."
    assert tokenizer.decode(batch.items[0]) == "Hm. Hm. \n</think>\n\nHi."


def test_a_real_examples_thought_is_trained_on_and_not_scored(reply_with):
    tokenizer = tokenizer_for(template("qwen3_thinking_2507"))
    real = reply_with(tokenizer, "</think></s>")[0].real(["<think>\nHm.\n</think>\n\nHi."], [0])
    assert real.texts[0] == "Hi."
    assert tokenizer.decode(real.items[0]) == "Hm.\n</think>\n\nHi.<|im_end|>"


def test_several_templates_and_a_temperature_alone_are_saved(local):
    tokenizer = tokenizer_for(template("qwen2_5"))
    tokenizer.chat_template = {"default": template("qwen2_5"), "tool_use": template("llama3")}
    model().save_pretrained("m"), tokenizer.save_pretrained("m")
    with open("m/generation_config.json", "w") as file:
        json.dump({"temperature": 0.6}, file)
    own = {"type": "transformers", "model": "m", "prompt": "Hi", "max_tokens": 2}
    groups = {"a": {"reward": {"type": "length", "target": 1}}}
    launched = local.launch({"rounds": 1, "samples": 4, "model": own, "groups": groups})
    assert launched.failed == 0, launched.runs["error"][0]
    (kept,) = Path(".tracker/weights").glob("*/round-1")
    saved, again = loading.load(str(kept), None, "float32", "cpu")
    assert saved.generation_config.temperature == 0.6
    assert again.chat_template == tokenizer.chat_template
