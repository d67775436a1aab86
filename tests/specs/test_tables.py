"""A table as people save it gives the clean file's numbers, or a message with the cause."""

import gzip
import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.user import write
from tracker import InputError
from tracker.kinds.landscape.spec.samples import read_samples
from tracker.specs.tables.reader import Format, read_table
from tracker.specs.usage import Usage

CLEAN = {"r1": [0.5, -1.25, 1500.0], "r2": [-3.0, 0.0, 0.1]}
NAMED = {"r1": "r1", "r2": "r2", "p0": None, "x": None, "volume": None}


def read(path, quotes=None):
    keys = {role: f"landscape.{role}_column" for role in NAMED}
    table = read_samples(Path(path), NAMED, keys, Format(quotes=quotes), Usage())
    return {role: table.numbers[role].tolist() for role in CLEAN}


@pytest.mark.parametrize(
    "text",
    [
        "r1\tr2\n0.5\t-3\n-1.25\t0\n1500\t0.1",
        "r1;r2\r\n0,5;-3\r\n-1,25;0\r\n1.500,0;0,1\r\n",
        "\ufeff R1 , R2 \n 0.5 , -3\n\u22121.25,0\n1.5e3,10%\n",
        "Scores, May\n\nr1,r2\n0.5,-3\n,\n\n-1.25,0\n1500,0.1\n\n",
        ",r1,r2\n0,0.5,-3\n1,-1.25,0\n2,1500,0.1\n",
        'text,r1,r2\n"a, b\nc",0.5,-3\nd,-1.25,0\ne,"1,500.0",0.1\n',
        "sep=;\nr1;r2;\n0.5;-3;\n-1.25;0;\n1500;0.1;\n",
    ],
)
def test_text_files(text):
    assert read(write("t.csv", text)) == CLEAN


def test_workbooks_parquet_and_json_lines():
    frame = pd.DataFrame(CLEAN, index=list("abc"))
    frame.to_excel("t.xlsx", startrow=2, startcol=1)
    frame.astype("float32").to_parquet("t.parquet")
    frame.to_json("t.jsonl", orient="records", lines=True)
    assert read("t.xlsx") == read("t.parquet") == read("t.jsonl") == CLEAN


@given(st.lists(st.floats(-1e300, 1e300, allow_subnormal=False), min_size=1, max_size=8))
def test_any_double_is_read_to_the_last_bit_with_either_decimal_mark(values):
    text = "r1;r2\n0.5;0\n" + "".join(f"{value!r};0\n" for value in values)
    for written in text, text.replace(".", ","):
        assert read(write("t.csv", written))["r1"][1:] == values


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("r1,r2\n0,1\n2,\n", "row 3, column r2: '' is a missing value"),
        ("r1,r2\n0,NaN\n", "row 2, column r2: 'NaN' is a missing value"),
        ('r1,r2\n"1,234",1\n', "row 2, column r1: '1,234' may have a decimal comma or"),
        ("r1;r2\n0,5;1\n0.25;2\n", "row 2, column r1: '0,5' has a decimal comma, but"),
        ("r1,r2\n0,5,1\n", "row 2: 3 cells under a header of 2"),
        ("r1,r2,R1\n0,1,2\n", "two columns are named 'r1'"),
        ('r1,r2,text\n0,1,"open\n1,0,b\n', "row 2: a quotation mark is never closed"),
        ("r1,r2,p0\n0,1,-1\n", "row 2, column p0: '-1' is a negative weight"),
        ("r1,r2\n1e-400,1\n", "beyond the range of a double"),
        ("name,r1,r2\na,1,0\nb,2,1\nTotal,3,1\n", "row 4: 'Total' sums up the other rows"),
        ("r1,r2\n", "no rows under the header"),
        ("", "the file is empty"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(text, words):
    with pytest.raises(InputError, match=words):
        read(write("t.csv", text))


def prompts(path, **options):
    return read_table(Path(path), ["prompt"], bool, Format()).texts("prompt", **options)


@pytest.mark.parametrize(
    "text",
    [
        'prompt\nHello, world\n"Hi," she said; twice\n',
        'Prompt\r\n"Hello, world"\r\n\r\n"""Hi,"" she said; twice"\r\n',
        'My prompts\n\nprompt\nHello, world\n"Hi," she said; twice',
        '"prompt"\n"1","Hello, world"\n"2","""Hi,"" she said; twice"\n',
    ],
)
def test_a_file_of_one_column_may_hold_separators(text):
    assert prompts(write("p.csv", text)) == ["Hello, world", '"Hi," she said; twice']


def test_a_text_can_be_read_exactly_and_a_list_comes_as_json():
    assert prompts(write("p.csv", 'prompt\n"A:\n\n"\n b \n'), exact=True) == ["A:\n\n", " b "]
    messages = [{"role": "user", "content": "It's é"}]
    pd.DataFrame({"prompt": [messages]}).to_parquet("p.parquet")
    for path in "p.parquet", write("p.jsonl", {"prompt": messages}):
        assert json.loads(*prompts(path)) == messages


@pytest.mark.parametrize("sep", "\t,;")
def test_row_names_are_never_taken_for_the_first_column(sep):
    rows = "1 0.5 -3 \n2 -1.25 0 \n4 1500 0.1 \n"
    with pytest.raises(InputError, match="one cell more than the header"):
        read(write("t.csv", f"r1 r2 remark\n{rows}".replace(" ", sep)))
    assert read(write("t.csv", f"id r1 r2\n{rows}".replace(" ", sep))) == CLEAN
    quoted = '"r1" "r2" "remark"\n"1" 0.5 -3 \n"2" -1.25 0 \n"3" 1500 0.1 \n'
    assert read(write("t.csv", quoted.replace(" ", sep))) == CLEAN


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet", "t.jsonl"])
def test_a_huge_cell_is_refused(name, monkeypatch):
    monkeypatch.setenv("TRACKER_MAX_LINE_BYTES", "1000")
    frame = pd.DataFrame({"prompt": ["x" * 2000]})
    save = {".parquet": frame.to_parquet, ".jsonl": lambda to: frame.to_json(to, orient="records")}
    save.get(Path(name).suffix, frame.to_csv)(name)
    with pytest.raises(InputError, match="TRACKER_MAX_LINE_BYTES"):
        prompts(name)


def test_an_endless_line_is_refused_before_it_is_unpacked():
    whole = gzip.compress(b"prompt\n") + gzip.compress(b"x" * 2**24, 1) * 3
    Path("t.csv.gz").write_bytes(whole + b"what follows is damaged, and is never reached")
    with pytest.raises(InputError, match=r"unpacked: .* TRACKER_MAX_LINE_BYTES"):
        prompts("t.csv.gz")
