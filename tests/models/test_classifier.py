"""Reward models and classifiers, held to a plain pass over the text that they should see."""

import json
from types import SimpleNamespace

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForSequenceClassification as Scoring

from tests.support.models import save_tiny, tiny
from tests.support.user import write
from tracker.engine.retraining.learner import Batch
from tracker.errors import TrackerError
from tracker.kinds.retraining.rewards.samples import spacing_of
from tracker.models.classifier import Reply, TextClassifier, labels_of
from tracker.models.sources import Source


def saved(folder="rm", architecture="llama", template=None, **more):
    language_model, tokenizer = tiny(architecture, num_labels=1, **more)
    model = Scoring.from_config(language_model.config, attn_implementation="eager").eval()
    tokenizer.chat_template = template
    model.save_pretrained(folder), tokenizer.save_pretrained(folder)
    return model, tokenizer


def plain(model, tokenizer, *text):
    return pytest.approx(model(**tokenizer(*text, return_tensors="pt")).logits.item(), abs=1e-4)


def score(reply, folder="rm", adapter=None, dtype="float32"):
    return TextClassifier(Source(folder), adapter and Source(adapter), "LABEL_0", dtype, "cpu")(
        [reply]
    )[0]


def spec(**reward):
    model = {"type": "transformers", "model": "lm", "prompt": "Yesterday I", "max_tokens": 1}
    groups = {"g": {"reward": {"type": "classifier", "model": "rm"} | reward}}
    return {"rounds": 0, "samples": 24, "model": model | {"chat": False}, "groups": groups}


def test_a_model_without_a_template_scores_the_text_as_it_was_written(local):
    save_tiny("lm")
    model, tokenizer = saved()
    local.launch(spec())
    rewards = local.rows("SELECT reward, text FROM sample_rewards ORDER BY sample")
    tokens = local.rows("SELECT ids FROM sample_tokens ORDER BY sample")
    replies = [tokenizer.decode(json.loads(row["ids"])) for row in tokens]
    assert {reply[0] == " " for reply in replies} == {True, False}
    for row, reply in zip(rewards, replies, strict=True):
        assert row["reward"] == plain(model, tokenizer, "Yesterday I" + reply)
    assert local.launch(spec()).reused == 1
    assert score(Reply("went.", "I")) == plain(model, tokenizer, "I went.")


def test_the_space_before_a_reply_survives_a_tokenizer_that_drops_it():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({"▁a": 0, "▁went": 1, "ing": 2}, "ing"))
    words.pre_tokenizer, words.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words)
    assert spacing_of(Batch([[1, 2], [2, 1]]), tokenizer) == [" ", ""]


def test_a_tokenizer_with_a_separator_gets_a_pair():
    from transformers import BertConfig, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b"]
    tokenizer = BertTokenizer({word: n for n, word in enumerate(words)})
    sizes = {"hidden_size": 12, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": 7}
    model = Scoring.from_config(BertConfig(**sizes, num_labels=1, initializer_range=0.5)).eval()
    model.save_pretrained("rm"), tokenizer.save_pretrained("rm")
    assert score(Reply("b", "a", " ")) == plain(model, tokenizer, "a", "b")


def test_a_template_gets_every_message_and_a_fixed_date():
    template = "{{ strftime_now('%d %b %Y') }}{% for m in messages %}|{{ m.content }}{% endfor %}"
    model, tokenizer = saved(template=template)
    prompt = json.dumps([{"role": "system", "content": "a"}, {"role": "user", "content": "b"}])
    assert score(Reply("c", prompt)) == plain(model, tokenizer, "01 Jan 2025|a|b|c")


def test_gemma_2_keeps_its_soft_cap():
    model, tokenizer = saved(architecture="gemma2", attn_logit_softcapping=0.05)
    assert score(Reply("I went to the sea")) == plain(model, tokenizer, "I went to the sea")


@pytest.mark.parametrize("base", ["rm", "lm"])
def test_an_adapter_is_applied_to_a_reward_model_or_a_language_model(local, base):
    save_tiny("lm")
    _, tokenizer = saved()
    config = peft.LoraConfig("SEQ_CLS", r=2, target_modules=["q_proj"], init_lora_weights=False)
    model = peft.get_peft_model(Scoring.from_pretrained(base, num_labels=1), config).eval()
    model.save_pretrained("tuned")
    assert labels_of(Source(base), Source("tuned")) == ["LABEL_0"]
    (run,) = local.launch(own := spec(model="tuned", with_prompt=False)).run_ids
    for row in local.rows("SELECT * FROM sample_rewards WHERE text <> ''"):
        assert row["reward"] == plain(model, tokenizer, row["text"])
    assert local.launch(None, from_run=run).run_ids == [run]
    weights = load_file(file := f"{base}/model.safetensors")
    save_file({key: 2 * value for key, value in weights.items()}, file, {"format": "pt"})
    assert local.launch(own).computed == 1


def test_a_head_that_would_be_dropped_is_refused():
    saved()
    weights = load_file(file := "rm/model.safetensors") | {"lm_head.weight": torch.ones(1)}
    save_file(weights, file, {"format": "pt"})
    score(Reply("a"))
    save_file(weights | {"v_head.summary.weight": torch.ones(1)}, file, {"format": "pt"})
    with pytest.raises(TrackerError, match=r"does not use, such as v_head\.summary\.weight"):
        score(Reply("a"))


def test_a_model_that_does_not_fit_is_refused_and_bfloat16_halves_it(local, monkeypatch):
    save_tiny("lm")
    model, _ = saved()
    exact = score(Reply("a"))
    with monkeypatch.context() as patch:
        room = SimpleNamespace(available=3 * model.num_parameters())
        patch.setattr("psutil.virtual_memory", lambda: room)
        with pytest.raises(TrackerError, match=r'does not fit in memory.*dtype = "bfloat16"'):
            score(Reply("a"))
        assert 0 < abs(score(Reply("a"), dtype="bfloat16") - exact) < 0.2
    both = write("s.json", spec(dtype=["float32", "bfloat16"]))
    assert (local.launch(both).computed, local.launch(both).reused) == (2, 2)
