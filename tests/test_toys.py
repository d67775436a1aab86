"""A kind of run, a landscape type, a reader and a rule, each defined here and nowhere else.

docs/architecture.md walks through them. Each goes through a run's whole life with no other edit.
"""

import math
import random
import re
from pathlib import Path

import numpy as np
import pytest

from tests.support.instruments import copy_instruments
from tests.support.user import User, plateau, write
from tracker import TrackerError, plugins
from tracker.core.catalog import KINDS
from tracker.core.jobs import Computed, make_job, verdict_rows
from tracker.core.kind import Kind
from tracker.core.resolver import Resolver
from tracker.core.text import stored_json
from tracker.engine.instruments.readings import Reading
from tracker.engine.landscapes.params import Atoms
from tracker.engine.verdict import Verdict
from tracker.kinds.instrument.readers.base import READERS, ModelReader
from tracker.kinds.landscape.spec.rules import RULES
from tracker.kinds.landscape.spec.types import LANDSCAPE_TYPES, LandscapeType
from tracker.specs.validation import Real, RunSpec, Whole, validate

calls = []


def work(what):
    """Stands for something costly. While the file `stop` exists, Ctrl-C comes at the third call."""
    if len(calls) == 2 and Path("stop").exists():
        raise KeyboardInterrupt
    calls.append(what)


# A kind of run: toss a coin, and audit whether both sides came up.


class CoinSpec(RunSpec):
    p: Real
    tosses: Whole = 6


class CoinResolver(Resolver):
    def resolve(self, point):
        spec = validate(CoinSpec, point)
        resolved = {"kind": "coin", "p": spec.p, "tosses": spec.tosses}
        return make_job(resolved, COIN.result_version, f"coin p={spec.p}")


class Coin(Kind):
    name = "coin"
    in_workers = False

    def resolver(self, folder, address):
        return CoinResolver(folder, address)

    def computer(self, inputs):
        return toss


def toss(job, context):
    spec, done = stored_json(job.spec), context.load()
    for key in map(str, range(spec["tosses"])):
        if key not in done:
            work(key)
            done[key] = random.Random(key).random() < spec["p"]
            context.save({key: done[key]})
    heads = np.cumsum([done[str(n)] for n in range(spec["tosses"])]).tolist()
    ok = 0 < heads[-1] < spec["tosses"]
    rows = {
        "verdict": verdict_rows([Verdict("coin", "both_sides", ok, {"heads": heads[-1]})]),
        "run_result": [{"key": "heads", "value": heads[-1], "text": None}],
        "run_metric": [{"key": "so_far", "step": n, "value": h} for n, h in enumerate(heads)],
    }
    return Computed(ok, rows)


COIN = Coin()


class QuickCoin(Coin):
    in_workers = True


QUICK_COIN = QuickCoin()


# A landscape type: rungs on which one group's reward falls as the other's rises.


class Ladder(LandscapeType):
    rungs: Whole

    def atoms(self):
        heights = np.arange(self.rungs, dtype=float)
        return Atoms(r1=-(heights**2), r2=-(heights[::-1] ** 2))


# A reader: a "model" whose favourite answer depends on the length of the question.


class Counting(ModelReader):
    shift: Whole = 0

    @classmethod
    def make(cls, settings, hints, cache):
        return cls.model_construct(**settings)

    def read(self, questions, asking):
        for q in questions:
            work((q.item_id, q.frame))
            liked = (len(q.message) + self.shift) % len(q.answers)
            lp = [math.log(0.6 if n == liked else 0.1) for n in range(len(q.answers))]
            yield [Reading(q.item_id, q.frame, 0, q.message, None, q.answers, lp)]


# A rule: the group with the largest share decides alone.


class Majority(plugins.RewardRule):
    def rewards(self, states, shares):
        return [pool.logits[:, np.argmax(shares)] for pool in self.pools]


@pytest.fixture(autouse=True)
def registered():
    toys = [(KINDS, "coin", "COIN"), (LANDSCAPE_TYPES, "ladder", "Ladder")]
    toys += [(READERS, "counting", "Counting"), (RULES, "majority", "Majority")]
    for registry, name, attribute in toys:
        registry.register(name, f"{__name__}:{attribute}")
    copy_instruments()
    calls.clear()
    yield
    for registry, name, _ in toys:
        registry.unregister(name)


SPECS = {
    "coin": {"kind": "coin", "p": [0.5, 0.8]},
    "ladder": {"q": 0.4, "steps": 20, "landscape": {"type": "ladder", "rungs": [3, 5]}},
    "majority": plateau(rule="majority", kl=[0.1, 0.5]),
    "counting": {
        "instrument": "habits.toml",
        "reader": {"type": "counting", "model": "abacus", "shift": [0, 1]},
    },
}


@pytest.mark.slow("postgresql")
@pytest.mark.parametrize(
    ("toy", "key", "metric", "tampering"),
    [
        ("coin", "p", "heads", "UPDATE run_metric SET value = value + 1"),
        ("ladder", "rungs", "a_limit", "UPDATE trace SET a_t = a_t / 2"),
        ("majority", "kl", "a_final", "UPDATE group_trace SET mass = mass / 2"),
        ("counting", "shift", "mean_pmass", "UPDATE reader_output SET logprob = logprob - 1"),
    ],
    ids=list(SPECS),
)
def test_a_toy_is_launched_shown_mirrored_pushed_and_verified(
    local, new_database, mlflow, toy, key, metric, tampering
):
    spec = write("s.yaml", SPECS[toy] | {"name": toy})
    assert "2 runs" in local("launch", spec, "--dry-run").stdout
    assert "2 computed" in local("launch", spec).stdout
    again = local.launch(spec)
    assert (again.computed, again.reused) == (0, 2)
    first, second = again.run_ids
    assert len(set(again.runs["name"])) == 2

    assert "audit" in local("show", first).stdout.lower()
    assert key in local("diff", first, second).stdout
    assert first[:8] in local("runs").stdout
    assert "2 runs." in local.api.report().read_text()

    mirrored = mlflow.search_runs([mlflow.get_experiment_by_name(toy).experiment_id])
    assert {run.data.tags["tracker.run_id"] for run in mirrored} == {first, second}
    assert all(metric in run.data.metrics for run in mirrored)
    assert len({v for run in mirrored for k, v in run.data.params.items() if k.endswith(key)}) == 2

    team = User(new_database())
    local("push", team.url)
    assert team.launch(spec).run_ids == [first, second]
    assert list(team.api.verify(mlflow="off")["result"]) == ["confirmed"] * 2
    team.tamper(tampering)
    assert list(team.api.verify([first], mlflow="off")["result"]) == ["differs"]


@pytest.mark.parametrize(("toy", "parts"), [("coin", 2 * 6), ("counting", 2 * 6 * 4)])
def test_a_toy_goes_on_where_it_was_stopped(user, toy, parts):
    spec = write("s.yaml", SPECS[toy])
    write("stop", "")
    user("launch", spec, "--mlflow", "off", status=130)
    assert (user.value("SELECT status FROM runs"), user.count("unfinished")) == ("died", 2)
    Path("stop").unlink()
    assert user.launch(spec).computed == 2
    assert len(calls) == parts and user.count("unfinished") == 0 and user.count("runs") == 2


@pytest.mark.parametrize("toy", ["coin", "ladder", "majority"])
def test_workers_find_a_toy(local, toy):
    KINDS.unregister("coin"), KINDS.register("coin", f"{__name__}:QUICK_COIN")
    assert local.launch(SPECS[toy], workers=2).computed == 2
    assert not calls
    assert set(local.api.verify(mlflow="off")["result"]) == {"confirmed"}


def test_equal_runs_of_a_toy_from_two_histories_count_once(local):
    other = User("other.db")
    local.launch(SPECS["coin"]), other.launch(SPECS["coin"])
    local("pull", "other.db")
    assert (local.count("runs"), local.count("run_results")) == (2, 2)
    assert local.count("run_metrics") == 2 * 6


@pytest.mark.parametrize(
    "given", [{"rows": {"trace": [{"t": 0}]}}, {"arrays": {"run_metric": np.zeros((1, 3))}}]
)
def test_results_that_no_table_would_take_are_never_dropped(local, monkeypatch, given):
    monkeypatch.setattr(Coin, "computer", lambda *_: lambda *_: Computed(True, **given))
    with pytest.raises(TrackerError, match="its kind has no such table"):
        local.launch(SPECS["coin"])
    assert local.count("runs") == 0


def test_a_result_without_an_audit_is_a_failed_run(local, monkeypatch):
    monkeypatch.setattr(Coin, "computer", lambda *_: lambda *_: Computed())
    assert "neither audit_ok nor an error" in local.launch(SPECS["coin"]).runs["error"][0]


def luck(db, request):
    top, where = request.options["top"], request.filters.clause("key = 'heads'")
    query = f"SELECT value FROM run_results {where} ORDER BY value DESC"
    table = plugins.AnswerTable("Heads", f"SELECT * FROM ({query} LIMIT {top}) AS best", dict)
    return plugins.Answer("coins", lambda: iter([f"These are the best {top}."]), {"heads": table})


def test_a_kinds_manifest_adds_comparisons_and_options_and_leaves_other_runs_alone(
    local, monkeypatch
):
    top = plugins.Option("top", "--top", "How many.", int, default=5)
    every, raw = (plugins.Option(name, f"--{name}", "", bool) for name in ("all", "raw"))
    manifest = plugins.Manifest(
        "coin",
        comparisons=[plugins.Comparison("luck", "", "", f"{__name__}:luck", "", options=[top])],
        exports=[plugins.Export(every, "", [raw])],
    )
    monkeypatch.setattr(Coin, "manifest", manifest)
    (run, _) = local.launch(SPECS["ladder"]).run_ids
    assert all(word in local("compare", "--help").stdout for word in ("luck", "--top"))
    assert run[:8] in local("show", run).stdout and local("compare", "claims").stdout
    assert "--top does not go with" in local.refused("compare", "rho", "--top", "2")
    local.launch(SPECS["coin"])
    most = local.value("SELECT max(value) FROM run_results")
    assert local.json("compare", "luck", "--top", "1") == [{"value": most}]
    assert len(local.api.compare("luck")) == 2


def test_the_report_leads_with_the_results_of_a_kind_without_comparisons(local):
    local.launch(SPECS["coin"])
    assert "no finding yet" not in local.api.report().read_text()


@pytest.mark.parametrize(
    ("member", "value", "advice"),
    [
        ("comparisons", [], "no longer has `comparisons`, so use `manifest`"),
        ("commands", [], "no longer has `commands`, so use `manifest`"),
        ("lacks", lambda self, spec: None, "use `unavailable_reason`"),
        ("tolerance", lambda self: None, "use `checker`"),
        ("tables", lambda self: [], "`tables` is now an attribute"),
        ("manifest", plugins.Manifest("dice"), "with the name 'coin'"),
        ("manifest", plugins.Manifest("coin", 2), "set `result_version` on the class"),
    ],
)
def test_a_kind_is_told_of_a_member_that_would_be_ignored(
    local, monkeypatch, request, member, value, advice
):
    name = re.sub(r"\W", "_", request.node.name)  # a loaded plug-in is cached by its path
    monkeypatch.setitem(globals(), name, type("OldCoin", (Coin,), {member: value}))
    KINDS.unregister("coin"), KINDS.register("coin", f"{__name__}:{name}")
    assert advice in local.refused("launch", write("s.yaml", SPECS["coin"]))


def test_the_interface_of_a_kind_stays_small():
    members = {name for name in (*dir(Kind), *Kind.__annotations__) if not name.startswith("_")}
    assert {"name", "resolver", "tables"} <= members and len(members) <= 16


def test_nested_keys_stay_apart_as_parameters():
    spec = {"a": {"opt": {"lr": 1}}, "b": {"opt": {"lr": 2}}}
    assert COIN.spec_type.model_validate(spec).params() == {"a_opt_lr": 1, "b_opt_lr": 2}
