"""A reviewer's bundle: complete, able to make itself again, and anonymous on request."""

import base64
import gzip
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models.test_openai import server, spec  # noqa: F401
from tests.support.instruments import copy_instruments
from tests.support.models import save_tiny
from tests.support.user import User, plateau, write, write_table
from tests.support.votes import simulated
from tracker.core import provenance
from tracker.history.identifiers import Identifiers

# ruff: noqa: F811

NAME = "-odd 'name'; $(touch ran)"


def files(folder):
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in Path(folder).rglob("*.*")}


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
    hashes = [row["provenance_id"] for row in local.rows("SELECT provenance_id FROM provenance")]

    said = local("bundle", name, "--anonymous", "--hide", "Tadmor", "--output", "b").stderr
    assert "4 notes" in said and "1 attached file other than text" in said
    secrets = [*zenobia, *hashes, "127.0.0.1", "mail.example", "tadmor", "odaenathus", "my data"]
    assert not User("b/tracker.db").count("runs WHERE name LIKE '% dir%'")
    for path, content in files("b").items():
        pictures = map(base64.b64decode, re.findall(rb"base64,([\w+/=]+)", content))
        content = re.sub(rb"base64,[\w+/=]+", b"", content)
        whole = b" ".join([path.encode(), content, *pictures]).lower()
        assert not [word for word in secrets if word.lower().encode() in whole], path
    found = User("b/tracker.db").json("verify", "--all", "--allow-code", "--mlflow", "off")
    assert sorted(row["result"] for row in found) == ["confirmed"] * 4 + ["skipped"]
    assert local.count("annotations WHERE author = 'Zénobia' AND kind = 'note'") == 4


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
