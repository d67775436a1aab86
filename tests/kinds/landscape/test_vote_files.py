import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tracker.errors import InputError
from tracker.kinds.landscape.votes.grouping import group_votes, shares_of
from tracker.kinds.landscape.votes.keys import VoteKeys, read_vote_groups
from tracker.kinds.landscape.votes.reading import read_votes
from tracker.specs.tables.memory import MemoryTable
from tracker.specs.usage import Usage
from tracker.specs.validation import validate

RATINGS = {"item_column": "item", "vote_column": "vote"}
PAIRS = {"item_a_column": "Reply A ID", "item_b_column": "Reply B ID", "winner_column": "vote"}


def ratings():
    """Ten young raters and six old ones. Rater n skips item n % 4."""
    rows = [
        (f"u{n}", "young" if n < 10 else "old", f"q{i}", 1 + (n * i + n // 3) % 5)
        for n in range(16)
        for i in range(4)
        if i != n % 4
    ]
    return pd.DataFrame(rows, columns=["rater", "age", "item", "vote"])


def comparisons():
    table = ratings().rename(columns={"item": "Reply A ID"})
    table["Reply B ID"] = [f"q{(int(item[1]) + 1) % 4}" for item in table["Reply A ID"]]
    return table.assign(vote=np.where(table.vote > 2, "a", "b"))


def matrix():
    return ratings().pivot(index=["rater", "age"], columns="item", values="vote").reset_index()


def saved(table, name):
    table.to_csv(name, index=False)
    return name


def read(table, groups=None, usage=None, **keys):
    source = {"path": saved(table, "v.csv")} if isinstance(table, pd.DataFrame) else table
    usual = {"rater_column": "rater", "group_column": "age", "min_raters": 5}
    keys = validate(VoteKeys, usual | source | keys, "landscape")
    return group_votes(read_votes(keys, Path(), usage or Usage()), keys, read_vote_groups(groups))


def refusal(table, **keys):
    with pytest.raises(InputError) as error:
        read(table, **keys)
    return str(error.value)


def changed(table, row, **cells):
    """The table with other cells in the row that an editor would number so."""
    table = table.astype(object)
    table.loc[row - 2, list(cells)] = list(cells.values())
    return table


def with_rows(table, *rows):
    return pd.concat([table, pd.DataFrame(rows, columns=table.columns)], ignore_index=True)


def test_ratings_keep_their_votes_and_groups_and_no_raters_id():
    usage = Usage()
    table = read(ratings().assign(email="x@example.org"), usage=usage, **RATINGS)
    votes = table.votes
    found = zip(votes.group[votes.rater], votes.item, votes.value, strict=True)
    expected = ratings()[["age", "item", "vote"]].itertuples(index=False, name=None)
    assert sorted((table.group_names[g], table.item_ids[i], x) for g, i, x in found) == sorted(
        expected
    )
    assert table.group_names == ["young", "old"] and shares_of(table, {}) == (0.625, 0.375)
    assert "u1" not in repr(table) and "example.org" not in repr(table) and not table.notes()
    assert list(usage.warnings()) == [
        "v.csv: the column 'email' is not used. Only what is used is stored."
    ]


@settings(max_examples=10)
@given(st.permutations(range(48)), st.permutations(range(16)))
def test_the_hash_ignores_the_order_of_rows_and_the_raters_ids(rows, names):
    moved = ratings().iloc[rows].replace({"rater": {f"u{n}": f"r{x}" for n, x in enumerate(names)}})
    assert read(moved, **RATINGS).digest == read(ratings(), **RATINGS).digest


def test_an_accent_is_the_same_however_it_is_encoded():
    table = ratings().replace({"age": {"old": "âgé"}})
    mixed = changed(table, 49, age="a\u0302ge\u0301")
    assert read(mixed, **RATINGS).digest == read(table, **RATINGS).digest


def test_the_hash_follows_the_content():
    tables = ratings(), changed(ratings(), 2, vote=4), ratings().assign(text="t")
    digests = {read(each, **RATINGS).digest for each in tables}
    assert len(digests | {read(ratings(), higher_is_better=False, **RATINGS).digest}) == 4


def test_every_shape_and_format_of_the_same_ratings_is_the_same_table():
    matrix().to_parquet("m.parquet")
    matrix().to_json("m.jsonl", orient="records", lines=True)
    matrix().to_csv("r.csv", na_rep="NA", sep=";", decimal=",")
    people = saved(
        ratings()[["rater", "age"]].drop_duplicates().rename(columns={"rater": "id"}), "p.csv"
    )
    words = dict(zip(["Awful", "Bad", "None", "Good", "Great"], range(1, 6), strict=True))
    in_words = ratings().assign(vote=[[*words][n - 1].upper() for n in ratings().vote])
    tables = [
        read(matrix()),
        *(read({"path": name}) for name in ("m.parquet", "m.jsonl", "r.csv")),
        read({"data": MemoryTable(matrix(), "landscape.data")}),
        read({"data": MemoryTable(ratings(), "landscape.data")}, **RATINGS),
        read(ratings().drop(columns="age"), raters=people, raters_id_column="id", **RATINGS),
        read(in_words, vote_values=words, **RATINGS),
        read(changed(ratings(), 3, age=" YOUNG"), **RATINGS),
    ]
    assert {table.digest for table in tables} == {read(ratings(), **RATINGS).digest}


def test_every_way_to_name_a_winner_is_the_same_table():
    table = comparisons()
    a, b, won = table["Reply A ID"], table["Reply B ID"], table.vote == "a"
    chosen = table.assign(chosen=a.where(won, b), rejected=b.where(won, a))
    tables = [
        read(table, **PAIRS),
        read(table.assign(vote=a.where(won, b)), **PAIRS),
        read(table.assign(vote=np.where(won, "Reply A", "Reply B")), **PAIRS),
        read(table.assign(vote=2 - won), vote_values={"1": "a", "2": "b"}, **PAIRS),
        read(chosen, chosen_column="chosen", rejected_column="rejected"),
    ]
    assert len({each.digest for each in tables}) == 1
    votes = tables[0].votes
    assert (
        np.sum(np.where(votes.value, votes.item, votes.other) == 0) == (chosen.chosen == "q0").sum()
    )
    assert "'1' and '2'" in refusal(table.assign(vote=2 - won), **PAIRS)
    stray = changed(table.assign(vote=a), 5, vote="q9")
    assert "row 5, column vote: 'q9' is neither" in refusal(stray, **PAIRS)


def test_ties_count_half_and_skipped_votes_are_counted():
    table = changed(changed(comparisons(), 2, vote="Tie"), 3, vote="unsure")
    found = read(table, vote_values={"unsure": "skip"}, **PAIRS)
    assert (found.votes.value == 0.5).sum() == 1
    assert found.notes() == ["Left out: 1 vote (the vote is empty or skipped)."]


def test_where_lower_is_better_the_engine_gets_the_votes_turned():
    for table, keys, total in (ratings(), RATINGS, 0), (comparisons(), PAIRS, 1):
        found = read(table, higher_is_better=False, **keys)
        assert (found.recorded.value == read(table, **keys).votes.value).all()
        assert (found.votes.value + found.recorded.value == total).all()


def test_a_raters_votes_on_one_item_are_averaged():
    found = read(with_rows(ratings(), ("u0", "young", "q1", 2)), **RATINGS)
    assert found.votes.value.size == 48 and 1.5 in found.votes.value
    assert "averaged, and count as one (1 repeated vote)" in found.notes()[0]
    pair = read(with_rows(comparisons(), ("u0", "young", "q2", "b", "q1")), **PAIRS)
    assert pair.n_repeated == 1 and 0.5 in pair.votes.value


def test_whatever_is_left_out_is_counted_with_its_reason():
    more = (
        ("v", "child", "q0", 1),
        ("w", "", "q0", 1),
        ("u0", "young", "q7", 1),
        ("u0", "", "q0", ""),
    )
    assert read(with_rows(ratings(), *more), **RATINGS).notes() == [
        "Left out: 1 vote (the vote is empty or skipped); 1 rater and 1 vote (the rater has no "
        "age); 1 rater and 1 vote (fewer than 5 raters in 'child'); 1 item and 1 vote (fewer than "
        "2 raters voted on the item)."
    ]
    flagged = ratings().assign(bot=lambda table: table.rater == "u0")
    found = read(flagged, exclude={"bot": True}, **RATINGS)
    assert found.left_out == [("bot is True", 1, 0, 3)]


def test_groups_set_shares_and_join_values():
    table = ratings().assign(age=lambda t: t.age.mask(t.rater < "u5", t.age + "er"))
    groups = {
        "late": {"values": ["Older"], "share": 1},
        "early": {"values": ["young", "younger"], "share": 3},
    }
    found = read(table, groups, **RATINGS)
    assert np.bincount(found.votes.group).tolist() == [6, 10]
    assert shares_of(found, read_vote_groups(groups)) == (0.25, 0.75)
    one = {"older": {"share": 0.2}}
    found = read(table, one, **RATINGS)
    assert found.group_names == ["older", "young", "younger"]
    assert shares_of(found, read_vote_groups(one)) == (0.2, 0.4, 0.4)
    with pytest.raises(InputError, match="leaves none for 'young' and 'younger'"):
        shares_of(found, read_vote_groups({"older": {"share": 20}}))
    assert read(table, group_column=None, **RATINGS).group_names == ["all"]


def test_prompts_and_texts_come_from_the_same_file_or_a_joined_one():
    items = pd.DataFrame({"item": ["q0", "q1", "q2", "q3"], "prompt": [*"BBAA"], "text": [*"wxyz"]})
    Path("i.csv").write_text('"Name","A title"\n"",""\n' + items.to_csv(index=False))
    found = read(ratings().merge(items), **RATINGS)
    assert found.prompts == ["A", "B"] and found.votes.prompt.tolist() == [0, 0, 1, 1]
    assert [found.quote(n) for n in range(4)] == [*"yzwx"]
    assert read(ratings(), items="i.csv", **RATINGS).digest == found.digest
    assert read(matrix(), items="i.csv", item_column="item").digest == found.digest
    assert read(ratings().merge(items), prompt_column="", **RATINGS).prompts == []
    assert "different prompts" in refusal(comparisons(), items="i.csv", item_column="item", **PAIRS)

    by_model = {"item": {"q0": "m", "q1": "n", "q2": "m", "q3": "n"}}
    votes, texts = (
        ratings().merge(items.drop(columns="text")).replace(by_model),
        items.replace(by_model),
    )
    found = read(votes, items=saved(texts, "t.csv"), **RATINGS)
    assert found.item_ids == [*"mnmn"] and found.item_texts == [*"yzwx"]

    lacking = refusal(ratings(), items=saved(items[1:], "i.csv"), **RATINGS)
    assert (
        "v.csv, row 5, column item: the item 'q0' has no prompt, as it is not in i.csv" in lacking
    )
    blank = refusal(ratings(), items=saved(changed(items, 3, prompt=""), "i.csv"), **RATINGS)
    assert blank == "i.csv, row 3, column prompt: the item 'q1' has no prompt"
    twice = saved(with_rows(items, ("q0", "A", "w")), "i.csv")
    assert "row 6, column prompt: the item 'q0' has two prompts" in refusal(
        ratings(), items=twice, **RATINGS
    )


def test_a_polis_export_loses_its_counts_and_its_moderated_comments():
    votes = matrix().rename(columns=lambda name: name.removeprefix("q")).assign(**{"n-votes": 3})
    comments = pd.DataFrame({"comment-id": range(5), "moderated": [1, -1, 0, 1, 1]})
    found = read(votes, items=saved(comments, "c.csv"), item_column="comment-id")
    assert found.item_ids == ["0", "2", "3"]
    assert found.left_out == [("no votes", 0, 1, 0), ("the item was moderated out", 0, 1, 12)]
    usage = Usage()
    assert read(votes, usage=usage).item_ids == [*"0123"] and "'n-votes'" in next(usage.warnings())


def test_a_column_of_a_matrix_that_is_no_item_is_not_taken_for_one():
    table = matrix().rename(columns={"q0": "tea", "q1": "coffee", "q2": "milk", "q3": "juice"})
    assert "column years: this column has numbers such as 40" in refusal(table.assign(years=40))
    assert "landscape.ignore_columns" in refusal(table.assign(town="Leeds"))
    assert read(table.assign(years=40), ignore_columns="years").digest == read(table).digest
    assert read(table, item_columns=["tea", "*e"]).item_ids == ["coffee", "juice", "tea"]


def test_a_wide_matrix_takes_memory_for_its_votes_alone():
    def line(n):
        cells = [""] * 3000
        cells[n % 300 * 10 : n % 300 * 10 + 10] = "1234512345"
        return f"u{n},{n % 2}," + ",".join(cells)

    header = "rater,age," + ",".join(f"q{i}" for i in range(3000))
    Path("wide.csv").write_text("\n".join([header, *map(line, range(900))]))
    read(matrix())
    tracemalloc.start()
    found = read({"path": "wide.csv"})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found.item_ids) == 3000 and found.votes.value.size == 9000 and peak < 900 * 3000 * 3


@pytest.mark.parametrize(
    ("table", "keys", "said"),
    [
        (changed(ratings(), 7, vote="fine"), {}, "row 7, column vote: 'fine' is not a number"),
        (changed(ratings(), 7, vote="1.2.3"), {}, "row 7, column vote: '1.2.3' is not a number"),
        (changed(ratings(), 7, vote="inf"), {}, "row 7, column vote: 'inf' is not a number"),
        (changed(ratings(), 7, vote="1e200"), {}, "row 7, column vote: the vote is too large"),
        (ratings().assign(vote=[*"xyz"] * 16), {"vote_values": {"x": 1}}, "It lacks 'y' and 'z'"),
        (ratings(), {"vote_values": {"x": "tie"}}, "'x' needs a number"),
        (changed(ratings(), 4, age="old"), {}, "row 4, column age: the rater 'u0' has two groups"),
        (changed(ratings(), 4, rater=""), {}, "row 4, column rater: the vote has no rater"),
        (changed(ratings(), 4, item=""), {}, "row 4, column item: the vote has no item"),
        (ratings(), {"min_raters": 10}, "too few raters. A comparison needs two values of 'age'"),
        (ratings()[:-6], {"groups": {"young": {}, "old": {}}}, "The group 'old' has 4 with"),
        (ratings(), {"groups": {"yung": {}}}, "Did you mean 'young'?"),
        (ratings(), {"groups": {"old": {}, "x": {"values": "old"}}}, "'old' is in two groups"),
        (ratings(), {"group_column": "agee"}, "Did you mean 'age'? (the key landscape.group_col"),
        (ratings(), {"vote_column": "score"}, "(the key landscape.vote_column names the column)"),
        (ratings(), {"vote_column": None}, "'landscape.vote_column' is missing"),
        (ratings().assign(item=range(48)), {}, "items that several raters have seen"),
        (ratings().assign(prompt=ratings().item), {}, 'set landscape.prompt_column = ""'),
        (ratings().assign(vote=""), {}, "no row has a vote"),
        (ratings().assign(text=range(48)), {"text_column": "text"}, "has two texts"),
        (ratings(), {"item_column": None, "vote_column": None}, "this is no matrix"),
    ],
)
def test_bad_input_is_refused_with_its_row_and_cause(table, keys, said):
    assert said in refusal(table, **RATINGS | keys)


def test_a_joined_table_must_match_and_put_a_rater_in_one_group():
    people = ratings()[["rater", "age"]].drop_duplicates()
    twice = saved(with_rows(people, ("u3", "old")), "p.csv")
    said = refusal(ratings(), raters=twice, **RATINGS)
    assert "p.csv, row 18, column age: the rater 'u3' has two groups" in said and "row 5" in said
    assert "match none" in refusal(
        ratings(), raters=saved(people.assign(rater=1), "p.csv"), **RATINGS
    )
    found = read(ratings(), raters=saved(people[1:], "p.csv"), **RATINGS)
    assert found.left_out == [("the rater has no age", 1, 0, 3)]
