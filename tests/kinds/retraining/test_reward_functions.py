"""How a reward function is called, and what it may return."""

import asyncio
import json

import pytest
from trl import rewards as of_trl

from tests.support.models import save_tiny
from tests.support.user import write
from tracker.kinds.retraining.rewards.calling import MissingArgument, call
from tracker.kinds.retraining.rewards.samples import Samples, Tokens
from tracker.migrations.backfills import retraining as backfill
from tracker.store.migrate import open_database

TEXTS, PROMPTS = ["<think>a</think>b", "c"], ["p", "q"]
TOKENS = [Tokens(" ", [1, 2, 1, 2, 1]), Tokens(" ", [3])]
SAMPLES = Samples(2, 5, TEXTS, PROMPTS, {"answer": [4, 5], "text": ["x", "y"]}, TOKENS)


@pytest.mark.parametrize(
    "function",
    [
        lambda texts, prompts: (texts, prompts),
        lambda text, prompt: (text, prompt),
        lambda a, b=None, scale=1: (a, b),
        lambda *both: both,
        lambda prompts, responses: (responses, prompts),
        lambda completions, questions: (completions, questions),
        lambda completions, prompts, /: (completions, prompts),
        lambda prompts, completions, **kwargs: (completions, prompts),
        lambda completions, **kwargs: (completions, kwargs["prompts"]),
        lambda prompts, **kwargs: (kwargs["completions"], prompts),
        lambda **kwargs: (kwargs["completions"], kwargs["prompts"]),
        lambda *, texts, prompts: (texts, prompts),
    ],
)
def test_texts_and_prompts_reach_the_parameters_that_mean_them(function):
    assert call(function, SAMPLES) == (TEXTS, PROMPTS)


def test_a_function_gets_the_columns_and_the_round_that_it_asks_for():
    def function(completions, answer, trainer_state, log_metric, **kwargs):
        log_metric("x", 1)
        return answer, trainer_state.global_step, trainer_state.max_steps

    assert call(function, SAMPLES) == ([4, 5], 2, 5)
    with pytest.raises(MissingArgument, match="takes 'solution', which is neither a column"):
        call(of_trl.accuracy_reward, SAMPLES)


def test_the_functions_that_trl_ships_work_unchanged():
    assert call(of_trl.think_format_reward, SAMPLES) == [1, 0]
    assert call(of_trl.get_soft_overlong_punishment(6, 2), SAMPLES) == [-0.5, 0]
    assert call(of_trl.get_repetition_penalty_reward(2), SAMPLES) == [-0.5, 0]


def test_an_async_function_keeps_its_loop_and_works_within_another():
    async def function(completions, **kwargs):
        return asyncio.get_running_loop()

    async def notebook():
        return call(function, SAMPLES)

    assert asyncio.run(notebook()) is call(function, SAMPLES)


def test_conversations_columns_and_tokens_are_passed_and_can_be_scored_again(local):
    save_tiny("chat")
    rows = [{"prompt": [{"role": "user", "content": f"Say {n}."}], "bonus": n} for n in (10, 20)]
    write("prompts.jsonl", "\n".join(map(json.dumps, rows)))
    write(
        "r.py",
        "async def f(prompts, completions, completion_ids, bonus, trainer_state, **kwargs):\n"
        "    assert [p[0]['content'] for p in prompts] == [f'Say {n}.' for n in bonus]\n"
        "    own = zip(completions, completion_ids, bonus)\n"
        "    step = 100 * trainer_state.global_step\n"
        "    return [step + n + len(ids) + len(c[0]['content']) / 100 for c, ids, n in own]\n",
    )
    functions = {"mine": "r.py:f", "theirs": "trl.rewards:think_format_reward"}
    spec = {
        "rounds": 1,
        "samples": 8,
        "model": {"type": "transformers", "model": "chat", "prompts": "prompts.jsonl"},
        "groups": {
            n: {"reward": {"type": "function", "function": f}} for n, f in functions.items()
        },
    }
    spec["model"]["max_tokens"] = 3
    assert local.launch(spec).computed == 1
    for row in local.rows("SELECT * FROM sample_rewards WHERE group_name = 'mine'"):
        bonus = 10 if "10" in row["prompt"] else 20
        assert row["reward"] == pytest.approx(100 * row["t"] + bonus + 3 + len(row["text"]) / 100)
    assert local.launch(spec).reused == 1
    (checked,) = local.api.verify(mlflow="off", allow_code=True).to_dict("records")
    assert (checked["result"], checked["how"]) == ("confirmed", "scored and picked again")


@pytest.mark.parametrize("name", ["late_import", "in_a_pool"])
def test_a_function_may_import_late_and_use_a_pool(local, parrot, name):
    write("code/neighbour.py", "size = len\n")
    write(
        "code/r.py",
        """import multiprocessing
from concurrent.futures import ProcessPoolExecutor
def one(text):
    import neighbour
    return neighbour.size(text)
def late_import(texts, prompts):
    return map(one, texts)
def in_a_pool(texts, prompts):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return list(pool.map(one, texts))
""",
    )
    assert local.launch(parrot(f"code/r.py:{name}", rounds=0)).computed == 1
    assert all(r["reward"] == len(r["text"]) for r in local.rows("SELECT * FROM sample_rewards"))


@pytest.mark.parametrize(("value", "t"), [("None", 0), ("float('nan')", 2), ("-float('inf')", 0)])
def test_a_missing_reward_fails_the_run_and_the_next_launch_tries_again(local, parrot, value, t):
    write(
        "rewards.py",
        "import os\ndef score(completions, trainer_state, **kwargs):\n"
        f"    fails = trainer_state.global_step == {t} and not os.path.exists('mended')\n"
        f"    return [{value} if fails and c == 'zzzz' else len(c) for c in completions]\n",
    )
    failed = local.launch(spec := parrot(model="saving"))
    assert failed.failed == 1
    assert "the group 'g'" in failed.runs["error"][0] and "'zzzz'" in failed.runs["error"][0]
    write("mended", "")
    assert local.launch(spec).computed == 1


def test_keys_in_a_reward_file_are_used_and_not_stored(local, parrot):
    code = (
        'KEY = "sk-proj-A1b2C3d4E5f6G7h8I9j0"\n'
        'CLIENT = dict(password="hunter2", eos_token="<s2>")\n'
        "def score(texts, prompts):\n    token = len(KEY + CLIENT['password'])\n"
        "    return [token + len(text) for text in texts]\n"
    )
    write("rewards.py", code)
    (run,) = local.launch(parrot()).run_ids
    assert local.value("SELECT min(reward) FROM sample_rewards") == 28 + 7 + 1
    stored = local.api.show(run)["spec"]["groups"]["g"]["reward"]["source"]
    assert stored.startswith(code.replace(code[7:35], "***").replace("hunter2", "***"))
    assert local.launch(None, from_run=run, allow_code=True).run_ids == [run]
    write("rewards.py", code.replace("token +", "token -"))
    assert "secrets masked" in local.refused("launch", "--from", run, "--allow-code")
    assert "secrets masked" in local.api.verify(mlflow="off", allow_code=True)["how"][0]


def test_old_runs_whose_function_got_its_arguments_exchanged_are_marked(local, parrot):
    write(
        "r.py",
        "def ours(texts, prompts):\n    return list(map(len, texts))\n"
        "def theirs(\n    prompts, completions\n):\n    return list(map(len, completions))\n",
    )
    _, theirs = local.launch(parrot(["r.py:ours", "r.py:theirs"], rounds=0)).run_ids
    query = (
        "SELECT run_id FROM run JOIN annotation USING (run_key) WHERE value LIKE '%as `prompts`%'"
    )
    for version, expected in (2, []), (1, [{"run_id": theirs}]), (1, [{"run_id": theirs}]):
        local.tamper(f"UPDATE run SET result_version = {version}")
        with open_database(local.url, write=True) as db:
            backfill.complete(db)
        assert local.rows(query) == expected
