"""Which names and which parts of a text count as secrets."""

import pytest

from rollscope.utils.redaction import is_secret_name, mask_secrets


@pytest.mark.parametrize(
    "name",
    ["password", "db_passwd", "API_KEY", "apikey", "apiKey", "hf_token", "clientSecret", "aws_secret_access_key"],
)
def test_a_name_for_a_credential_is_secret(name):
    assert is_secret_name(name)


@pytest.mark.parametrize(
    "name",
    ["key", "keys", "sort_key", "tokens", "tokenizer", "pad_token", "token_file", "author", "passes", "secretary"],
)
def test_a_name_that_only_resembles_one_is_not_secret(name):
    assert not is_secret_name(name)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("redis://:p@ss@host:1/0", "redis://:(hidden)@host:1/0"),
        ("Server=a;Password=b c;", "Server=a;Password=(hidden) c;"),
        ("sim --port 1 --api-key=abc --token def", "sim --port 1 --api-key=(hidden) --token (hidden)"),
        (
            'unity:Game?{"additional_args": ["-password", "x"]}',
            'unity:Game?{"additional_args": ["-password", (hidden)]}',
        ),
    ],
)
def test_a_secret_inside_text_is_masked(text, shown):
    assert mask_secrets(text) == shown


@pytest.mark.parametrize("text", ["https://host:8080/a@b?page=2", "tokens.py:secret", "take the token and run"])
def test_text_that_only_looks_like_a_secret_is_left_alone(text):
    assert mask_secrets(text) == text
