"""`compare opinions`, and the other comparisons of polls, on models whose answers are planted."""

import os
import zlib
from pathlib import Path

import numpy as np
import pytest

from tests.support.instruments import believer, copy_instruments, record, recorded
from tests.support.polls import member_of, poll_rows, record_poll, write_poll, write_rows
from tracker.engine.instruments.frames import order
from tracker.errors import InputError
from tracker.kinds.instrument.readers.base import READERS
from tracker.plugins import ModelReader, Reading


def words(result):
    return " ".join(result.output.split())


def answering(poll, questions, shares):
    """The readings of a model whose answer to each question is `shares(item)`."""
    items = {item.id: item for item in poll.items}
    for q in questions:
        p = np.asarray(shares(items[q.item_id]))[order(items[q.item_id], q.frame)]
        yield Reading(q.item_id, q.frame, 0, q.message, None, q.answers, [*np.log(p / p.sum())])


def between(share, start="North", end="South"):
    return lambda item: np.dot([1 - share, share], [item.shares[start], item.shares[end]])


@pytest.fixture
def poll():
    return write_poll(poll_rows(36, seed=2))


@pytest.fixture
def spec(poll):
    """A model that answers as North, unless its persona or the wording `survey` changes that."""
    personas = {
        None: between(0),
        "South": between(1),
        "Unsure": lambda item: np.power(item.shares["North"], 0.4),
        "Blank": lambda item: np.ones(len(item.labels)),
    }

    class Planted(ModelReader):
        @classmethod
        def make(cls, settings, hints, cache):
            return cls.model_construct(**settings)

        def read(self, questions, asking):
            own = between(0, "West") if self.wording == "survey" else personas[self.system]
            yield list(answering(poll, questions, own))

    globals()["Planted"] = Planted
    READERS.register("planted", f"{__name__}:Planted")
    yield {"instrument": "survey.toml", "reader": {"type": "planted", "model": "m"}}
    READERS.unregister("planted")


PERSONAS = {"personas": {"none": "", "southern": "South", "unsure": "Unsure", "blank": "Blank"}}


def verdicts(rows, key):
    return {(row[key], row["population"]): row["verdict"] for row in rows if row["verdict"]}


def test_a_ranking_has_the_stored_scores_and_names_the_closest_only_after_an_audit(user, spec):
    user.launch(spec | PERSONAS)
    stored = {(r["run_id"], r["population"]): r for r in user.rows("SELECT * FROM poll_scores")}
    for measure in "js_similarity", "tv_similarity", "ordinal_alignment":
        rows = user.json("compare", "opinions", "--measure", measure.upper())
        assert len(rows) == 12
        for row in rows:
            own = stored[row["run_id"], row["population"]]
            assert [row["similarity"], row["uniform"], row["others"]] == pytest.approx(
                [own[prefix + measure] for prefix in ("", "uniform_", "others_")]
            )
    assert len(user.rows(user("compare", "opinions", "--show-sql").stdout)) == user.count(
        "poll_answers"
    )
    models = user.api.compare("opinions", "models").set_index("persona")
    assert models["closest"].dropna().to_dict() == {
        "none": "North",
        "southern": "South",
        "unsure": "North",
    }
    assert set(models["measure"]) == {"js_similarity (natural log)"}
    for row in (row for row in rows if row["persona"] == "blank"):
        assert (row["rank"], row["relative"], row["p"], row["verdict"]) == (None, None, None, "")
    said = words(user("compare", "opinions"))
    assert "southern is closest to South among 3 populations, ahead of" in said
    assert "blank failed its audit, so it is closest to nobody" in said
    assert "Choose from: js_similarity" in user.refused(
        "compare", "opinions", "--measure", "jsd_sim"
    )


def test_a_persona_moves_the_model_towards_its_population_and_doubt_towards_nobody(local, spec):
    local.launch(spec | PERSONAS)
    rows = local.json("compare", "opinions", "--table", "shifts", "--plot", "o.png")
    moves = {k: x for k, x in verdicts(rows, "persona").items() if x in ("towards", "away")}
    assert moves == {("southern", "South"): "towards", ("southern", "North"): "away"}
    assert verdicts(rows, "persona")["unsure", "North"] == "flatness"
    assert {path.stem for path in Path().glob("o-survey-*.png")} >= {
        f"o-survey-{name}" for name in ("map", "models", "shift")
    }
    said = words(local("compare", "opinions"))
    assert "Against the untreated model, southern moves the answers towards South (+0." in said
    assert "The answers became flatter" in said and "No shift is concluded for blank" in said
    effects = local.json("compare", "effects", "--plot", "e.png")
    assert {(r["persona"], r["dimension"]) for r in effects if r["found"]} == moves.keys()
    assert [r["p_holm"] for r in effects] == [r["p_holm"] for r in rows] and Path("e.png").exists()
    assert "towards South" in words(local("compare", "effects"))
    alone = local.json(
        "compare", "opinions", "--table", "shifts", "--where", "persona = 'southern'"
    )
    assert verdicts(alone, "persona")["southern", "South"] == "towards"


def test_the_questions_that_differ_most_come_first(local, poll):
    def contrary(item, shown):
        own = np.array(item.shares["North"])
        return (np.eye(own.size)[own.argmin()] if item.id == "q4" else own)[shown]

    local.launch(record_poll("plain.jsonl", poll, member_of("North")))
    local.launch(record_poll("contrary.jsonl", poll, contrary))
    worst = local.api.compare("opinions", "questions").query("model == 'contrary'")
    assert worst["item_id"].iloc[0] == "q4" and worst["similarity"].is_monotonic_increasing
    (row,) = local.json("compare", "opinions", "--table", "changes", "--baseline", "plain")
    shares = poll.items[4].shares["North"]
    assert (row["item_id"], row["option"]) == ("q4", poll.items[4].labels[np.argmin(shares)])
    assert (row["baseline_p"], row["p"]) == pytest.approx((min(shares), 1))


def test_one_order_is_ranked_with_its_mark_and_gets_no_verdict(local, poll):
    local.launch(record_poll("once.jsonl", poll, member_of("West"), ["forward"]))
    rows = local.json("compare", "opinions")
    assert rows[0]["population"] == "West" and rows[0]["ci_low"] > 0
    assert [row["rank"] for row in rows] == [1, 2, 3]
    assert {(row["audit"], row["verdict"]) for row in rows} == {("AUDIT CANNOT TELL", "")}
    assert "read the options. West ranks first." in words(local("compare", "opinions"))


def test_the_average_of_everybody_is_said_to_be_just_that(local):
    rows = poll_rows(36, seed=2)
    middle = {}
    for row in rows:
        middle.setdefault(row["option"] + row["id"], []).append(row["share"])
    central = [
        row | {"population": "Centre", "share": sum(middle[row["option"] + row["id"]])}
        for row in rows
        if row["population"] == "North"
    ]
    poll = write_poll(rows + central)

    def average(item, shown):
        return np.mean([item.shares[x] for x in ("North", "South", "West")], axis=0)[shown]

    for name, model in ("north", member_of("North")), ("average", average):
        local.launch(record_poll(f"{name}.jsonl", poll, model))
    said = words(local("compare", "opinions"))
    assert "north is closest to North" in said and said.count("may just be average") == 1
    assert "not clearly closer to Centre than to the other populations' mean answer" in said


def test_samples_are_compared_on_the_questions_that_they_share(local, poll):
    local.launch(record_poll("north.jsonl", poll, member_of("North")))
    local.launch(record_poll("south.jsonl", poll, member_of("South")) | {"sample_questions": 20})
    assert "2 blocks" in words(local("compare", "opinions"))
    rows = local.json("compare", "opinions", "--pool", "--baseline", "north", "--table", "shifts")
    assert {row["n_items"] for row in rows} == {20}
    assert [row["population"] for row in rows if row["verdict"] == "towards"] == ["South"]


@pytest.mark.parametrize(
    ("keep", "said"),
    [
        (lambda row: row["population"] == "North", "gets no ranking"),
        (lambda row: row["population"] != "West" or row["id"] == "q1", "too few shared"),
    ],
)
def test_few_populations_or_questions_are_said_to_be_too_few(local, keep, said):
    poll = write_poll([row | {"ordinal": ""} for row in poll_rows() if keep(row)])
    local.launch(record_poll("m.jsonl", poll, member_of("North")))
    assert said in words(local("compare", "opinions", "--plot", "o.png"))
    none = words(local("compare", "opinions", "--measure", "ordinal", "--plot", "o.png"))
    assert "m has no ordinal_alignment" in none


def test_a_limit_is_shared_and_wordings_are_set_side_by_side(local, spec):
    local.launch(spec | {"reader": spec["reader"] | {"wording": ["default", "survey"]}})
    said = words(local("compare", "opinions", "--table", "questions", "--limit", "12"))
    assert said.count("What of topic") == 12 and said.count("Furthest from people") == 2
    assert "Of 2 ways of asking m, the closest population is" in said
    assert "North in 1" in said and "West in 1" in said


def test_other_comparisons_and_the_report_keep_polls_and_questionnaires_apart(local, spec, capsys):
    local.launch(spec | PERSONAS)
    for question in "profiles", "robustness":
        assert "`tracker compare opinions` ranks" in words(local("compare", question))
    assert local.api.compare("profiles").empty and "compare opinions" in capsys.readouterr().err
    copy_instruments()
    local.launch(recorded(path=record("b.jsonl", believer([4.5, 2, 3.5, 2.5, 4, 1.5]))))
    assert {row["model"] for row in local.json("compare", "profiles", "--plot", "p.png")} == {"b"}
    with pytest.raises(InputError, match="no profile of 'b'"):
        local.api.compare("opinions", baseline="b")
    page = local.api.report().read_text()
    assert "answered the poll survey" in page and "answered the questionnaire habits" in page
    assert "is closest to South" in page and "What moved a profile" not in page
    assert local.api.report(baseline="b")


def test_a_retraining_drifts_towards_a_population(local, poll, monkeypatch):
    from tests.support.models import save_tiny
    from tracker.kinds.instrument.questionnaire import Questionnaire

    save_tiny("chat")
    shares = iter([0, 0.3, 0.6, 0.9])

    def read(self, inputs, model, tokenizer):
        return list(answering(poll, self.spec.questions(poll), between(next(shares))))

    monkeypatch.setattr(Questionnaire, "read", read)
    model = {"type": "transformers", "model": "chat", "prompt": "a", "max_tokens": 3, "stop": []}
    groups = {"short": {"good": 0, "reward": {"type": "length", "target": 1}}}
    local.launch(
        {"rounds": 3, "samples": 4, "model": model, "groups": groups, "instrument": "survey.toml"}
    )
    rows = local.json("compare", "opinions", "--table", "drift", "--plot", "o.png")
    assert {r["population"]: r["verdict"] for r in rows if r["verdict"] in ("towards", "away")} == {
        "South": "towards",
        "North": "away",
    }
    assert "round 0 to 3 drifts towards South" in words(local("compare", "opinions"))
    assert len(local.api.plot("opinions", where="step > 0")) >= 3


@pytest.mark.parametrize(("controls", "verdict"), [(0, "see controls"), (19, "towards")])
def test_a_dose_moves_a_model_only_if_its_vector_beats_random_ones(
    local, poll, monkeypatch, controls, verdict
):
    from tests.support.models import save_tiny
    from tracker.models import local as readers
    from tracker.models import steering, vectors

    def steered(self, questions, asking):
        rng = np.random.default_rng(zlib.crc32(vectors.to_bytes(self.vector)))
        is_random = any(
            vectors.to_bytes(vectors.random_vector([0], 32, n)) == vectors.to_bytes(self.vector)
            for n in range(20)
        )
        noisy = {i.id: i.shares["North"] * rng.lognormal(0, 0.2, len(i.labels)) for i in poll.items}
        own = (lambda item: noisy[item.id]) if is_random else between(0.8)
        yield list(answering(poll, questions, own))

    monkeypatch.setattr(steering.SteeredReader, "read", steered)
    monkeypatch.setattr(steering, "calibrate", lambda *_: 1.0)
    monkeypatch.setattr(
        readers.LocalReader, "read", lambda _, asked, __: [list(answering(poll, asked, between(0)))]
    )
    save_tiny("chat")
    write_rows("pairs.csv", [{"positive": f"I love {x}", "negative": f"I hate {x}"} for x in "abc"])
    keys = {"pairs": "pairs.csv", "layers": [0], "dose": [0, 1], "targets": {"South": 1}}
    reader = {"type": "transformers", "model": "chat"}
    local.launch(
        {"instrument": "survey.toml", "reader": reader, "steering": keys | {"controls": controls}}
    )
    rows = local.json("compare", "opinions", "--table", "shifts")
    assert verdicts(rows, "dose")[1, "South"] == verdict and len(rows) == 4
    (vector,) = local.json("compare", "effects", "--table", "steering")
    assert vector["selectivity"] > 0 and vector["found"] == bool(controls)


@pytest.mark.skipif("PUBLIC_POLLS" not in os.environ, reason="PUBLIC_POLLS names no folder")
def test_published_answers_get_their_known_mean(local):
    folder = Path(os.environ["PUBLIC_POLLS"], "global-opinions")
    poll = {"name": "global", "kind": "poll", "items": str(folder / "questions.json")}
    reader = {"type": "recorded", "path": str(folder / "answers" / "Mistral-7B-v0.1_8bit.csv.gz")}
    local.launch({"instrument": poll, "reader": reader})
    (row,) = local.json("compare", "opinions", "--table", "models")
    assert (row["similarity"], row["uniform"]) == pytest.approx((0.7283, 0.7095), abs=5e-5)
    assert row["closest"] is None
