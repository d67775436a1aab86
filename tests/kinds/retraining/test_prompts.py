"""A retrained model gets its prompts as they were written, and a reward gets their columns."""

import json
from pathlib import Path

import pandas as pd
import pytest
from transformers import AutoTokenizer

from tests.support.models import save_tiny
from tests.support.user import write
from tracker import TrackerError
from tracker.kinds.retraining.learners import prompts
from tracker.models import sampling
from tracker.specs.planning import Planning

CHATS = [
    [{"role": "user", "content": "Say 'hello'."}],
    [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Name a soup."}],
]


def spec(**model):
    own = {"type": "transformers", "model": "m", "max_tokens": 2} | model
    groups = {"a": {"reward": {"type": "length", "target": 1}}}
    return {"rounds": 0, "samples": 4, "keep": "none", "model": own, "groups": groups}


def saved(frame, suffix):
    path = f"prompts.{suffix}"
    if suffix.startswith("json"):
        frame.to_json(path, orient="records", lines=suffix == "jsonl")
    else:
        getattr(frame, f"to_{suffix}")(path, index=False)
    return path


def table(given, whole=False):
    return prompts.table_of(given, "prompts", Planning(Path(), None, {}, "model"), whole)


@pytest.fixture
def asked(monkeypatch):
    """The texts that the model was given."""
    tokenizer, seen, real = AutoTokenizer.from_pretrained(save_tiny("m")), set(), sampling.draw

    def draw(model, given, *more):
        seen.update(tokenizer.decode(list(tokens)) for tokens in given)
        return real(model, given, *more)

    monkeypatch.setattr(sampling, "draw", draw)
    return tokenizer, seen


def test_messages_are_rendered_as_messages(local, asked):
    tokenizer, seen = asked
    local.launch(spec(prompts=pd.DataFrame({"prompt": CHATS})))
    assert seen == {
        tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
        for chat in CHATS
    }
    stored = local.rows("SELECT DISTINCT prompt FROM retraining_samples ORDER BY 1 DESC")
    assert [json.loads(row["prompt"]) for row in stored] == CHATS


@pytest.mark.parametrize("suffix", ["jsonl", "json", "parquet", "csv"])
@pytest.mark.parametrize("given", [CHATS, ["Q: so, what?\nA:\n\n", " [{1}] "]], ids=range(2))
def test_every_format_gives_the_prompts_exactly(suffix, given):
    found = table(saved(pd.DataFrame({"prompt": given}), suffix)).texts["prompt"]
    assert found == [each if isinstance(each, str) else json.dumps(each) for each in given]


def test_a_plain_prompt_keeps_its_ends(local, asked):
    local.launch(spec(prompts=write("p.jsonl", '{"prompt": " Q: a\\nA:\\n\\n"}'), chat=False))
    assert asked[1] == {" Q: a\nA:\n\n"}


@pytest.mark.parametrize(
    ("chat", "keys", "words"),
    [
        (CHATS[0], {"chat": False}, "needs a model's chat template"),
        (CHATS[1], {"system": "Be long."}, "and so has model.system"),
        ([*CHATS[0], {"role": "assistant", "content": "Hi"}], {}, "no reply is due"),
        (
            [{"from": "human", "value": "Hi"}],
            {},
            'row 1, column prompt: each message needs a "role"',
        ),
        ([{"role": "user", "content": [{"type": "image"}]}], {}, "that is text"),
    ],
    ids=range(5),
)
def test_messages_that_would_not_arrive_are_refused(local, chat, keys, words):
    save_tiny("m"), write("p.jsonl", json.dumps({"prompt": chat}))
    said = local.refused("launch", write("s.json", spec(prompts="p.jsonl", **keys)))
    assert words in " ".join(said.split())


@pytest.mark.parametrize("suffix", ["jsonl", "json", "parquet", "csv"])
def test_other_columns_keep_their_names_and_types(suffix):
    columns = {"Answer": ["42", "x"], "level": [1, 2], "weight": [0.5, 1.5]}
    if suffix != "csv":
        columns |= {"Answer": ["42", "007"], "tests": [[1], [2, 3]], "meta": [{"a": 1}, {"a": 2}]}
    path = saved(pd.DataFrame({"prompt": ["a", "b"]} | columns), suffix)
    assert prompts.other_columns(table(path, whole=True)) == columns
    assert table(path).digest == table(write("bare.csv", "prompt\na\nb\n")).digest


def test_a_repeated_prompt_must_repeat_its_columns():
    with pytest.raises(TrackerError, match="row 3, column prompt repeats an earlier prompt"):
        table(write("p.csv", "prompt,answer\na,1\na,2\n"), whole=True)
