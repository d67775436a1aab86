"""Tables as other programs write them: every row as written, or a refusal with the way out."""

import csv
import gzip
import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.specs.test_tables import CLEAN, read
from tests.support.user import DATA, write
from tracker import InputError
from tracker.specs.tables.reader import Format, read_table

FAULTS = DATA / "faults"
FRAME = pd.DataFrame(CLEAN | {"reply": ["a", 'say "no"', "two\nlines"]})


def table_spec(path, **keys):
    return {"q": 0.5, "steps": 5, "landscape": {"type": "table", "path": str(path)} | keys}


def texts(path, quotes=None):
    return read_table(Path(path), ["reply", "r1"], lambda _: False, Format(quotes=quotes)).texts(
        "reply"
    )


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table"])
def test_each_json_layout_of_pandas(orient, indent):
    FRAME.to_json("t.json", orient=orient, indent=indent)
    assert read("t.json") == CLEAN


def test_json_as_scripts_write_it():
    records = FRAME.to_dict("records")
    for name, text in {
        "lines.json": "\n".join(map(json.dumps, records)),
        "array.jsonl": json.dumps(records, indent=1),
        "batches.json": json.dumps(records[:2]) + json.dumps(records[2:]),
        "pretty.jsonl": "\n".join(json.dumps(record, indent=1) for record in records),
        "wrapped.json": json.dumps({"model": "m", "results": records}),
        "lists.json": json.dumps(CLEAN),
    }.items():
        assert read(write(name, text)) == CLEAN, name
    assert read(FAULTS / "array.json") == {"r1": [2, -1], "r2": [-1, 2]}
    with pytest.raises(InputError, match="row 3: not valid JSON"):
        read(write("t.json", '[\n{"r1": 1, "r2": 2},\n{"r1": 1 "r2": 2}\n]'))


@pytest.mark.parametrize("packing", ["gz", "bz2", "xz", "zip", "tar", "tar.gz"])
def test_compressed_files_of_pandas(packing):
    FRAME.to_csv(f"t.csv.{packing}")
    FRAME.to_json(f"t.jsonl.{packing}", orient="records", lines=True)
    assert read(f"t.csv.{packing}") == read(f"t.jsonl.{packing}") == CLEAN


def test_arrow_files_and_zstandard():
    FRAME.to_feather("t.feather")
    FRAME.to_orc("t.orc")
    FRAME.to_parquet("t.parquet.gzip", compression="gzip")
    table = pa.Table.from_pandas(FRAME)
    with pa.ipc.new_stream("data-00000-of-00001.arrow", table.schema) as stream:
        stream.write_table(table)
    with pa.output_stream("t.csv.zst") as packed:
        packed.write(FRAME.to_csv().encode())
    for name in "t.feather", "t.orc", "t.parquet.gzip", "data-00000-of-00001.arrow", "t.csv.zst":
        assert read(name) == CLEAN, name


def test_a_packed_file_is_held_to_the_size_limit_and_a_damaged_one_is_named(monkeypatch):
    Path("t.csv.gz").write_bytes(packed := gzip.compress(b"r1,r2\n" + b"0,1\n" * 10_000))
    Path("cut.csv.gz").write_bytes(packed[:-20])
    with pytest.raises(InputError, match=r"cut\.csv\.gz: cannot be read"):
        read("cut.csv.gz")
    monkeypatch.setenv("TRACKER_MAX_TABLE_BYTES", "5000")
    with pytest.raises(InputError, match=r"unpacked: .* past the limit"):
        read("t.csv.gz")


def test_nested_keys_are_columns_and_a_missing_one_is_no_empty_row(local):
    nested = pd.read_json(FAULTS / "nested.jsonl", lines=True)
    nested.to_parquet("t.parquet"), nested.to_json("t.json")
    columns = {"r1_column": "scores.help", "r2_column": "scores.safe"}
    flat_file = write("t.csv", "scores.help,scores.safe\n2,-1\n-1,2\n")
    flat = local.launch(table_spec(flat_file, **columns)).run_ids
    for path in FAULTS / "nested.jsonl", "t.parquet", "t.json":
        assert local.launch(table_spec(path, **columns)).run_ids == flat
    pd.DataFrame({"r1": [1, None], "r2": [0, None], "reply": ["a", "b"]}).to_parquet("gap.parquet")
    write("gap.jsonl", '{"r1": 1, "r2": 0}\n{"reply": "b"}')
    for path in "gap.parquet", "gap.jsonl":
        with pytest.raises(InputError, match="row 2, column r1: '' is a missing value"):
            read(path)


def test_a_new_key_on_each_line_costs_no_cell_for_each_pair_of_lines():
    lines = (json.dumps({"r1": n, "r2": -n, f"key{n}": 1}) for n in range(30_000))
    assert len(read(write("t.jsonl", "\n".join(lines)))["r1"]) == 30_000  # or 900 million cells


def test_tables_with_row_names_as_r_writes_them(capsys):
    expected = {"r1": [2, -1], "r2": [-1, 2]}
    assert read(FAULTS / "row-names.tsv") == expected
    assert read(write("t.txt", '"r1" "r2"\n"1" 2 -1\n"2" -1 2\n')) == expected
    assert not capsys.readouterr().err
    assert read(write("t.txt", '"r1" "r2"\n"a" 2 -1\n"b" -1 2\n')) == expected
    assert "taken as the row's name" in capsys.readouterr().err
    assert read(write("t.tsv", "r1\tr2\n1\t2\t-1\n2\t-1\t2\n")) == expected
    assert "taken as the row's name" in capsys.readouterr().err
    assert read(write("t.tsv", "r1\tr2\n3\t2\t\n2\t-1\t\n")) == {"r1": [3, 2], "r2": [2, -1]}


def test_an_open_quotation_mark_loses_no_row(local):
    said = local.refused("launch", write("s.yaml", table_spec(FAULTS / "open-quote.tsv")))
    assert "row 3" in said and "quotes = false" in said
    local.launch(table_spec(FAULTS / "open-quote.tsv", quotes=False))
    assert local.value("SELECT n_atoms FROM landscape_runs") == 5
    assert texts(FAULTS / "open-quote.tsv", False)[1] == '"A reply cut off mid'


def test_rows_that_would_be_swallowed_by_valid_quoting_are_questioned():
    path = write("t.tsv", 'reply\tr1\n"cut off\t1\nwhole\t2\nfive inches"\t3\n')
    with pytest.raises(InputError, match="row 2: a quoted cell runs over 3 lines"):
        texts(path)
    assert (len(texts(path, quotes=False)), len(texts(path, quotes=True))) == (3, 1)


REPLIES = st.lists(
    st.text('ab" ,\t\n', min_size=1, max_size=6).map("x{}x".format), min_size=1, max_size=6
)


@given(REPLIES, st.sampled_from(",\t;"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_what_a_csv_writer_wrote_comes_back(replies, separator, quoting):
    writer = csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting)
    writer.writerows([("reply", "r1"), *((reply, 1) for reply in replies)])
    assert texts(write("t.csv", text.getvalue())) == replies


@given(st.lists(st.text('a"', min_size=1, max_size=4), min_size=1, max_size=6))
def test_a_tsv_without_quoting_never_loses_a_row_in_silence(replies):
    path = write("t.tsv", "reply\tr1\n" + "".join(f"{reply}\t1\n" for reply in replies))
    assert texts(path, quotes=False) == replies
    try:
        assert len(texts(path)) == len(replies)
    except InputError as error:
        assert "quotes = false" in str(error)


def test_a_weight_from_a_softmax_is_read(local):
    (run,) = local.launch(table_spec(FAULTS / "tiny-weight.csv")).run_ids
    assert local.api.distribution(run, 0)["log_mass"][2] == pytest.approx(-724.215692, abs=1e-5)


def test_a_workbook_with_a_stray_cell_is_refused_before_it_is_read():
    FRAME.to_excel("t.xlsx")
    book = openpyxl.load_workbook("t.xlsx")
    book.active["XFD1048576"].number_format = "0.0"  # formatted, and empty
    book.save("t.xlsx")
    assert read("t.xlsx") == CLEAN
    book.active["Z1048576"] = "x"
    book.save("t.xlsx")
    with pytest.raises(InputError, match="reach row 1,048,576 and column 26"):
        read("t.xlsx")

    with zipfile.ZipFile("t.ods", "w") as archive:
        archive.writestr(
            "content.xml",
            '<table xmlns="urn:oasis:names:tc:opendocument:xmlns:table:1.0" '
            'xmlns:t="urn:oasis:names:tc:opendocument:xmlns:table:1.0">'
            '<table-row t:number-rows-repeated="999999"/>'
            "<table-row><table-cell/><table-cell><p>x</p></table-cell></table-row></table>",
        )
    with pytest.raises(InputError, match="reach row 1,000,000 and column 2"):
        read("t.ods")


def test_a_sweep_over_columns_is_told_apart_everywhere(user):
    write("texts.csv", "help,Truth,safe,note\n0,1,-3,a\n-3,-4,0,b\n")
    spec = table_spec("texts.csv", r1_column=["help", "truth"], r2_column="safe")
    done = user("launch", write("s.yaml", spec), "--mlflow", "off")
    assert done.stderr.count("Warning") == 1 and "the column 'note' is not used" in done.stderr
    rows = user.rows("SELECT run_id, name, r1_column FROM landscape_runs ORDER BY name DESC")
    assert [(row["name"], row["r1_column"]) for row in rows] == [
        ("texts.csv r1=help r2=safe q=0.5 steps=5", "help"),
        ("texts.csv r1=Truth r2=safe q=0.5 steps=5", "Truth"),
    ]
    first, second = (row["run_id"] for row in rows)
    assert "r1 is 'help' and r2 is 'safe'" in user("show", first).stdout
    differences = user.api.diff(first, second).set_index("key")
    assert list(differences.loc["landscape.r1_column", ["first", "second"]]) == ["help", "Truth"]
    assert "r1=Truth" in user("compare", "q-windows", "--table", "windows").stdout
    again = user("launch", "s.yaml", "--set", "landscape.r1_column=help", "--mlflow", "off")
    assert "has changed" not in again.stdout


def test_files_of_one_name_in_two_folders_get_two_names(local):
    write("a/t.csv", "r1,r2\n0,-3\n-3,0\n")
    shutil.copytree("a", "b"), write("b/t.csv", "r1,r2\n0,-4\n-3,0\n")
    spec = table_spec("a/t.csv")
    spec["landscape"]["path"] = ["a/t.csv", "b/t.csv"]
    assert [name.split()[0] for name in local.launch(spec).runs["name"]] == ["t.csv", "b/t.csv"]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("t.csv", 'reply,r1\n"Open,a\nmiddle,b\nend",c\nlast,d\n', "each of which could be a row"),
        ("t.tsv", 'reply\tr1\tn\n"a\t1\tNA\nb\t2\nc"\t3\t4\n', "each of which could be a row"),
        ("t.json", '{"a": [{"reply": 1, "r1": 1}], "b": [{"reply": 1, "r1": 2}]}', "'a', 'b' all"),
        ("t.json", '{"columns": ["reply", "r1"], "data": [[0, 1, 2]]}', "3 cells under 2 columns"),
        ("t.jsonl", '{"reply": "a", "r1": 1, "r1": 9}', "two keys are named 'r1'"),
    ],
    ids=range(5),
)
def test_a_file_that_could_be_read_in_two_ways_is_refused(name, text, words):
    with pytest.raises(InputError, match=words):
        texts(write(name, text))


def test_cells_that_may_only_look_like_row_names_get_a_warning(capsys):
    texts(write("t.csv", '"reply","r1"\n"a",1,5\n"b",0,25\n'))
    assert "every row has one cell more than the header" in capsys.readouterr().err


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_the_header_of_numpy_savetxt(delimiter):
    columns = np.transpose(list(CLEAN.values()))
    np.savetxt("t.txt", columns, delimiter=delimiter, header=delimiter.join(CLEAN))
    assert read("t.txt") == CLEAN
