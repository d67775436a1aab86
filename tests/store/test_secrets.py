"""Keys, tokens and passwords are masked, and ordinary settings are left as they are."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracker.core.labels import check_tags
from tracker.core.secrets import masked

RANDOM = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6"
NAMES = """api_key api-key apiKey OPENAI_API_KEY api_key_openai x-goog-api-key hf_token hub_token
    token replicate_token Authorization password db.password PGPASSWORD db_pass client_secret
    wandb_key aws_secret_access_key AWS_ACCESS_KEY_ID Ocp-Apim-Subscription-Key cookie HF_TOKEN_2
    use_auth_token auth credentials"""


@pytest.mark.parametrize("name", NAMES.split())
def test_a_value_is_masked_by_its_name_at_any_depth(name):
    assert masked({"a": [{name: "FAKE-1"}], "lr": 0.1}) == {"a": [{name: "***"}], "lr": 0.1}


@pytest.mark.parametrize(
    "value",
    [
        {"max_tokens": 16, "eos_token": "<|im_end|>", "pad_token": "END_OF_TEXT", "token": "Yes"},
        {"tokenizer": "meta-llama/Llama-3.1-8B", "tokens": ["a1b2c3d4"], "bos_token_id": 1},
        {"api_key_env": "MY_KEY", "password_file": "/run/pw", "hub_token": None, "token": True},
        {"key": "accuracy", "sort_key": RANDOM, "revision": "0123456789abcdef" * 2, "author": "x"},
        {"secret_word": "plum", "pass": "forward", "pass_at_1": 0.3, "yes_token": "\u0120Yes"},
        {"sep": "a=b", "pair": ["eos_token", "token_type_ids"], "keys": ["api_key", "loss"]},
        {"n_password_leaks": 12, "keeps_secret": "no", "password_locked": "partly"},
        {"has_credentials": "phd", "claude_tokens": "1200", "pwd": "/home/me/run1", "pw": "0.5"},
        {"label_token": "POSITIVE", "steer_token": "\u0120honest", "choice_token": "\u2581Agree"},
        {"model": "hf_Meta3Llama8BInstruct", "name": "sk-baseline-seed-12-lr3"},
        {"reward_key": "helpsteer2helpfulness", "url": "https://host/d?code=en"},
        "reader.api_key_env: the environment variable MY_KEY is not set",
        "max_tokens=16 eos_token=</s> token=None tokenizer=gpt2 use_auth_token=True",
        "task-1234567890abcdefgh sk-learn-v2-baseline hf_hub_download hf_Llama-3-8B-Instruct",
        "http://localhost:8000/model@main?page=2 and git@github.com:lab/code.git",
        "password: none was given to the bearer of bad news",
    ],
)
def test_ordinary_settings_and_messages_are_left_alone(value):
    assert masked(value) == value


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://u:{}@host/db",
        "https://{}@host/repo.git",
        "https://host/v1?key={}&x=1",
        "https://host/blob?sv=1&sig={}",
        "https://host/x?X-Amz-Signature={}",
        "train.py --hf-token {} --lr 1",
        "train.py --api_key={} --lr 1",
        "Namespace(lr=0.1, api_key='{}')",
        '{{"headers": {{"x-api-key": "{}"}}}}',
        "Authorization: Bearer {}",
        "x-api-key: {}",
        "host=db password={} user=me",
        "curl -s -u me:{} https://host",
        "wandb login {}",
        "https://api.telegram.org/bot123456:{}/send",
        "https://host/api?code={}",
        "https://hooks.slack.com/services/{}",
    ],
)
def test_a_secret_within_a_text_is_masked_and_the_rest_is_kept(text):
    assert masked(text.format(RANDOM)) == text.format("***")


@pytest.mark.parametrize("prefix", ["sk-", "sk-ant-api03-", "hf_", "ghp_", "AIza", "gsk_"])
def test_a_key_is_masked_by_its_shape_under_any_name(prefix):
    key = prefix + RANDOM
    assert masked({"x": f"https://host/{key}/v1", key: 1}) == {"x": "https://host/***/v1", "***": 1}


@pytest.mark.parametrize("name", ["key", "hf_auth", "github_pat", "key_openai", "token_hf", "keys"])
@pytest.mark.parametrize("value", [RANDOM, "123e4567-e89b-12d3-a456-426614174000"])
def test_a_random_value_is_masked_under_any_name_that_suggests_a_key(name, value):
    assert masked({name: value, "a": {name: [value]}}) == {name: "***", "a": {name: ["***"]}}


def test_passwords_and_keys_in_less_usual_places_are_masked():
    given = dict.fromkeys(["pwd", "db_pw", "password_prod"], "hunter22")
    assert set(masked(given).values()) == {"***"}
    assert masked({"endpoint": f"https://host/v1/{RANDOM}/x"}) == {
        "endpoint": "https://host/v1/***/x"
    }


def test_a_masked_tag_is_named(capsys):
    assert check_tags({"office_secret": "banana", "paper": "x"})["office_secret"] == "***"
    said = capsys.readouterr().err
    assert "office_secret looks like a secret" in said and "paper" not in said


def test_a_secret_is_masked_by_the_item_or_table_that_names_it():
    assert masked(["--api-key", "abc", "--lr", "1"]) == ["--api-key", "***", "--lr", "1"]
    assert masked([("Authorization", "abc")]) == [("Authorization", "***")]
    assert masked({"credentials": {"id": "abc", "n": 1}}) == {"credentials": {"id": "***", "n": 1}}
    assert masked({"password": 123456}) == {"password": "***"}


def test_a_key_of_no_known_shape_is_masked_if_the_environment_names_it(monkeypatch):
    assert masked(f"bad {RANDOM}") == f"bad {RANDOM}"
    monkeypatch.setenv("AZURE_API_KEY", RANDOM)
    assert masked(f"bad {RANDOM}") == "bad ***"


PIECES = ["api_key", "token", "=", ": ", " ", "'", "--", "x://u:", "@", "?key=", "sk-", RANDOM, "&"]


@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_masking_twice_changes_nothing_more(text):
    assert masked(masked(text)) == masked(text)
