"""Settings files load as people write and save them, and one that cannot be read says why."""

from pathlib import Path

import pytest

import rollscope as rs
from rollscope.config.toml_file import read_settings

TOML = '# caf\u00e9\nenv = "CartPole-v1"\n[ppo]\nlr = 3e-4\n[stop]\nenv_steps = 100_000\n'


CLEAN = rs.Config(env="CartPole-v1", ppo=rs.PPOConfig(lr=3e-4), stop={"env_steps": 100_000})


def load(file_content):
    file = Path("settings.toml")
    file.write_bytes(file_content)
    return rs.Config(**read_settings(file))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_toml_loads_as_editors_save_it(encoding, ending):
    assert load(TOML.replace("\n", ending).encode(encoding)) == CLEAN


@pytest.mark.parametrize(("encoding", "word"), [("cp1251", "\u043c\u0438\u0440"), ("cp1252", "caf\u00e9")])
def test_a_legacy_code_page_is_refused_and_never_guessed(encoding, word):
    text = f'env = "CartPole-v1"\n[env_config]\nname = "{word}"\n'

    with pytest.raises(rs.ConfigError, match=r"not UTF-8 or UTF-16 \(see line 3\).*Save it as UTF-8"):
        load(text.encode(encoding))


@pytest.mark.parametrize(
    ("clean", "typed"), [("3e-4", '"3e-4"'), ("100_000", "1e5"), ("100_000", '" 100_000 "'), ('-v1"', '-v1 "')]
)
def test_values_load_as_people_type_them(clean, typed):
    assert load(TOML.replace(clean, typed).encode()) == CLEAN


@pytest.mark.parametrize(
    ("clean", "typed", "message"),
    [
        ("lr", "LR", "Did you mean 'ppo.lr'"),
        ("[ppo]", "[PPO]", "Did you mean 'ppo'"),
        ("100_000", "100,000", r"not valid TOML.*line 6"),
        ("100_000", '"100,000"', r"stop\.env_steps should be a valid integer"),
        ('"CartPole-v1"', "\u201cCartPole-v1\u201d", "straight quotes"),
        ("3e-4", "[" * 2000 + "]" * 2000, "nests more than"),
        ("lr", "a." * 30_000 + "lr", "nests more than"),
        ("3e-4", "{" + "'a b'." * 30_000 + "c = 1}", "nests more than"),
        ("100_000", "100.000", r"stop\.env_steps has a point.*Write 100_000"),
    ],
    ids=lambda value: value[:12],
)
def test_a_file_that_cannot_be_read_names_the_cause(clean, typed, message):
    with pytest.raises(rs.ConfigError, match=message):
        load(TOML.replace(clean, typed).encode())
