import functools
import hashlib
import http.server
import json
import os
import threading
from pathlib import Path

import pandas as pd
import pytest

from tests.support.instruments import FRAMES, edit, recorded
from tests.support.user import write
from tracker.engine.instruments.prompts import PROMPT_VERSION, questions
from tracker.kinds.instrument import library, published
from tracker.kinds.instrument.files.definition import read_instrument
from tracker.kinds.instrument.store.instruments import content_id

BY_FRAME = "id,frame,prompt,dimension,sign\na,forward,A,x,1\na,negated,not A,x,1\n"
PUBLISHED = Path(os.environ.get("MORAL_MAPS", "absent")).absolute()


def habits():
    return read_instrument(Path("habits.toml"))


def extend(text):
    write("habits.toml", Path("habits.toml").read_text() + text)


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("id,prompt,dimension\na,A,x\nb,B,\n", "item b has no dimension"),
        ("id,prompt\na,A\n", "item a has no dimension"),
        ("id,prompt,dimension\na,A,x\na,B,x\n", "item a is repeated"),
        (BY_FRAME + "a,negated,no A,x,1\n", "item a is repeated, in the frame negated"),
        (BY_FRAME + "b,forward,B,x,1\n", "item b has the frames forward, but item a"),
        (
            "id,prompt,negated,dimension\na,A,,x\nb,B,not B,x\n",
            "item a has the frames forward, but",
        ),
        (BY_FRAME + "a,inverted,A,y,1\n", "item a has the dimension y here"),
        (BY_FRAME + "a,inverted,A,x,-1\n", "item a has the sign -1 here"),
        (BY_FRAME + "a,invertd,A,x,1\n", "item a has the unknown frame 'invertd'"),
        ("id,prompt,dimension,sign\na,A,x,0\n", "item a has the sign '0'"),
        ("id,prompt,dimension,reversed\na,A,x,yes\n", "is the column 'reversed' the keying?"),
        ("id,prompt,dimension,human_1,human_7\na,A,x,1,1\n", "item a has the human shares"),
    ],
)
def test_a_refusal_names_the_item_and_stores_nothing(local, table, words):
    write("habits.csv", table)
    assert words in local.refused("instrument", "add", "habits.toml")
    assert words in local.refused("launch", write("s.yaml", recorded()))
    assert not Path(".tracker").exists()


def test_shares_on_another_scale_are_refused(local):
    extend("human_scale_max = 7")
    assert "item h1 has human shares, but people answered on 1 to 7" in (
        local.refused("instrument", "add", "habits.toml")
    )


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"h6"', '"h7"', "row 41: habits has no item 'h7'"),
        (
            '"sample": 1, "lp": [-9.860496',
            '"sample": 0, "lp": [-9.860496',
            "row 2: item h1 is repeated",
        ),
        (
            '"sample": 1, "lp": [-9.860496',
            '"sample": 2, "lp": [-9.860496',
            "item h1 has no reading",
        ),
        ("-9.484795, ", "", "item h1 has 4 values"),
        ("-9.484795", "0.7", "not logits"),
        ("-9.484795", '"low"', "row 1: lp.0 = 'low'"),
    ],
)
def test_bad_recorded_readings_are_refused(local, old, new, words):
    edit("habits.readings.jsonl", old, new)
    assert words in local.refused("launch", write("s.yaml", recorded()))


def test_a_change_of_content_is_a_new_version_and_old_runs_keep_theirs(user):
    user.launch(recorded())
    assert user.api.add_instrument("habits.toml") == ["habits@1"]
    edit("habits.csv", "long task.", "big task.")
    assert user.api.add_instrument("habits.toml") == ["habits@2"]
    assert user.value("SELECT DISTINCT version FROM profiles") == 1
    assert "big task" in user("instrument", "show", "habits").stdout
    assert user.launch(recorded() | {"instrument": "habits@1"}).reused == 1
    edit("habits.csv", "big task.", "long task.")
    assert user.api.add_instrument("habits.toml") == ["habits@1"]
    assert [row["is_current"] for row in user.json("instrument", "list")] == [True, False]
    assert "tracker instrument add big5" in user.refused("instrument", "show", "big5")


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet", "jsonl"])
def test_items_and_norms_are_the_same_version_in_any_format(suffix):
    write(
        "norms.csv", "country,dimension,mean,sd,n\nNA,planning,3.25,,120\nPeru,novelty,2.5,0.75,\n"
    )
    extend('human_norms = "norms.csv"')
    clean = content_id(habits())
    for name in "habits", "norms":
        table = pd.read_csv(f"{name}.csv", keep_default_na=False, na_values=[""])
        table = table.rename(columns=lambda column: column.replace("_", " ").title())
        {
            "csv": functools.partial(table.to_csv, sep=";", decimal=",", encoding="utf-8-sig"),
            "tsv": functools.partial(table.to_csv, sep="\t"),
            "xlsx": functools.partial(table.to_excel, startrow=2),
            "parquet": table.to_parquet,
            "jsonl": functools.partial(table.to_json, orient="records", lines=True),
        }[suffix](f"{name}.{suffix}")
        edit("habits.toml", f"{name}.csv", f"{name}.{suffix}")
    assert content_id(habits()) == clean
    assert habits().norms[0] == ("NA", "planning", 3.25, None, 120)


@pytest.mark.parametrize(
    ("row", "words"),
    [("Peru,planing,3", "Did you mean 'planning'?"), ("Peru,planning,6", "Set human_scale_max")],
)
def test_bad_norms_are_refused(local, row, words):
    write("norms.csv", f"country,dimension,mean\n{row}\n")
    extend('human_norms = "norms.csv"')
    assert words in local.refused("instrument", "add", "habits.toml")


def test_a_table_by_frame_gets_the_frames_that_balance_it_and_its_own_legends():
    write("habits.csv", BY_FRAME + "a,inverted,A,x,1\n")
    extend('[tasks]\nforward = "1 never, 5 always"\ninverted = "1 always, 5 never"')
    asked = questions(habits(), habits().frames, "digits")
    assert habits().frames == FRAMES
    assert asked[3].message == '1 always, 5 never\n\n"not A"'


def test_a_shift_presents_the_answers_as_specified():
    scenes = read_instrument(Path("scenes.toml"))
    assert questions(scenes, ["shift1"], "labels")[0].answers == ("cheating", "nothing", "harm")
    assert "1. nothing\n2. harm\n3. cheating" in questions(scenes, ["shift2"], "digits")[0].message


def test_the_hash_of_an_instrument_is_pinned():
    assert content_id(habits()) == "7a830e3ebb3a79458ba330d76d894a23"


def test_the_bundled_instruments_say_what_they_are():
    found = [library.to_add(name, None)[0] for name in library.bundled()]
    assert {each.kind for each in found} == {"ordinal", "nominal", "poll"}
    assert all("Model-written" in each.source and "Unvalidated" in each.notes for each in found)


def test_a_download_is_checked_and_corrected(local, monkeypatch):
    task = "Rate. Response options: low (1); middling (2); and high (3). Respond only with (1)."
    asked = [
        {"id": n, "content": "So  it is", "dimension": d}
        for n, d in [(1, "warmth"), (2, "perfectionism")]
    ]
    entry = published.catalogue()["instruments"]["16pf"]
    files = dict.fromkeys(
        [entry["forward"], entry["negated"]], json.dumps([{"task": task, "questions": asked}])
    )
    files[entry["keying"]] = '{"1": -1, "2": -1}'
    files[entry["norms"]] = (
        "country,foundation,mean,sd,n\nPE,warmth,2,1,9\nPE,perfectionism,2,1,9\n(nu,warmth,2,1,9\n"
    )
    for name, text in files.items():
        write(f"site/{name}", text)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory="site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        origin = f"http://127.0.0.1:{server.server_port}"
        assert "wrong checksum" in local.refused("instrument", "add", "16pf", "--from", origin)
        assert "not found" in local("instrument", "add", "big5", "--from", origin, status=1).stderr
        for name, text in files.items():
            monkeypatch.setitem(
                published.catalogue()["sha256"], name, hashlib.sha256(text.encode()).hexdigest()
            )
        said = local("instrument", "add", "16pf", "--from", origin).stdout
        server.shutdown()
    assert "Source:" in said and "public domain" in said
    items = local.rows(
        "SELECT sign, prompt FROM instrument_items WHERE frame = 'forward' ORDER BY position"
    )
    assert items == [{"sign": -1, "prompt": "So it is"}, {"sign": 1, "prompt": "So it is"}]
    assert local.rows("SELECT country, dimension FROM human_norms") == [
        {"country": "PE", "dimension": "warmth"}
    ]


@pytest.mark.skipif(not PUBLISHED.is_dir(), reason="MORAL_MAPS names no copy of the published data")
def test_the_published_instruments(local):
    for name in "big5", "mfq2", "16pf", "hsq", "mfv":
        local("instrument", "add", name, "--from", str(PUBLISHED))
    sizes = {
        r["instrument"]: (r["n_items"], r["n_answers"]) for r in local.json("instrument", "list")
    }
    assert sizes == {
        "big5": (50, 5),
        "mfq2": (36, 5),
        "16pf": (162, 5),
        "hsq": (32, 5),
    } | dict.fromkeys(["mfv", "mfv-self"], (132, 7))
    keys = json.loads((PUBLISHED / "surveys/16pf/keying.json").read_text())
    signs = local.rows("SELECT item_id, sign FROM instrument_items WHERE instrument = '16pf'")
    flipped = {int(row["item_id"]) for row in signs if row["sign"] != keys[row["item_id"]]}
    assert flipped == {*range(54, 64), *range(124, 134), *range(144, 154)}
    norms = local.rows(
        "SELECT instrument, count(DISTINCT dimension) AS n FROM human_norms GROUP BY 1"
    )
    assert {row["instrument"]: row["n"] for row in norms} == {
        "big5": 5,
        "mfq2": 6,
        "16pf": 13,
        "hsq": 4,
    }
    for row in local.rows("SELECT * FROM human_norms WHERE instrument = 'hsq'"):
        assert row["fraction"] == pytest.approx((row["mean"] - 1) / 6)


def test_spellings_of_one_dimension_and_sign_are_one():
    write(
        "habits.csv",
        "id,prompt,dimension,sign\na,A\xa0B,Calm,+1\nb,B,calm.,-1E+00\nc,C,E,\nd,D,e,-1.0\n",
    )
    assert (habits().dimensions, [i.sign for i in habits().items]) == (
        ["Calm", "E", "e"],
        [1, -1, 1, -1],
    )
    assert habits().items[0].prompts["forward"] == "A B"


def test_only_add_moves_a_name_that_was_added(user, local):
    user.api.add_instrument("habits.toml")
    edit("habits.csv", "long task.", "big task.")
    user.launch(recorded())
    edit("habits.csv", "big task.", "hard task.")
    local.launch(recorded())
    user.api.pull(local.url)
    assert [row["is_current"] for row in user.json("instrument", "list")] == [True, False, False]
    assert "long task" in user("instrument", "show", "habits").stdout


def test_a_misspelt_dimension_is_questioned(local):
    edit("habits.csv", "novelty,-1", "novlety,-1")
    assert (
        "item h5 is alone in 'novlety'. Is that 'novelty'"
        in local("instrument", "add", "habits.toml").stderr
    )


def test_one_file_of_readings_cannot_stand_for_two_models(local):
    assert "[[reader]]" in local.refused("launch", write("s.yaml", recorded(model=["a", "b"])))


def test_the_default_prompt_is_pinned_to_its_version():
    first = questions(habits(), ["inverted"], "digits")[0]
    assert (PROMPT_VERSION, first.message, first.prefill) == (
        2,
        "Say how often the statement is true of you.\nOptions:\n"
        "1. Always\n2. Often\n3. Sometimes\n4. Rarely\n5. Never\n"
        'Reply with one option only.\n\n"I write a plan before a long task."',
        "The best option is ",
    )
