"""Steering, adapters and checkpoints of a tiny model."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from gguf import GGUFWriter
from peft import LoraConfig, get_peft_model
from safetensors.numpy import load, save_file

from tests.support.instruments import edit
from tests.support.models import ASKED, assert_plain, read, save_tiny, tiny
from tests.support.user import User, write
from tracker.engine.instruments.readings import Asking
from tracker.execution import launch
from tracker.models import loading, steering, vectors
from tracker.models.local import LocalReader

PAIRS = "Positive;Negative\nI like it;I hate it\nGood day;Bad day\n"
LENIENT = {"min_pmass": 0, "min_correlation": -1, "max_same_answer": 1}


def spec(reader=(), **keys):
    reader = {"type": "transformers", "model": "base"} | dict(reader)
    return {"instrument": "habits.toml", "reader": reader, "audit": LENIENT} | keys


def logprobs(user, run):
    query = (
        f"SELECT logprob FROM reader_outputs WHERE run_id = '{run}' ORDER BY item_id, frame, "
        "position"
    )
    return [row["logprob"] for row in user.rows(query)]


def adapter(folder, seed, **more):
    model, _ = tiny()
    torch.manual_seed(seed)
    wrapped = get_peft_model(
        model, LoraConfig(r=2, init_lora_weights=False, task_type="CAUSAL_LM", **more)
    )
    for name, weight in wrapped.named_parameters():
        weight.data += 0.1 * ("modules_to_save" in name)
    wrapped.save_pretrained(folder)


@pytest.fixture
def loads(monkeypatch):
    seen, real = [], loading.load
    monkeypatch.setattr(loading, "load", lambda *given: seen.append(given) or real(*given))
    return seen


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "bloom"])
@pytest.mark.parametrize("think_tokens", [0, 3])
def test_a_steered_reading_equals_a_plain_pass_with_the_same_hook(architecture, think_tokens):
    model, _ = pair = tiny(architecture)
    before, vector = read(pair, think_tokens=think_tokens), vectors.random_vector([0, 1], 32, 1)
    reader = steering.SteeredReader(LocalReader(*pair), model, vector, 4.0, -0.5)
    readings = sorted(
        each for part in reader.read(ASKED, Asking(think_tokens=think_tokens)) for each in part
    )
    assert read(pair, think_tokens=think_tokens) == before
    assert np.abs(np.subtract(readings[0].lp, before[0].lp)).max() > 0.01
    for layer, block in enumerate(
        model.model.layers if architecture == "llama" else model.transformer.h
    ):
        added = -2 * torch.tensor(vector[layer])
        block.register_forward_hook(
            lambda _, __, out, a=added: (
                (out[0] + a, *out[1:]) if isinstance(out, tuple) else out + a
            )
        )
    assert_plain(pair, readings)


def test_a_vector_is_the_mean_difference_and_its_dose_has_the_stated_divergence():
    model, tokenizer = tiny()
    pairs = [["I like it", "I hate it a lot"], ["Good", "Bad"]]
    vector = steering.from_pairs(model, tokenizer, pairs, [0])

    def run(text):
        return model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True)

    difference = sum(
        run(a).hidden_states[1][0, -1] - run(b).hidden_states[1][0, -1] for a, b in pairs
    )
    np.testing.assert_allclose(vector[0], (difference / difference.norm()).detach(), atol=1e-5)
    p = run(steering.NEUTRAL_TEXT).logits[0].log_softmax(-1)
    with steering.steered(model, vector, steering.calibrate(model, tokenizer, vector, 0.5)):
        q = run(steering.NEUTRAL_TEXT).logits[0].log_softmax(-1)
    assert (p.exp() * (p - q)).sum(-1).quantile(0.95).item() == pytest.approx(0.5, rel=0.02)


def test_a_sweep_of_doses_and_personas_loads_once_and_dose_0_is_the_untreated_run(postgres, loads):
    user = User(postgres.new_database())
    save_tiny("base")
    write("kind.csv", PAIRS)
    own = spec(
        steering={"pairs": "kind.csv", "dose": [-1, 0, 1]}, personas={"none": "", "p": "Be kind."}
    )
    runs = user.launch(own).runs
    assert len(runs) == 6 and len(loads) == 1 and not runs["error"].any()
    untreated = user.value("SELECT run_id FROM instrument_runs WHERE dose = 0 AND persona = 'none'")
    assert user.launch(spec()).run_ids == [untreated]
    fresh = User("fresh.db")
    assert logprobs(user, untreated) == logprobs(fresh, fresh.launch(spec()).run_ids[0])
    verified = user.api.verify(mlflow="off", folders="base")
    assert set(verified["how"]) == {"rescored, and read 3 of 6 items again"}
    assert set(verified["result"]) == {"confirmed"}

    steered = user.value("SELECT run_id FROM instrument_runs WHERE dose = 1 AND persona = 'none'")
    Path("kind.csv").unlink()
    keys = {"reader.model": "base", "steering.dose": [1, 2]}
    same, stronger = user.api.launch(from_run=steered, set=keys, mlflow="off").run_ids
    assert same == steered and user.api.files(stronger) == user.api.files(steered)

    content = user.api.files(steered)["steering.safetensors"]
    Path("v.safetensors").write_bytes(content)
    writer = GGUFWriter("v.gguf", "controlvector")
    writer.add_tensor("direction.1", load(content)["layer.1"])
    (
        writer.write_header_to_file(),
        writer.write_kv_data_to_file(),
        writer.write_tensors_to_file(),
        writer.close(),
    )
    (from_file,) = user.launch(spec(steering={"vector": ["v.safetensors", "v.gguf"]})).run_ids
    assert logprobs(user, from_file) == logprobs(user, steered)


def balanced(user):
    """Save the tiny model with no liking for a digit in any frame, so that it passes a
    lenient audit.
    """
    model, tokenizer = tiny()
    with torch.no_grad():
        usual = {}
        for row in user.rows("SELECT frame, context FROM reader_calls"):
            ids = tokenizer(row["context"], add_special_tokens=False, return_tensors="pt")
            state = model.model(**ids).last_hidden_state[0, -1]
            usual[row["frame"]] = usual.get(row["frame"], 0) + state
        basis = torch.linalg.qr(torch.stack(list(usual.values())).T).Q
        digits, weights = tokenizer.convert_tokens_to_ids(list("12345")), model.lm_head.weight
        weights[digits] = 3 * (weights[digits] - weights[digits] @ basis @ basis.T)
    model.save_pretrained("base")
    return model, tokenizer


def planted(model, tokenizer, user):
    """The direction in which layer 0's output raises the first dimension's contrast above
    the other's.
    """
    added = torch.zeros(32, requires_grad=True)
    model.model.layers[0].register_forward_hook(lambda _, __, out: out + added)
    query = """SELECT c.context, c.frame, i.sign, i.dimension FROM reader_calls c
        JOIN instrument_items i USING (item_id, frame)"""
    for row in user.rows(query):
        ids = tokenizer(row["context"], add_special_tokens=False, return_tensors="pt").input_ids
        lp = model(ids, logits_to_keep=1).logits[
            0, -1, tokenizer.convert_tokens_to_ids(list("12345"))
        ]
        turn = (
            row["sign"]
            * (1 if row["dimension"] == "planning" else -1)
            * (-1 if row["frame"] in ("inverted", "negated") else 1)
        )
        (turn * lp @ torch.arange(-2.0, 3)).backward()
    return added.grad.numpy()


def test_a_planted_direction_beats_its_controls_and_random_ones_do_not(local):
    save_tiny("base")
    edit("habits.csv", ",-1", ",1")  # so few reversed items would fail the audit by chance
    (first := User("first.db")).launch(spec())
    save_file({"layer.0": planted(*balanced(first), first)}, "planted.safetensors")
    keys = {
        "vector": "planted.safetensors",
        "dose": [-1, 0, 1],
        "kl": 1e-4,
        "targets": {"Planning": 1},
    }
    local.launch(spec(steering=keys))
    assert "no controls, so no effect is claimed" in " ".join(
        local("compare", "effects").output.split()
    )
    assert local.launch(spec(steering=keys | {"controls": 19})).computed == 38
    (row,) = local.json("compare", "effects", "--table", "steering", "--plot", "e.png")
    assert (row["n_controls"], row["n_as_well"], row["p"]) == (19, 0, 0.05) and row[
        "selectivity"
    ] > 0
    assert len(local.json("compare", "effects")) == 4 and Path("e-habits-doses.png").exists()

    save_file(
        {"layer.0": np.random.default_rng(0).normal(size=32).astype("f4")}, "random.safetensors"
    )
    assert (
        local.launch(
            spec(steering=keys | {"vector": "random.safetensors", "controls": 19})
        ).computed
        == 2
    )
    assert {
        r["vector"]: r["p_uncorrected"] <= 0.05
        for r in local.json("compare", "effects", "--table", "steering")
    } == {"planted": True, "random": False}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"steering": {"vector": "wide.safetensors"}}, "width is 48, and this model's is 32"),
        ({"steering": {"pairs": "kind.csv", "layers": [1, 2]}}, "there is no layer 2"),
        ({"steering": {"vector": "v.pt"}}, "can run code"),
        (
            {"steering": {"pairs": "kind.csv", "targets": {"planing": 1}}},
            "Did you mean 'planning'?",
        ),
        ({"steering": {"pairs": "kind.csv", "controls": 3}}, "needs steering.targets"),
        ({"reader": {"adapter": "out/checkpoint-*"}}, "matches no folder"),
        (
            {
                "reader": {"type": "openai", "base_url": "http://127.0.0.1:1/v1"},
                "steering": {"pairs": "kind.csv"},
            },
            'needs reader.type = "transformers"',
        ),
    ],
)
def test_a_bad_treatment_is_refused_before_any_reading(local, loads, keys, message):
    save_tiny("base")
    write("kind.csv", PAIRS), write("v.pt", "x")
    save_file({"layer.0": np.ones(48, "f4")}, "wide.safetensors")
    assert message in local.refused("launch", write("s.json", spec(**keys)))
    assert not loads


def test_adapters_share_their_base_and_leave_it_as_it_was(local, loads):
    save_tiny("base")
    for seed, step in enumerate([20, 100]):
        adapter(f"out/checkpoint-{step}", seed)
    adapter("heavy", 3, modules_to_save=["norm"])
    names = ["out/checkpoint-20", "out/checkpoint-100", ""]
    runs = local.launch(spec({"adapter": ["out/checkpoint-*", ""]})).run_ids
    assert len(loads) == 1
    runs += local.launch(spec({"adapter": ["heavy", ""], "answer_style": "labels"})).run_ids
    assert len(loads) == 3
    alone = User("alone.db")
    for run, name, style in zip(
        runs, [*names, "heavy", ""], ["digits"] * 3 + ["labels"] * 2, strict=True
    ):
        reader = {"model": name, "base_model": "base"} if name else {}
        assert logprobs(
            alone, alone.launch(spec(reader | {"answer_style": style})).run_ids[0]
        ) == logprobs(local, run)
    # A later checkpoint that is launched alone begins a series of its own, and so is another run.
    ours, theirs = (
        each.rows("SELECT identity, step FROM runs JOIN instrument_runs USING (run_id)")
        for each in (local, alone)
    )
    assert [row["step"] for row in theirs if row not in ours] == [100]
    rows = local.json("compare", "effects", "--where", "answer_style = 'digits'", "--plot", "e.png")
    assert [(row["treatment"], row["adapter"]) for row in rows[::2]] == [
        ("step 20", names[0]),
        ("step 100", names[1]),
    ]
    assert local.api.pull("alone.db")["aliases"] == 4


def test_checkpoints_are_compared_with_their_first_and_keep_their_paths(local):
    for n, folder in enumerate(
        ["a/checkpoint-1", "a/checkpoint-2", "b/checkpoint-1", "b/checkpoint-2"]
    ):
        save_tiny(folder, initializer_range=0.2 + n / 50)
    local.launch(spec({"model": "*/checkpoint-*"}))
    pairs = [(row["treatment"], row["baseline"]) for row in local.json("compare", "effects")[::2]]
    assert pairs == [("a, step 2", "a, step 1"), ("b, step 2", "b, step 1")]


def test_another_training_in_the_same_folder_is_no_baseline(local):
    for steps in (1, 2), (5, 6):
        shutil.rmtree("out", ignore_errors=True)
        for step in steps:
            save_tiny(f"out/checkpoint-{step}", initializer_range=0.2 + step / 50)
        local.launch(spec({"model": "out/checkpoint-*"}))
    save_tiny("out/checkpoint-7")
    assert local.launch(spec({"model": "out/checkpoint-*"})).computed == 1
    rows = local.json("compare", "effects")[::2]
    pairs = sorted((row["treatment"][-6:], row["baseline"][-6:]) for row in rows)
    assert pairs == [("step 2", "step 1"), ("step 6", "step 5"), ("step 7", "step 5")]


def test_a_shown_spec_launches_as_its_steered_run_unless_the_folder_has_changed(local):
    save_tiny("base")
    pairs = write("kind.csv", PAIRS)
    (run,) = local.launch(spec(steering={"pairs": pairs, "kl": 0.01})).run_ids
    assert local.launch(local.api.show(run)["spec"]).run_ids == [run]
    again = "launch", "--from", run, "--mlflow", "off", "--set", "steering.dose=2"
    assert "sha256" not in (said := local(*again).output) and "no effect" not in said
    save_tiny("base", initializer_range=0.1)
    assert "no longer holds the model of that run" in local.refused(*again)


def test_logs_are_no_part_of_a_model_and_its_templates_are(local):
    save_tiny("base")
    first = local.launch(spec()).run_ids
    write("base/eval_results.json", {"loss": 1})
    assert local.launch(spec()).run_ids == first
    write("base/additional_chat_templates/default.jinja", "{{ messages[-1].content }}")
    assert local.launch(spec()).run_ids != first


def test_a_folder_that_changes_after_planning_is_noticed(local, monkeypatch):
    save_tiny("base"), save_tiny("later", initializer_range=0.1)
    real = launch.execute
    monkeypatch.setattr(
        launch,
        "execute",
        lambda *given: shutil.copy("later/model.safetensors", "base") and real(*given),
    )
    assert "has changed since the launch was planned" in local.launch(spec()).runs["error"][0]
