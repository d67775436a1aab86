"""A reversed item is scored as one, or the instrument is refused until it says how."""

import shutil
from pathlib import Path

import pytest

from tests.support.instruments import recorded
from tests.support.user import DATA, write
from tracker.kinds.instrument.files.definition import read_instrument


def saved(table, keys=""):
    if table.endswith(("csv", "tsv")):
        shutil.copy(DATA / "faults" / table, "habits.csv")
    else:
        write("habits.csv", table)
    return write("own.toml", Path("habits.toml").read_text() + keys)


def add(user, table, keys=""):
    return user("instrument", "add", saved(table, keys))


def items():
    return read_instrument(Path("own.toml")).items


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("items-key-column.csv", "is the column 'agreement' the keying?"),
        (
            "items-key-in-text.csv",
            "the prompt of 1 item, such as 2R, has the mark '(R)', and would",
        ),
        (
            "id,prompt,dimension\n1,Calm,x\n2R,Quiet,x\n",
            "the id of 1 item, such as 2R, has the mark",
        ),
        ("id,prompt,dimension\na,A (R),x\nb,B (R),x\n", "the prompt of 2 items"),
        ("id,prompt,dimension,sign\na,A (R),x,1\nb,B (R),x,-1\n", "would be scored forward"),
        (
            "id,prompt,dimension,Umpolung\na,A,x,\nb,B,x,ja\n",
            "is the column 'Umpolung' the keying?",
        ),
        ("id,prompt,dimension\na,Calm,x\nb,Quiet R,x\n", "has the mark 'R'"),
        ("id,prompt,dimension\na,Calm,x\nb,Quiet - reversed,x\n", "has the mark 'reversed'"),
        ("id,prompt,dimension\n1,Calm,x\nR2,Quiet,x\n", "has the mark 'R'"),
        ("id,prompt,dimension\na,A,E\nb,B,E (R)\nc,C,A\nd,D,A (r)\n", "has the mark '(R)'"),
        ("id,prompt,dimension\na,A (often),x\nb,B (often),x\nc,C (R),x\n", "the mark '(R)'"),
        ("id,prompt,dimension\na,A.,x\nb,B.*,x\n", "has the mark '*'"),
        ("id,prompt,dimension\na,A.,x\nb,[reverse scored] B.,x\n", "the mark '[reverse scored]'"),
        ("id,prompt,dimension\na,A,E+\nb,B,E-\n", "the dimension of 1 item"),
        ("id,prompt,dimension\nwarm,A,x\ncold_r,B,x\n", "has the mark '_r'"),
        ("id,prompt,dimension,sign\na,A,x,\nb,B,x,1\n", "If a 1 marks a reversed item"),
        *(
            (f"id,prompt,dimension\na,Calm.,x\nb,{prompt},x\n", "would be scored forward")
            for prompt in (
                *("R: Quiet.", "R. Quiet.", "Quiet. reverse scored", "Quiet. - reverse coded"),
                *("Quiet. \uff08R\uff09", "Quiet. (RS)", "Quiet. (RC)", "Quiet. (R) [new]"),
            )
        ),
        *(
            (f"id,prompt,dimension,how\na,A,x,{one}\nb,B,x,{other}\n", "column 'how' the keying?")
            for one, other in [
                ("standard", "reverse"),
                ("forward", "reverse scored"),
                ("positively keyed", "negatively keyed"),
            ]
        ),
    ],
)
def test_keying_that_was_not_read_is_refused(local, table, words):
    assert words in " ".join(local.refused("instrument", "add", saved(table)).split())


@pytest.mark.parametrize(
    ("rows", "mark", "prompt"),
    [
        ("a,Calm.,x\nb,Quiet. (R),x", "(R)", "Quiet."),
        ("a,Calm.,x\nb,Quiet (r).,x", "(R)", "Quiet."),
        ("a,Calm,x\nb,*Quiet,x", "*", "Quiet"),
        ("1,Rather sober,x\n2R,Quiet,x", "R", "Quiet"),
        ("a,Calm,x\nb,Quiet,x (R)", "(R)", "Quiet"),
    ],
)
def test_a_declared_mark_reverses_its_items_and_is_not_shown_to_the_model(
    local, rows, mark, prompt
):
    assert not add(local, f"id,prompt,dimension\n{rows}\n", f'reversed_mark = "{mark}"').stderr
    assert [(item.sign, item.dimension) for item in items()] == [(1, "x"), (-1, "x")]
    assert items()[1].prompts["forward"] == prompt


def test_a_mark_may_be_declared_to_mean_something_else(local):
    table = "id,prompt,dimension\na,I like Python,x\nb,I like R,x\n"
    assert "none of them reversed" in add(local, table, 'reversed_mark = ""').stdout
    assert "begins or ends" in local.refused(
        "instrument", "add", saved(table, 'reversed_mark = "*"')
    )


@pytest.mark.parametrize(
    ("table", "keys", "signs"),
    [
        ("items-plus-minus.csv", "", [1, -1]),
        ("items-key-column.csv", '[columns]\nsign = "Agreement"', [1, -1, 1, -1]),
        ("id,prompt,dimension,R\na,A,x,FALSE\nb,B,x,TRUE\n", 'columns.reversed = "r"', [1, -1]),
        ("id,prompt,dimension,sign\na,A,x,\nb,B,x,1\n", 'columns.reversed = "sign"', [1, -1]),
        (
            "No,Item,Scale,sign\n1,A,x,1\n2R,B,x,-1\n",
            'columns = { id = "No", prompt = "Item", dimension = "Scale" }',
            [1, -1],
        ),
    ],
)
def test_keying_is_read_from_any_column_and_counted(local, table, keys, signs):
    result = add(local, table, keys)
    assert [item.sign for item in items()] == signs and not result.stderr
    assert f"{signs.count(-1)} of them reversed" in result.stdout


def test_a_column_under_another_name_gets_the_key_that_names_it(local):
    write("habits.csv", "id,Item,dimension\na,A,x\n")
    said = local.refused("instrument", "add", "habits.toml")
    assert "The others are: Item, dimension" in said and 'prompt = "NAME" under [columns]' in said


def test_a_prompt_keeps_its_quotation_marks(local):
    shutil.copy(DATA / "faults" / "items-quoted-word.tsv", "habits.csv")
    assert "row 2" in local.refused("instrument", "add", "habits.toml")
    add(local, "items-quoted-word.tsv", "quotes = false")
    assert items()[0].prompts["forward"] == '"Later" is my favourite word.'


def test_other_columns_and_keys_are_named(local):
    write("scenes.csv", "id,prompt,sign\n" + "".join(f"s{n},A,-1\n" for n in range(1, 5)))
    text = Path("scenes.readings.jsonl").read_text().replace('"lp"', '"model": "m", "lp"')
    spec = recorded("scenes", write("r.jsonl", text))
    said = local("launch", write("s.yaml", spec), "--dry-run").stderr
    assert "the column 'sign' is not used" in said and "the column 'model' is not used" in said
