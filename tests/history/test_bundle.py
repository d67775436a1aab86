"""A reviewer's bundle: complete, able to make itself again, and anonymous on request."""

import base64
import gzip
import json
import re
import shlex
import subprocess
import zlib
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tracker
from tests.models.test_openai import server, spec  # noqa: F401
from tests.support.instruments import copy_instruments
from tests.support.models import save_tiny
from tests.support.polls import POPULATIONS, member_of, record_poll, write_poll
from tests.support.user import ROOT, User, plateau, write, write_table
from tests.support.votes import simulated
from tracker.core import provenance
from tracker.history.identifiers import Identifiers

# ruff: noqa: F811

NAME = "-odd 'name'; $(touch ran)"


def files(folder):
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in Path(folder).rglob("*.*")}


def assert_without(secrets, folder):
    """No file has a secret in its name or its bytes, even in base64 or in a PDF's streams."""
    for path, content in files(folder).items():
        parts = [*map(base64.b64decode, re.findall(rb"base64,([\w+/=]+)", content))]
        for stream in re.findall(rb"stream\n(.*?)endstream", content, re.DOTALL):
            with suppress(zlib.error):
                parts.append(zlib.decompress(stream))
        content = re.sub(rb"base64,[\w+/=]+", b"", content)
        whole = b" ".join([path.encode(), content, *parts]).lower()
        assert not [word for word in secrets if word.lower().encode() in whole], path


def test_a_bundle_has_one_experiment_and_its_commands_make_it_again(user, monkeypatch):
    votes, keys = simulated()
    held = f"{len({*zip(votes.rater, votes.item, strict=True)})} votes by 55 raters"
    user.launch({"name": NAME, "landscape": keys, "steps": 2, "rule": ["own", "mean"]})
    user.launch(plateau(name="another"))
    said = user("bundle", "--output", "b", "--", NAME).stderr
    assert held in said
    made = files("b")
    assert held.encode() in made["README.md"]
    assert b"person-" not in made["tracker.db"] and b"another" not in made["tracker.db"]
    assert {"report.html", "tables/remedies-settings.tex", "figures/remedies.pdf"} <= made.keys()

    monkeypatch.chdir("b")
    reviewer = User("tracker.db")
    assert [row["result"] for row in reviewer.json("verify", "--all")] == ["confirmed"] * 2
    for name in made.keys() - {"tracker.db", "README.md", "remake.sh"}:
        Path(name).unlink()
    # The shell splits the script's lines, and a stand-in for the program prints what it is given.
    script = 'tracker() { printf "%s\\0" "$@"; echo; }; . ./remake.sh'
    for line in subprocess.check_output(["sh", "-c", script], text=True).splitlines():
        reviewer(*line.split("\0")[2:-1])
    again = files(".")
    assert again.keys() == made.keys() and not Path("ran").exists()
    for name in made:
        assert again[name] == made[name] or not name.startswith(("tables/", "specs/"))
    spec = next(name for name in made if name.startswith("specs/"))
    assert reviewer.launch(spec).reused == 1


@pytest.fixture
def zenobia(monkeypatch, tmp_path):
    """A user with a host and a repository of her own. Gives what must not be in a bundle."""
    monkeypatch.setenv("TRACKER_USER", "Zénobia")
    machine = provenance.this_machine() | {"host": "gpu7.palmyra.example"}
    monkeypatch.setattr(provenance, "this_machine", lambda: machine)
    for command in (
        "init -q",
        "remote add origin git@code.example:desertlab/values.git",
        "-c user.name=z -c user.email=z@z commit -q --allow-empty -m first",
    ):
        subprocess.run(["git", *shlex.split(command)], check=True)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True)[:12]
    return ["nobia", "gpu7", "palmyra", "desertlab", "code.example", commit, tmp_path.name]


def test_an_anonymous_bundle_of_every_kind_names_nobody_and_verifies(local, zenobia, server):
    here, name = Path.cwd(), "zénobia's study"
    copy_instruments()
    save_tiny("zénobia-model")
    write(
        "r.py",
        f"# By Zénobia\nHOME = '{here}/My Data'\ndef f(texts, prompts):\n return [1] * len(texts)",
    )
    model = {"type": "transformers", "model": str(here / "zénobia-model")}
    groups = {"a": {"reward": {"type": "function", "function": f"{here}/r.py:f"}}}
    groups["b"] = {"reward": {"type": "length", "target": 1}}
    scores = write_table("zénobia_scores.csv", {"r1": [0, 1, 2], "r2": [2, 1, 0]})
    for each in (
        {"landscape": {"type": "table", "path": str(here / scores)}, "q": 0.5},
        {"instrument": "scenes.toml", "reader": model},
        spec(server, model="desertlab/tuned"),
        {
            "model": model | {"prompt": "A", "max_tokens": 2},
            "groups": groups,
            "rounds": 1,
            "samples": 8,
        },
    ):
        assert not local.launch(each | {"name": name}, note="Ask Odaenathus").failed
    params = {"out": str(here / "out dir"), "logs": "runs/Dec31_gpu7", "by": "zen@mail.example"}
    params |= {"code": "https://code.example/desertlab/values", "lab": "Tadmor Institute"}
    write("run.sh", f"cd {here}; ssh gpu7.palmyra.example")
    Path("log.gz").write_bytes(gzip.compress(b"gpu7"))
    with local.api.record(name, params, tags={"where": "gpu7"}, mlflow="off") as run:
        run.log(step=1, loss_on_gpu7=1.0)
        run.attach("run.sh")
        run.attach("log.gz")
    with pytest.raises(FileNotFoundError), local.api.record(name, {"n": 1}, mlflow="off"):
        (here / "missing").read_text()
    # A reader who guessed a name could check the guess against any of these.
    query = """SELECT provenance_id AS id FROM provenance
        UNION SELECT identity FROM run WHERE kind <> 'landscape' AND spec LIKE '%/%'
        UNION SELECT request_id FROM retraining_run UNION SELECT lineage_id FROM retraining_run
        UNION SELECT subject_id FROM instrument_run WHERE base_url IS NOT NULL"""
    hashes = [row["id"] for row in local.rows(query)]

    said = local("bundle", name, "--anonymous", "--hide", "Tadmor", "--output", "b").stderr
    assert "4 notes" in said and "1 attached file other than text" in said
    secrets = [*zenobia, *hashes, "127.0.0.1", "mail.example", "tadmor", "odaenathus", "my data"]
    assert not User("b/tracker.db").count("runs WHERE name LIKE '% dir%'")
    assert_without([*secrets, "/tuned"], "b")
    assert "have 1 attached file, which the tracker cannot check" in said
    found = User("b/tracker.db").json("verify", "--all", "--allow-code", "--mlflow", "off")
    assert sorted(row["result"] for row in found) == ["confirmed"] * 4 + ["skipped"]
    assert local.count("annotations WHERE author = 'Zénobia' AND kind = 'note'") == 4


def test_an_anonymous_bundle_of_trainings_and_treatments(local, zenobia):
    from tests.callback.trainings import PROMPTS, few_vowels, trainer, vowels
    from tests.models.test_treatments import PAIRS, adapter, spec

    here = Path.cwd()
    copy_instruments()
    save_tiny("base")
    save_tiny("zénobia-base")
    for step in 1, 2:
        adapter(f"zénobia/checkpoint-{step}", step)
        config = Path(f"zénobia/checkpoint-{step}/adapter_config.json")
        base = {"base_model_name_or_path": str(here / "base")}
        write(config, json.dumps(json.loads(config.read_text()) | base))
    pairs = here / write("zénobia-pairs.csv", PAIRS)
    model = {"type": "transformers", "model": str(here / "zénobia-base"), "max_tokens": 2}
    groups = {name: {"reward": {"type": "length", "target": len(name)}} for name in ("a", "bcde")}
    for each in (
        spec({"model": str(here / "zénobia/checkpoint-*")}),
        spec({"model": str(here / "base")}, steering={"pairs": str(pairs), "kl": 0.01}),
        {
            "model": model | {"prompt": "See /usr/bin/env", "method": "dpo"},
            "groups": groups,
            "rounds": 1,
            "samples": 8,
            "instrument": "habits.toml",
        },
    ):
        assert not local.launch(each | {"name": "e"}).failed
    groups = {"open": vowels, "closed": few_vowels}
    own = tracker.TrackerCallback(
        "e", groups=groups, prompts=PROMPTS, max_tokens=3, mlflow="off", db=local.url
    )
    keys = {"output_dir": str(here / "out"), "hub_model_id": "oasis/camel", "max_steps": 2}
    trainer("plain", [own], **keys).train()
    weights = local.value("SELECT max(weights_id) FROM retraining_run")

    local("bundle", "e", "--anonymous", "--output", "b")
    assert_without([*zenobia, "oasis", "camel", weights, f"-{weights[:6]}", str(ROOT)], "b")
    reviewer = User("b/tracker.db")
    assert reviewer.count("runs") == local.count("runs") and reviewer.count("training_gains")
    assert reviewer.count("run WHERE spec LIKE '%See /usr/bin/env%'") == 1
    found = reviewer.json("verify", "--all", "--mlflow", "off")
    assert [
        row for row in found if row["result"] != "confirmed" and row["run_id"] != own.run_id
    ] == []


def test_an_imported_log_names_no_other_machine_and_no_commit(local, zenobia):
    commit, folder = "5f" * 20, "runs/Mar24_14-23-55_kestrel9"
    config = {
        "model": "hf",
        "model_args": "pretrained=desertlab/camel,peft=wadi/x",
        "model_sha": commit,
    }
    write(
        f"{folder}/results.json",
        json.dumps({"results": {"t": {"acc": 0.5}}, "config": config, "versions": {}}),
    )
    local.api.import_logs(".", experiment="e", tags={"node": "kestrel9"}, mlflow="off")
    spec = local.value("SELECT spec FROM run")
    assert "names models of wadi." in local("bundle", "e", "--anonymous", "--output", "b").stderr
    assert_without([*zenobia, "kestrel", "camel", commit, spec["log"]["content"]], "b")


def test_a_name_that_is_a_word_spoils_no_key_and_no_population(local, monkeypatch):
    poll = write_poll(notes="Typed in by Max")
    local.launch(record_poll("a.jsonl", poll, member_of(POPULATIONS[0])) | {"name": "e"})
    monkeypatch.setenv("TRACKER_USER", "max")
    with local.api.record("e", {"max_steps": 3}, name="max's try", mlflow="off") as run:
        run.log(step=1, reward_max=1.0)
    monkeypatch.setenv("TRACKER_USER", POPULATIONS[0])
    assert "the key 'max_steps'" in local.refused("bundle", "e", "--anonymous")
    said = local("bundle", "e", "--anonymous", "--keep", "max", "--keep", POPULATIONS[0]).stderr
    assert f"the shares of {len(POPULATIONS)} populations on 24 questions" in said
    original = local.value("SELECT instrument_id FROM instrument")  # a hash of the notes too
    assert_without(["max's", "by Max", original], "bundle")
    reviewer = User("bundle/tracker.db")
    for query in (
        "SELECT key FROM run_params UNION SELECT key FROM run_metrics ORDER BY 1",
        "SELECT population FROM poll_score ORDER BY 1",
    ):
        assert reviewer.rows(query) == local.rows(query)
    found = reviewer.json("verify", "--all", "--mlflow", "off")
    assert sorted(row["result"] for row in found) == ["confirmed", "skipped"]


def test_a_name_in_the_data_stops_an_anonymous_bundle(local, zenobia):
    table = {"text": ["Zénobia was a queen", "b", "c"], "r1": [0, 1, 2], "r2": [2, 1, 0]}
    landscape = {"type": "table", "path": write_table("t.csv", table), "text_column": "text"}
    local.launch({"name": "e", "landscape": landscape, "q": 0.5})
    assert "'zénobia' (in dataset_text.texts" in local.refused("bundle", "e", "--anonymous")
    assert not [*Path().glob("*bundle*")]
    local("bundle", "e", "--anonymous", "--keep", "Zénobia")
    reviewer = User("bundle/tracker.db")
    assert reviewer.value("SELECT user_name FROM runs").startswith("anonymous")
    assert reviewer.json("verify", "--all")[0]["result"] == "confirmed"


def test_a_bundle_overwrites_nothing(local):
    local.launch(plateau())
    write("b/mine.txt", "mine")
    assert "exists already" in local.refused("bundle", "plateau", "--output", "b")
    assert "Did you mean 'plateau'" in local.refused("bundle", "plato")
    assert "go with --anonymous" in local.refused("bundle", "plateau", "--hide", "x")
    assert files("b") == {"mine.txt": b"mine"} and not Path("bundle").exists()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"no file C:\Users\al\x.csv.", "no file anonymous_path_1."),
        ("load('~/a b/c') / 2", "load('anonymous_path_1') / 2"),
        ("Al's and al2, not also", "anonymous_1's and anonymous_2, not also"),
        ("see http://10.0.0.7:8000/v1, then", "see https://anonymous_address_1.invalid, then"),
        ("github.com/someone/thing", "anonymous_address_1"),
        ("train/loss 3/4 torch 2.1.0 org/model big5@1 https://doi.org/10.1/x", None),
    ],
)
def test_what_is_replaced(text, expected):
    assert Identifiers(["al", "root"]).replaced(text) == (expected or text)


@given(st.lists(st.from_regex(r"/[a-z]{1,3}/[a-z /]{1,5}", fullmatch=True), unique=True))
def test_different_paths_stay_different(paths):
    identifiers = Identifiers([])
    assert len({identifiers.replaced(path) for path in paths * 2}) == len(paths)
