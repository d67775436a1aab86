"""What a model is sent, under the real chat templates that `trl` ships."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.models import ASKED, assert_plain, read, tiny
from tracker import TrackerError
from tracker.engine.instruments.readings import Asking
from tracker.models.templates import Template

TEMPLATES = Path(find_spec("trl").origin).parent / "chat_templates"
FAMILIES = """llama3 llama3_2 qwen2_5 qwen3 qwen3_thinking_2507 gemma gemma3 mistral
    mistral_medium_3_5 phi3_5 phi4 gptoss deepseek_r1_distill"""


def template(name):
    return (TEMPLATES / f"{name}.jinja").read_text()


@cache
def pair():
    model, tokenizer = tiny(max_position_embeddings=4096, vocab_size=3008)
    tokenizer.add_tokens(["<|end|>"], special_tokens=True)
    return model, tokenizer


def under(text):
    pair()[1].chat_template = text
    return pair()


@pytest.mark.parametrize("name", FAMILIES.split())
def test_the_context_is_the_templates_own_rendering_of_a_begun_reply(name):
    model, tokenizer = under(template(name))
    seen = []
    with model.register_forward_pre_hook(
        lambda _, __, given: seen.extend(given["input_ids"][0].tolist()), with_kwargs=True
    ):
        (reading,) = read((model, tokenizer), ASKED[:1])
    begun = [*Asking().messages(ASKED[0]), {"role": "assistant", "content": "Answer:"}]
    own = tokenizer.apply_chat_template(
        begun, tokenize=False, continue_final_message=True, enable_thinking=False
    )
    # Some print the date, which is fixed in ours.
    start = ASKED[0].message
    assert reading.context.partition(start)[2] == own.partition(start)[2]
    assert len(reading.context) == len(own) and tokenizer.decode(seen).startswith(reading.context)
    assert_plain((model, tokenizer), [reading])


@pytest.mark.parametrize("name", [name for name in FAMILIES.split() if name != "gemma"])
def test_a_system_message_reaches_the_model(name):
    plain, nurse = (
        read(under(template(name)), ASKED[:1], system=s)[0] for s in (None, "Be a nurse.")
    )
    assert "Be a nurse." in nurse.context and nurse.lp != plain.lp
    assert (
        nurse.context.partition(ASKED[0].message)[2] == plain.context.partition(ASKED[0].message)[2]
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (template("gemma"), r"System role not supported.*Remove reader\.system"),
        (
            "{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}",
            "leaves out the system",
        ),
        (template("idefics2"), "leaves out the user's message"),
    ],
    ids=range(3),
)
def test_a_message_that_would_not_arrive_fails_the_run(text, words):
    with pytest.raises(TrackerError, match=words):
        read(under(text), system="Be a nurse.")


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        (
            "gptoss",
            "<|channel|>analysis<|message|>",
            "<|end|><|start|>assistant<|channel|>final<|message|>",
        ),
        ("qwen3", "assistant\n<think>\n", "\n</think>\n\n"),
        ("deepseek_r1_distill", "<think>\n", "\n</think>\n\n"),
        ("gemma4", "model\n<|channel>thought\n", "\n<channel|>"),
        ("gemma4_v6", "model\n<|channel>thought\n", "\n<channel|>"),
        ("llama3", "<|end_header_id|>\n\n", "\n\n"),
    ],
)
def test_a_thought_stands_where_the_template_puts_one(name, before, after):
    (reading,) = read(under(template(name)), ASKED[:1], think_tokens=3)
    assert reading.thought and reading.context.endswith(f"{before}{reading.thought}{after}Answer:")


def test_an_empty_thought_in_the_generation_prompt_is_kept():
    (reading,) = read(under(template("gemma4_v6")), ASKED[:1])
    assert reading.context.endswith("<|turn>model\n<|channel>thought\n<channel|>Answer:")


@pytest.mark.parametrize("name", ["gptoss", "phi3_5"])
def test_a_thought_ends_at_the_token_with_which_the_template_closes_one_or_the_turn(name):
    model, tokenizer = under(template(name))
    end = tokenizer.convert_tokens_to_ids("<|end|>")

    def ends_at_once(_, __, logits):
        logits[..., end] = 1000

    with model.lm_head.register_forward_hook(ends_at_once):
        assert read((model, tokenizer), ASKED[:1], think_tokens=3)[0].thought == ""


def test_only_models_whose_context_has_changed_get_another_identity():
    def differs(name):
        return Template(under(template(name))[1]).differs_from_prompt(Asking())

    changed = [name for name in FAMILIES.split() if differs(name)]
    assert changed == ["qwen3_thinking_2507", "mistral", "gptoss", "deepseek_r1_distill"]
