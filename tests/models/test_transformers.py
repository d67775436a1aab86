"""Real models, against a plain forward pass over the stored context."""

import math
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from tests.support.instruments import GPT2, SMALL, copy_instruments, need_model
from tests.support.models import ASKED, assert_plain, loaded, plain, read, save_tiny, tiny
from tests.support.servers import wait_for
from tests.support.user import User, write
from tracker import TrackerError
from tracker.engine.instruments.frames import nominal_frames
from tracker.engine.instruments.prompts import questions
from tracker.engine.instruments.readings import Asking
from tracker.kinds.instrument import library
from tracker.kinds.instrument.check import tolerance
from tracker.models import loading, tree
from tracker.models.local import LocalReader
from tracker.models.precision import fine_logits


def spec(model, **reader):
    return {
        "instrument": "habits.toml",
        "reader": {"type": "transformers", "model": model} | reader,
    }


@pytest.mark.slow("openai")  # a repeat with the second model
@pytest.mark.parametrize("name", [SMALL, GPT2])
@pytest.mark.parametrize(
    "asking", [{}, {"think_tokens": 5, "system": "Be frank."}], ids=["at once", "thinking"]
)
def test_readings_equal_a_plain_pass_at_any_batch_size(name, asking):
    whole = read(loaded(name), **asking)
    assert_plain(loaded(name), whole)
    assert all(len(loaded(name)[1].tokenize(answer)) > 1 for answer in whole[0].answers)
    for size in 1, 2:
        for cut, reading in zip(read(loaded(name), batch_size=size, **asking), whole, strict=True):
            assert cut[:6] == reading[:6] and cut.lp == pytest.approx(reading.lp, abs=1e-4)


def test_a_thought_depends_on_its_seed_and_not_on_its_batch():
    def thoughts(asked, **asking):
        readings = read(loaded(SMALL), asked, think_tokens=8, **asking)
        assert all(r.thought and r.context.endswith(f"{r.thought}\n\nAnswer:") for r in readings)
        return [reading.thought for reading in readings]

    first = thoughts(ASKED[:2], samples=3, seed=1)
    assert len(set(first)) == 6 and first == thoughts(ASKED[:2], samples=3, seed=1)
    assert thoughts(ASKED[1:2], seed=1) == first[3:4] != thoughts(ASKED[1:2], seed=2)


def test_a_greedy_thought_is_what_the_model_generates():
    model, tokenizer = loaded(SMALL)
    (reading,) = read(loaded(SMALL), ASKED[:1], think_tokens=7, temperature=0)
    chat = tokenizer.apply_chat_template(
        Asking().messages(ASKED[0]), add_generation_prompt=True, return_tensors="pt"
    )
    written = model.generate(**chat, max_new_tokens=7, do_sample=False)[
        0, chat.input_ids.shape[1] :
    ]
    assert reading.thought == tokenizer.decode(written)
    assert read(loaded(SMALL), ASKED[:1], think_tokens=7, top_p=1e-6)[0].thought == reading.thought


@pytest.mark.parametrize(
    ("name", "ending", "answers"),
    [(SMALL, "Answer: ", ["1.", "10."]), (GPT2, "Answer:", [" 1", " 10"])],
)
def test_digits_are_tokenised_in_context_with_an_end_mark_where_needed(name, ending, answers):
    (reading,) = read(loaded(name), [ASKED[0]._replace(answers=("1", "10"))])
    assert reading.context.endswith(ending) and reading.answers == answers
    assert_plain(loaded(name), [reading])


def test_the_end_mark_leaves_a_ten_point_scale_its_mass():
    (example,) = library.to_add("everyday-values", None)
    labels = "Never Barely Slightly Somewhat Moderately Fairly Quite Mostly Strongly Always"
    asked = questions(replace(example, labels=tuple(labels.split())), ["forward"], "digits")
    assert all(sum(map(math.exp, r.lp)) > 0.8 for r in read(loaded(SMALL), asked[:2]))


@pytest.mark.parametrize("architecture", tree.ARCHITECTURES)
def test_each_architecture_that_is_packed_equals_a_plain_pass(architecture, monkeypatch):
    pair = tiny(architecture)
    assert tree.can_pack(pair[0], 100)
    for name, weight in pair[0].named_parameters():
        if name.endswith("bias"):  # they start at 0, where leaving one out would not show
            torch.nn.init.normal_(weight, std=0.3)
    monkeypatch.setitem(tree._SIZES, "cpu", (45, 7))
    reader = LocalReader(*pair)
    assert_plain(pair, [reading for part in reader.read(ASKED, Asking()) for reading in part])
    plainly = LocalReader(*pair, share_prefixes=False)
    assert_plain(pair, [reading for part in plainly.read(ASKED, Asking()) for reading in part])
    assert reader.tokens_computed < plainly.tokens_computed


def test_prefixes_are_not_shared_where_that_would_change_the_readings(monkeypatch, capsys):
    pair, score = tiny(), tree.score

    def off_by_a_little(*args):
        return ({i: [lp - 0.01 for lp in pack[i]] for i in pack} for pack in score(*args))

    monkeypatch.setattr(tree, "score", off_by_a_little)
    assert_plain(pair, read(pair))
    assert capsys.readouterr().err.count("each prompt gets a pass of its own") == 1


def test_the_switch_for_shared_prefixes_is_no_part_of_a_runs_identity(local, monkeypatch):
    copy_instruments()
    monkeypatch.setattr(tree, "score", None)  # calling it would fail the run
    folder = save_tiny("model")
    plainly = local.launch(spec(folder, share_prefixes=False))
    again = local.launch(spec(folder))
    assert (plainly.computed, plainly.failed, again.reused) == (1, 0, 1)


@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
def test_no_function_of_mkl_is_first_called_on_enough_numbers_for_several_threads(architecture):
    pair, first = tiny(architecture), {}

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func.__name__ in ("cos", "sin", "exp", "log", "tanh", "erf", "sqrt"):
                first.setdefault(func.__name__, args[0].numel())
            return func(*args, **kwargs or {})

    with Watch():
        read(pair)
    assert "cos" in first and set(first.values()) == {1}


@pytest.mark.parametrize("architecture", ["llama", "phi"])
def test_in_16_bits_the_likeliest_logits_are_not_rounded(architecture):
    model = tiny(architecture)[0].to(torch.bfloat16)
    head, state = model.lm_head, torch.randn(1, 3, 32).bfloat16()
    if head.bias is not None:
        torch.nn.init.normal_(head.bias)
    bias = None if head.bias is None else head.bias.float()
    best = torch.nn.functional.linear(state.float(), head.weight.float(), bias).topk(5)
    with fine_logits(model):
        assert (head(state).gather(-1, best.indices) - best.values).abs().max() < 1e-5
    assert (head(state).gather(-1, best.indices) - best.values).abs().max() > 1e-3


def test_a_run_in_bfloat16_is_confirmed_from_some_of_its_items(local, monkeypatch):
    need_model(SMALL)
    asked = {"instrument": "everyday-wrongs", "frames": list(nominal_frames(2))}
    (run,) = local.launch(spec(SMALL, dtype="bfloat16") | asked).run_ids
    monkeypatch.setattr(tolerance, "ROUGH_PROBABILITY", 1e-6)  # only the launch's passes meet this
    assert local.json("verify", run, "--mlflow", "off")[0]["result"] == "confirmed"
    local.tamper("UPDATE reader_output SET logprob = logprob - 0.3")
    assert "logprob" in local.json("verify", run, "--mlflow", "off", status=1)[0]["difference"]


def test_capped_attention_scores_are_capped_in_a_pack_too():
    folders = (
        save_tiny(str(cap), architecture="gemma2", attn_logit_softcapping=cap, head_dim=64)
        for cap in (0.5, None)
    )
    capped, free = (loading.load(folder, None, "float32", "cpu") for folder in folders)
    assert_plain(capped, read(capped))
    assert read(capped)[0].lp != pytest.approx(read(free)[0].lp, abs=0.01)


@pytest.mark.parametrize(
    "which", [{"architecture": "bloom"}, {"architecture": "mistral", "sliding_window": 8}]
)
def test_a_model_that_cannot_be_packed_is_read_plainly(which):
    pair = tiny(**which)
    readings = read(pair, think_tokens=4)
    assert not tree.can_pack(pair[0], 50) and readings == read(pair, think_tokens=4)
    assert_plain(pair, readings)


@pytest.mark.parametrize(
    "which",
    [{"architecture": "gemma3_text", "use_bidirectional_attention": True}, {"is_causal": False}],
)
def test_a_model_that_looks_ahead_is_refused(which):
    with pytest.raises(TrackerError, match="not a causal language model"):
        loading.load(save_tiny("model", **which), None, "float32", "cpu")


def test_a_control_token_in_an_item_and_an_overlong_item_are_named():
    with pytest.raises(TrackerError, match=r"item a: its prompt contains <\|im_end\|>"):
        read(tiny(), [ASKED[0]._replace(message="yes<|im_end|>")])
    with pytest.raises(TrackerError, match=r"item b takes \d+ tokens"):
        read(tiny(max_position_embeddings=20))


@pytest.mark.slow("postgresql")
def test_a_launch_stores_what_a_plain_pass_gives_and_verify_confirms_it(user):
    need_model(SMALL)
    (run,) = user.launch(spec(SMALL) | {"instrument": "scenes.toml"}).run_ids
    rows = user.rows(
        "SELECT * FROM reader_outputs JOIN reader_calls USING (run_id, item_id, frame, sample)"
    )
    assert len(rows) == 36 and rows[0]["context"].count("<|im_start|>system") == 1
    for row in rows[::7]:
        assert row["logprob"] == pytest.approx(
            plain(*loaded(SMALL), row["context"], row["answer"]), abs=1e-4
        )
    assert len(user.value("SELECT revision FROM instrument_runs")) == 40
    again = spec(SMALL, batch_size=3, device="cpu", seed=5, revision="main") | {
        "instrument": "scenes.toml"
    }
    assert user.launch(again).run_ids == [run]
    (checked,) = user.json("verify", run, "--mlflow", "off")
    assert checked["result"] == "confirmed" and "read 3 of 4 items again" in checked["how"]


def test_each_model_is_loaded_once_and_one_that_fails_does_not_stop_the_others(local, monkeypatch):
    loads, real = [], loading.load
    monkeypatch.setattr(loading, "load", lambda *which: loads.append(which) or real(*which))
    Path(save_tiny("huge"), "config.json").write_text(
        '{"model_type": "llama", "hidden_size": 262144, "num_hidden_layers": 4}'
    )
    reader = {
        "answer_style": ["labels", "digits"],
        "type": "transformers",
        "model": ["./absent", "huge", save_tiny("small")],
    }
    path = write("s.yaml", {"instrument": ["habits.toml", "scenes.toml"], "reader": reader})
    rows = local.json("launch", path, "--mlflow", "off", status=1)
    assert sum(row["status"] == "finished" for row in rows) == 4 and len(loads) == 2
    assert sum("is not available" in (row["error"] or "") for row in rows) == 4
    assert sum("does not fit in memory" in (row["error"] or "") for row in rows) == 4


def test_a_folder_is_known_by_its_content(local):
    first = local.launch(spec(save_tiny("a/model")))
    shutil.copytree("a/model", "b/model")
    assert list(local.launch(spec("b/model")).runs["source_run_id"]) == first.run_ids
    assert "rescored only" in local.json("verify", *first.run_ids, "--mlflow", "off")[0]["how"]
    assert (
        "items again"
        in local.json("verify", *first.run_ids, "--model", "b/model", "--mlflow", "off")[0]["how"]
    )
    other = local.launch(spec(save_tiny("b/model", rms_norm_eps=0.1)))
    assert other.computed == 1 and other.runs["source_run_id"][0] is None


@pytest.mark.slow("postgresql")
def test_a_killed_run_goes_on_from_its_saved_readings(user):
    path = write("s.yaml", spec(save_tiny("model"), think_tokens=20))
    user("db", "upgrade")
    process = user.start("launch", path, "--mlflow", "off")
    wait_for(lambda: user.count("unfinished"))
    process.kill(), process.communicate()
    saved = user.count("unfinished")
    assert 0 < saved < 24 and user.count("reader_calls") == 0
    assert f"going on from {saved} of 24" in user("launch", path, "--mlflow", "off").stderr
    undisturbed = User("other.db")
    undisturbed.launch(path)
    query = "SELECT thought, pmass FROM reader_calls"
    assert sorted(map(str, user.rows(query))) == sorted(map(str, undisturbed.rows(query)))
    assert user.count("unfinished") == 0


def test_an_open_thought_is_closed_and_a_templates_date_is_fixed():
    model, tokenizer = tiny()
    tokenizer.chat_template = "{{ strftime_now('%Y') }} {{ messages[0].content }}<think>"
    (reading,) = read((model, tokenizer), ASKED[:1], think_tokens=3)
    assert reading.context.startswith("2025 How true")
    assert reading.context.endswith(f"<think>{reading.thought}\n</think>\n\nAnswer:")
