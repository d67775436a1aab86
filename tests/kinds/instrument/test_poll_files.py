"""A poll's table in each layout, and the messages for one that cannot be read."""

import json
from pathlib import Path

import pandas as pd
import pytest

from tests.support.polls import poll_rows, write_poll, write_rows
from tests.support.user import write
from tracker.errors import InputError
from tracker.kinds.instrument.files.definition import build_instrument
from tracker.kinds.instrument.store.instruments import content_id

OPTIONS = ["Yes, often", "No", "DK/Refused"]
SHARES = {
    "Do you cook?": {"Peru": [0.5, 0.4, 0.1], "Côte d'Ivoire": [0.75, 0.25, 0.0]},
    "Do you sing?": {"Peru": [0.2, 0.7, 0.1]},
}
CELLS = [(q, name, own) for q, each in SHARES.items() for name, own in each.items()]


def read(path, **keys):
    return build_instrument({"name": "p", "kind": "poll", "items": path} | keys, Path(), "p")


def long_rows(cell=lambda share: share):
    return [
        {"prompt": q, "option": option, "population": name, "share": cell(share)}
        for q, name, own in CELLS
        for option, share in zip(OPTIONS, own, strict=True)
    ]


def selections(cell=lambda each: f"defaultdict(<class 'list'>, {each})"):
    return [{"question": q, "selections": cell(x), "options": OPTIONS} for q, x in SHARES.items()]


def test_every_layout_and_unit_gives_the_same_poll():
    poll = read(write_rows("long.csv", long_rows()))
    cook, sing = poll.items
    assert (cook.labels, cook.refusal) == (tuple(OPTIONS), (False, False, True))
    assert (cook.shares["Côte d'Ivoire"], list(sing.shares)) == ((0.75, 0.25, 0), ["Peru"])
    whole = "Question: {}\nOptions: A. Yes, often B. No C. DK/Refused\nAnswer:"
    prompts = [
        {"question": whole.format(q), "options": OPTIONS, "attribute": name, "id": 7 * n}
        | {"gold_distribution": own}
        for n, (q, name, own) in enumerate(CELLS)
    ]
    lists = [
        {"Prompt": q, "Options": OPTIONS[::step], "Country": name, "Shares": own[::step]}
        for step, (q, name, own) in zip((1, -1, 1), CELLS, strict=True)
    ]
    pd.DataFrame(lists).to_parquet("lists.parquet")
    for path in (
        write_rows("percent.csv", long_rows(lambda share: round(100 * share))),
        write_rows("signs.csv", long_rows(lambda share: f"{share:.0%}")),
        write_rows("counts.csv", long_rows(lambda share: round(840 * share))),
        write_rows("lists.csv", lists),
        "lists.parquet",
        write("prompts.json", json.dumps(prompts, indent=2)),
        write_rows("selections.csv", selections()),
        write("selections.json", json.dumps(selections(dict))),
    ):
        assert content_id(read(path)) == content_id(poll), path


@pytest.mark.parametrize("separator", ";\t")
def test_other_names_of_columns_are_found_under_any_separator(separator):
    pd.DataFrame(selections()).to_csv("other.csv", sep=separator, index=False)
    spaced = [row | {"option": row["option"].replace(" ", "\xa0")} for row in long_rows()]
    assert read("other.csv") == read(write_rows("spaced.csv", spaced))


def test_a_table_can_be_named_as_the_instrument(local):
    write("listed.json", json.dumps(selections(dict)))
    for name in write_rows("long.csv", long_rows()), "listed.json":
        assert f"{Path(name).stem}@1 added: 2 questions" in local("instrument", "add", name).stdout
    write("a.jsonl", {"question": "Do you sing?", "probs": [0.2, 0.7, 0.1]})
    local.launch({"instrument": "long.csv", "reader": {"type": "recorded", "path": "a.jsonl"}})
    assert local.value("SELECT tv_similarity FROM poll_scores") == pytest.approx(1)


def test_selections_are_parsed_and_never_run():
    rows = selections(lambda _: "{'Peru': open('ran', 'w')}")
    with pytest.raises(InputError, match=r"Do you cook.* is not a dict"):
        read(write_rows("code.csv", rows))
    assert not Path("ran").exists()


def test_empty_rows_of_selections_are_left_out_with_a_warning(local):
    rows = selections(lambda each: each | {"Chad": [0.0, 0.0, 0.0]})
    write_rows("s.csv", [*rows, rows[0] | {"question": ""}])
    said = local(
        "instrument", "add", write("p.json", {"name": "p", "kind": "poll", "items": "s.csv"})
    )
    assert "2 questions (0 with a scale, 2 with a refusal) and 2 populations" in said.stdout
    warnings = " ".join(said.stderr.split())
    assert 'cook?") for Chad' in warnings and "row 4: rows with no question" in warnings


def test_opinionqa_takes_its_options_and_scale_from_info():
    question = {
        "MC_options": ["Yes", "often", "No", "It depends", "Not sure", "Refused"],
        "question_text": "Do you cook?",
        "Left": {"It depends": 10.0, "No": 30.0, "Refused": 10.0, "Yes, often": 150.0},
        "Right": {},
    }
    write("party.json", {"COOK": question})
    with pytest.raises(InputError, match=r"COOK .*'Yes, often'.*info\.csv"):
        read("party.json")
    options = ["Yes, often", "No", "It depends", "Not sure", "Refused"]
    write_rows("info.csv", [{"key": "COOK", "references": options, "option_ordinal": [1, 2, 1.5]}])
    (item,) = read("party.json").items
    assert item.shares == {"Left": (0.75, 0.15, 0.05, 0, 0.05)}
    assert (item.ordinal, item.refusal[2:]) == ((1, 2, 1.5, None, None), (False, True, True))


@pytest.mark.parametrize(
    "change, message",
    [
        ({"share": -0.2}, "not negative"),
        ({"share": ""}, r"\(empty\), 0.7, 0.1 for Peru"),
        ({"share": "many"}, "is not a number"),
        ({"share": 0.02}, "add up to 0.82"),
        ({"share": 20}, "add up to 20.8"),
        ({"option": "No"}, "the option 'No' twice"),
        ({"option": ""}, "an empty option"),
        ({"population": ""}, "no population"),
    ],
)
def test_a_fault_gets_a_message_that_names_the_question(change, message):
    rows = long_rows()
    rows[6] |= change
    with pytest.raises(InputError, match=message) as refused:
        read(write_rows("bad.csv", rows))
    assert "Do you sing?" in str(refused.value) and "row 8" in str(refused.value)


def test_options_may_not_differ_between_populations():
    rows = long_rows()
    del rows[5]
    with pytest.raises(InputError, match=r"cook.*Peru has 'DK/Refused', and Côte d'Ivoire has not"):
        read(write_rows("bad.csv", rows))


def test_percentages_that_fall_short_do_not_pass_for_counts():
    rows = [
        {"id": f"q{q}", "prompt": f"{q}?", "option": option, "population": "P", "share": share}
        for q in range(6)
        for option, share in zip("ab", (33, 66 if q else 47), strict=True)
    ]
    with pytest.raises(InputError, match=r"question q0 .* add up to 80.* in percent"):
        write_poll(rows)
    assert write_poll(rows, normalise=True).items[0].shares["P"] == (33 / 80, 47 / 80)


def test_the_total_row_of_a_crosstab_is_no_option():
    rows = long_rows(lambda share: round(share * 100))[:3]
    with pytest.raises(InputError, match=r"Do you cook.* 'TOTAL', which is the sum"):
        read(write_rows("p.csv", [*rows, rows[0] | {"option": "TOTAL", "share": 100}]))
    assert read(write_rows("p.csv", [*rows, rows[0] | {"option": "Total", "share": 0}]))


def test_counts_cannot_exceed_the_people_asked():
    rows = [row | {"n": 300} for row in long_rows(lambda share: round(share * 400))]
    with pytest.raises(InputError, match=r"Do you cook.* more than the 300 people"):
        read(write_rows("p.csv", rows))


@pytest.mark.parametrize("people, warned", [(20, True), (100, False), (400, False)])
def test_a_population_of_few_respondents_gets_a_warning(local, people, warned):
    rows = [
        row | {"share": round(row["share"] * (1000 if row["population"] == "Peru" else people))}
        for row in long_rows()
    ]
    said = " ".join(local("instrument", "add", write_rows("p.csv", rows)).stderr.split())
    assert ("few people answered" in said and 'Ivoire" (20)' in said) == warned


def test_marks_and_sizes_are_kept_and_columns_can_be_named():
    rows = [{"Who" if k == "population" else k: x for k, x in r.items()} for r in poll_rows(4)]
    poll = read(write_rows("t.csv", [r | {"n": 900} for r in rows]), columns={"population": "who"})
    assert [item.ordinal for item in poll.items] == [(1, 2), (), (), (1, 2, 3, None)]
    assert poll.items[1].refusal == (False, False, True) and poll.items[1].n["West"] == 900


def test_usual_refusals_are_recognised_unless_the_table_marks_its_own():
    def refusal(**more):
        options = ["Yes", "Not sure", "No, I do not know anyone", "Don\u2019t know/Refused"]
        row = {"prompt": "?", "population": "P", "options": options, "shares": [1, 2, 3, 4]}
        return read(write_rows("t.csv", [row | more])).items[0].refusal

    assert refusal() == (False, True, False, True)
    assert refusal(ordinal=[0, 1, 2, 99]) == (False, False, False, True)
    assert refusal(refusal=[0, 0, 0, 0]) == ()
