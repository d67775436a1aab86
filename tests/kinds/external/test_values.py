"""The objects that researchers record, and the secrets and sizes that must not be stored."""

import argparse
import collections
import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pydantic
import pytest

from tests.support.user import write
from tracker import InputError
from tracker.kinds.external import values
from tracker.kinds.external.values import as_table, flattened
from tracker.store.journal import folders


def stored(given):
    return flattened(as_table(given, "the results"))


def test_the_configurations_of_a_training_are_stored(local):
    import peft
    import torch
    import transformers

    params = {
        "lora": peft.LoraConfig(r=4, target_modules=["v_proj", "q_proj"]),
        "args": transformers.TrainingArguments("out", use_cpu=True, hub_token="abcDEF123456"),
        "model": transformers.GPT2Config(n_layer=2, own_setting=7),
        "rest": argparse.Namespace(device=torch.device("cpu"), dtype=torch.bfloat16),
        "optimizer": torch.optim.Adam,
        "activation": torch.nn.ReLU(),
        "shape": torch.Size([3]),
    }
    with local.api.record("e", params, mlflow="off") as run:
        run.log(torch.tensor([2]), loss=torch.tensor([1.5], requires_grad=True))
        run.result(score=torch.tensor([[0.5]], dtype=torch.bfloat16), pair=torch.ones(2))
        assert run.check("fine", torch.tensor([True])) is True
    row = local.api.compare("results").iloc[0].to_dict()
    assert (
        row.items()
        >= {
            "lora.target_modules": '["q_proj","v_proj"]',
            "lora.peft_type": "LORA",
            "args.output_dir": "out",
            "model.own_setting": 7,
            "rest.device": "cpu",
            "rest.dtype": "torch.bfloat16",
            "optimizer": "torch.optim.adam.Adam",
            "activation": "ReLU()",
            "shape": "[3]",
            "score": 0.5,
            "pair": "[1.0,1.0]",
        }.items()
    )
    assert local.rows("SELECT step, value FROM run_metrics") == [{"step": 2, "value": 1.5}]
    assert b"abcDEF123456" not in Path(local.url).read_bytes()


def test_labels_are_kept():
    class Settings(pydantic.BaseModel):
        lr: float = 0.1

    table = pd.DataFrame({"group": ["young", "old", "old"], "n": [0, 1, 1], "right": [1, 1, 0]})
    for given, expected in [
        (table.groupby("group").right.mean(), {"a.old": 0.5, "a.young": 1}),
        (table.groupby("n").right.sum(), {"a.0": 1, "a.1": 1}),
        (table.groupby(["group", "n"]).right.sum(), {"a.old.1": 1, "a.young.0": 1}),
        (table.groupby("group")[["right"]].sum(), {"a.right.old": 1, "a.right.young": 1}),
        (table.right, {"a": [1, 1, 0]}),
        (pd.Series({"only": pd.NA}), {"a.only": None}),
        (collections.namedtuple("Test", "t p")(2.0, 0.05), {"a.t": 2, "a.p": 0.05}),
        (Settings(), {"a.lr": 0.1}),
        ({0.5: 1, True: 2, None: 3}, {"a.0.5": 1, "a.True": 2, "a.None": 3}),
        ({10, 9, "b"}, {"a": [9, 10, "b"]}),
        (np.dtype("float32"), {"a": "float32"}),
        (np.datetime64("2026-01-02T00:00:00", "ns"), {"a": "2026-01-02T00:00:00.000000000"}),
        (datetime.timedelta(minutes=2), {"a": "0:02:00"}),
    ]:
        assert stored({"a": given}) == expected
    with pytest.raises(InputError, match="same name"):
        stored({"a": table.set_index("group").right})


def test_a_plain_class_gives_its_settings():
    class Config:
        epochs = 3

        def __init__(self):
            self.lr, self._cache = 0.1, {}

    assert as_table(Config(), "the parameters", described=True) == {"epochs": 3, "lr": 0.1}


def test_log_takes_its_step_and_values_as_other_trackers_do(local, capsys):
    with local.api.record("e", mlflow="off") as run:
        run.log(loss=0.0)
        run.log(1, loss=np.array([1.0]))
        run.log(2, {"loss": 2, "norm": None})
        run.log({"loss": 4.0}, step=4), run.log({"loss": 5.0}), run.log({"loss": 7.0}, 7)
        run.log({"step": 9, "loss": 9.0}), run.log(step=10, loss=10)
        run.log(3, {"train": {"loss": 3.0}}, by=pd.Series({"old": 3.0}))
        run.log(pd.Series({"loss": 12.0}), step=12)
        with pytest.raises(InputError, match="with names"):
            run.log("loss", 0.5, step=3)
    points = local.rows("SELECT key, step, value FROM run_metrics")
    assert all(point["step"] == point["value"] for point in points)
    assert collections.Counter(p["key"] for p in points) == {
        "loss": 9,
        "train.loss": 1,
        "by.old": 1,
    }
    assert "norm is None at step 2" in capsys.readouterr().err


def test_what_is_too_large_is_refused_before_it_is_copied(monkeypatch):
    class Huge(np.ndarray):
        def tolist(self):
            pytest.fail("the array was copied")

    huge = np.broadcast_to(0.0, (10**5, 10**5)).view(Huge)
    monkeypatch.setattr(values, "MOST_VALUES", 5000)
    nested = [[[0] * 1000] * 1000] * 1000
    for given in huge, nested, range(10**12), "x" * 10**6, pd.Series(np.zeros(10**6)):
        with pytest.raises(InputError, match="x is longer than"):
            stored({"x": given})
        with pytest.raises(InputError, match=r"one number|x is longer than"):
            values.as_points({"x": given})


def test_no_secret_reaches_a_journal_the_history_or_mlflow(local, mlflow):
    key = "sk-SECRET0123456789abcdefgh"
    params = {"hf_token": "hf_SECRET-1", "db": "postgresql://u:SECRET@h/x", "max_tokens": 5}
    more = {"tags": {"api_key": "SECRET"}, "note": f"with {key}"}
    with (
        pytest.raises(OSError),
        local.api.record("e", params | {"eos_token": "</s>"}, **more) as run,
    ):
        run.log(0, {f"usage/{key}": 1}), run.result(openai={"api_key": "SECRET"}, url=f"/{key}")
        run.check(f"answers {key}", True, password="SECRET"), run.attach(write("f", "x"), key)
        run.attach(write("config.yaml", f"lr: 0.1\napi_key: {key}\n"))
        (journal,) = folders.find(local.url, folders.OPEN)
        assert "SECRET" not in journal.read_text() and not journal.stat().st_mode & 0o077
        raise OSError(f"refused {key}")
    assert local.api.files(run.id)["config.yaml"] == b"lr: 0.1\napi_key: ***\n"
    local.api.record("e", name=key).finish()
    for file in local.url, ".tracker/mlflow.db":
        assert b"SECRET" not in Path(file).read_bytes()
    assert local.api.show(run.id)["name"] == (
        "hf_token=*** db=postgresql://u:***@h/x max_tokens=5 eos_token=</s>"
    )


@pytest.mark.parametrize("name", ["slurm-12.out", "stderr.txt", "a.json", "run.sh", "notes"])
def test_a_key_is_masked_in_any_attached_text(name):
    text = 'export OPENAI_API_KEY=sk-FAKE0123456789abcdefgh\n"api_key": "FAKE0123456789abcdef"\n'
    assert values.without_secrets(name, text.encode()) == (
        b'export OPENAI_API_KEY=***\n"api_key": "***"\n'
    )


def test_attached_code_data_and_binary_files_are_not_spoiled():
    for name, content in {
        "train.py": b"client = OpenAI(api_key=args.api_key)\r\npassword = input()\r\n",
        "answers.csv": b'text\n"my password: hunter2 caf\xe9"\n',
        "weights.bin": b"\0\xff sk-FAKE0123456789abcdefgh",
    }.items():
        assert values.without_secrets(name, content) == content


def test_a_log_that_is_not_committed_shares_its_step_with_the_next(local):
    with local.api.record("e", mlflow="off") as run:
        run.log({"a": 1.0}, commit=False), run.log({"b": 1.0}), run.log({"c": 1.0}, commit=True)
    points = local.rows("SELECT key, step FROM run_metrics ORDER BY key")
    assert [tuple(point.values()) for point in points] == [("a", 0), ("b", 0), ("c", 1)]
