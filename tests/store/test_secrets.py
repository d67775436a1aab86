"""Keys, tokens and passwords are masked, and ordinary settings are left as they are."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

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
        "https://hooks.slack.com/services/{}",
    ],
)
def test_a_secret_within_a_text_is_masked_and_the_rest_is_kept(text):
    assert masked(text.format(RANDOM)) == text.format("***")


@pytest.mark.parametrize("prefix", ["sk-", "sk-ant-api03-", "hf_", "ghp_", "AIza", "gsk_"])
def test_a_key_is_masked_by_its_shape_under_any_name(prefix):
    key = prefix + RANDOM
    assert masked({"x": f"https://host/{key}/v1", key: 1}) == {"x": "https://host/***/v1", "***": 1}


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
