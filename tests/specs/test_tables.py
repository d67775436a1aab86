"""A table as people save it gives the clean file's numbers, or a message with the cause."""

from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.user import write
from tracker import InputError
from tracker.groups.samples import read_samples
from tracker.specs.tables.reader import Format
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
