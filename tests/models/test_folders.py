"""Models as training leaves them in folders: each is read as what it is, or refused by cause."""

import shutil
from pathlib import Path

import peft
import pytest
import torch
import transformers as hf
from safetensors.torch import save_file

from tests.models.test_templates import template
from tests.models.test_transformers import spec
from tests.support.instruments import edit
from tests.support.models import assert_plain, plain, read, save_tiny, tiny
from tests.support.user import write
from tracker import TrackerError
from tracker.models import loading
from tracker.models.local import LocalReader


def scenes(model, **reader):
    return spec(model, **reader) | {"instrument": "scenes.toml"}


def save_adapter(folder, base="base", **more):
    """Returns the tuned model, with an adapter that changes it."""
    model, tokenizer = tiny()
    config = peft.LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False, **more)
    tuned = peft.get_peft_model(model, config).eval()
    tuned.peft_config["default"].base_model_name_or_path = base
    tuned.save_pretrained(folder, save_embedding_layers=False)
    return tuned, tokenizer


def assert_read_as(user, run, pair):
    joined = "reader_outputs JOIN reader_calls USING (run_id, item_id, frame, sample)"
    for row in user.rows(f"SELECT * FROM {joined} WHERE run_id = '{run}'")[::9]:
        assert row["logprob"] == pytest.approx(
            plain(*pair, row["context"], row["answer"]), abs=1e-4
        )


def test_an_adapter_is_applied_once_and_its_base_is_part_of_the_identity(local):
    save_tiny("base")
    tuned = save_adapter("alone")
    shutil.copytree("base", "both"), shutil.copytree("alone", "both", dirs_exist_ok=True)
    base, alone, both = local.launch(scenes(["base", "alone", "both"])).run_ids
    for run in alone, both:
        assert_read_as(local, run, tuned)
    assert len({row["mean_pmass"] for row in local.rows("SELECT * FROM instrument_runs")}) == 2
    assert [local.api.show(run)["base_model"] for run in (base, alone)] == [None, "base"]
    assert local.api.show(alone)["device"] == "cpu"
    (checked,) = local.json("verify", alone, "--model", "alone", "--model", "base", "--mlflow=off")
    assert checked["result"] == "confirmed" and "items again" in checked["how"]

    save_tiny("base", rms_norm_eps=0.1)
    assert local.launch(scenes("alone")).run_ids != [alone]
    shutil.move("base", "moved")
    edit("alone/adapter_config.json", '"base"', '"/elsewhere/base"')
    assert "reader.base_model" in local.launch(scenes("alone")).runs["error"][0]
    assert local.launch(scenes("alone", base_model="moved")).computed == 1


def test_an_adapter_that_fits_in_part_is_refused(local):
    save_tiny("base", num_hidden_layers=3), save_adapter("tuned")
    assert "does not fit the model" in local.launch(scenes("tuned")).runs["error"][0]


def test_weights_that_would_go_unused_are_named(local, capsys):
    tuned, _ = save_adapter(f"{save_tiny('outer')}/tuned")
    edit("outer/config.json", '"num_hidden_layers": 2', '"num_hidden_layers": 1')
    assert local.launch(scenes("outer")).computed == 1
    said = capsys.readouterr().err
    assert "without the adapter in its folder tuned" in said and "such as model.layers.1." in said

    weights = {
        k.replace(".base_layer", ""): v for k, v in tuned.get_base_model().state_dict().items()
    }
    save_file({k: v.clone() for k, v in weights.items()}, f"{save_tiny('mixed')}/model.safetensors")
    assert "merge_and_unload" in local.launch(scenes("mixed")).runs["error"][0]


def classifier(folder):
    model, tokenizer = tiny(tie_word_embeddings=True)
    hf.AutoModelForSequenceClassification.from_config(model.config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


FIRST_WORD_OF_SYSTEM = """{% for m in messages %}
{{ m.content.split(' ')[0] if m.role == 'system' else m.content }}
{% endfor %}"""


def with_template(folder):
    write(f"{save_tiny(folder)}/chat_template.jinja", template("gemma"))


def cut_short(folder):
    weights = Path(save_tiny(folder), "model.safetensors")
    weights.write_bytes(weights.read_bytes()[:9999])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (classifier, "not a causal language model, but a LlamaForSequenceClassification"),
        (lambda f: hf.T5Config().save_pretrained(f), "but an encoder with a decoder"),
        (lambda f: tiny()[0].save_pretrained(f), "has no tokenizer. Save that of the model"),
        (lambda f: Path(save_tiny(f), "model.safetensors").unlink(), "has no weights"),
        (cut_short, "damaged or cut short"),
        (with_template, "Remove reader.system"),
        (lambda f: save_tiny(f"{f}/checkpoint-5"), "checkpoint-5?"),
        (lambda f: write(f"{save_tiny(f)}/adapter_config.json", {}), "no adapter's weights"),
        (
            lambda f: write(f"{save_tiny(f)}/adapter_config.json", {"task_type": "SEQ_CLS"}),
            "SEQ_CLS",
        ),
        (lambda f: write(f"{save_tiny(f)}/adapter_model.safetensors", ""), "but no adapter_config"),
        (
            lambda f: (save_adapter(f, save_tiny("base")), write(f"{f}/chat_template.jinja", "x")),
            "has a chat template but no tokenizer",
        ),
        (
            lambda f: write(f"{save_tiny(f)}/chat_template.jinja", FIRST_WORD_OF_SYSTEM),
            "cuts the system message short",
        ),
    ],
    ids=range(12),
)
def test_a_dry_run_names_what_would_stop_a_folder_from_being_read(local, make, words):
    make("model")
    path = write("s.yaml", scenes("model", system="Be brief."))
    said = " ".join(local("launch", path, "--dry-run", status=1).stdout.split())
    assert "1 run would fail" in said and words in said
    assert words in local.launch(path).runs["error"][0]


def multimodal(name, **text):
    language, tokenizer = tiny(**text)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    vision = sizes | {"num_attention_heads": 1, "image_size": 16, "patch_size": 8}
    config = hf.AutoConfig.for_model(
        name, text_config=language.config.to_dict(), vision_config=vision
    )
    return hf.AutoModelForImageTextToText.from_config(config).eval(), tokenizer


def test_a_model_that_also_takes_images_is_read_under_its_processors_template():
    model, tokenizer = multimodal("mistral3", architecture="mistral")
    tokenizer.chat_template = None
    model.save_pretrained("model"), tokenizer.save_pretrained("model")
    write("model/chat_template.json", {"chat_template": template("mistral")})
    readings = read(loading.load("model", None, "float32", "cpu"))
    assert "[/INST] Answer:" in readings[0].context
    assert_plain((model, tokenizer), readings)


def test_a_nested_config_still_bounds_the_length():
    with pytest.raises(TrackerError, match="sees 20 at most"):
        read(multimodal("gemma3", architecture="gemma3_text", max_position_embeddings=20))


def test_mistrals_own_tokenizer_is_not_asked_for(monkeypatch):
    save_tiny("model")
    asked, real = [], hf.AutoTokenizer.from_pretrained
    monkeypatch.setattr(
        hf.AutoTokenizer, "from_pretrained", lambda *a, **k: asked.append(k) or real(*a, **k)
    )
    loading.load("model", None, "float32", "cpu")
    assert [options["mistral_format"] for options in asked] == [False]


def test_a_4_bit_model_is_read(local, monkeypatch):
    save_tiny("whole", hidden_size=64, intermediate_size=64, head_dim=16, initializer_range=0.05)
    four = hf.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    model = hf.AutoModelForCausalLM.from_pretrained(
        "whole", quantization_config=four, device_map="cpu"
    )
    model.save_pretrained("small"), tiny()[1].save_pretrained("small")
    free = type("Memory", (), {"available": 10**6, "total": 10**10})  # float32 takes 1.7 MB
    monkeypatch.setattr("psutil.virtual_memory", lambda: free)
    whole, small = local.launch(scenes(["whole", "small"])).runs.to_dict("records")
    assert "does not fit" in whole["error"] and small["status"] == "finished"
    joined = "reader_outputs JOIN reader_calls USING (run_id, item_id, frame, sample)"
    row = local.rows(f"SELECT * FROM {joined}")[0]
    assert row["logprob"] == pytest.approx(
        plain(model, tiny()[1], row["context"], row["answer"]), abs=0.02
    )


def test_gpus_are_emptied_first_and_shared_where_one_is_too_small(monkeypatch):
    free = [1e9, 1e9]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: free.__setitem__(slice(2), [8e9, 8e9]))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free[device.index], 8e9))
    assert [loading.place("m", size, "float32", "auto") for size in (5e9, 12e9)] == [
        "cuda:0",
        "auto",
    ]
    for size, device in (12e9, "cuda:1"), (20e9, "auto"):
        with pytest.raises(TrackerError, match="does not fit"):
            loading.place("m", size, "float32", device)


@pytest.mark.slow("postgresql")
def test_a_change_that_leaves_the_questions_alone_uses_the_stored_readings(user, monkeypatch):
    (first,) = user.launch(path := write("s.yaml", spec(save_tiny("model")))).run_ids
    with monkeypatch.context() as patch:
        patch.setattr(LocalReader, "read", None)
        write("habits.toml", Path("habits.toml").read_text() + 'notes = "Second draft."')
        assert user.json("launch", path, "--dry-run")[0]["action"] == "rescore"
        noted = user.launch(path)
        assert list(noted.runs["source_run_id"]) == [first]
        edit("habits.csv", "planning,-1", "planning,1")
        rekeyed = user.launch(path, set={"audit.min_pmass": 0})
        assert rekeyed.computed == 1
    user.api.void(rekeyed.run_ids)
    assert user.launch(path, set={"audit.min_pmass": 0}).runs["source_run_id"][0] is None
    edit("habits.csv", "long task", "short task")
    assert user.launch(path).runs["source_run_id"][0] is None


def test_reader_keys_that_have_no_effect_are_named(local):
    path = write("s.yaml", spec(save_tiny("model"), seed=[1, 2], revision="v2", base_model="b"))
    said = local("launch", path, "--dry-run").stderr
    assert all(f"reader.{key} has no effect" in said for key in ("seed", "revision", "base_model"))
