"""The ways to write the `env` setting."""

import sys
from pathlib import Path

import gymnasium
import pytest
from gymnasium.envs.registration import EnvSpec
from toys import Counter, config, train

import rollscope as rs

FILE_WITH_FACTORY = """
from toys import Counter

def make(length):
    return Counter(length)
"""


def mean_length_when_asked_for_two(env):
    (result,) = train(config(env, env_config={"length": 2}))
    return result["train/length/mean"]


def from_keywords(length):
    return Counter(length)


def from_one_dict(config):
    return Counter(**config)


@pytest.mark.parametrize("env", [Counter, from_keywords, from_one_dict, "toys:Counter"])
def test_an_env_may_be_a_class_a_factory_or_a_name_in_a_module(env):
    assert mean_length_when_asked_for_two(env) == 2


def test_an_env_may_be_a_registered_id(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", EnvSpec("Mine-v0", Counter))

    assert mean_length_when_asked_for_two("Mine-v0") == 2


@pytest.mark.parametrize("file_name", ["my sim.py", "json.py"])
def test_an_env_may_be_in_a_file_that_cannot_be_imported_by_its_name(file_name, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path(file_name).write_text(FILE_WITH_FACTORY)

    assert mean_length_when_asked_for_two(f"{file_name}:make") == 2


class ObservesText(Counter):
    observation_space = gymnasium.spaces.Text(5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "CartPol-v1"}, "Did you mean 'CartPole-v1'"),
        ({"env": "toys:Countr"}, "Did you mean 'Counter'"),
        ({"env": "nowhere.py:Env"}, "There is no file"),
        ({"env": "no_such_module:Env"}, "There is no module"),
        ({"env": lambda: None}, "Return the env"),
        ({"env": Counter, "env_config": {"lenght": 3}}, "Did you mean 'length'"),
        ({"env": ObservesText}, "not supported"),
    ],
)
def test_an_env_that_cannot_be_made_is_explained_and_leaves_no_folder(settings, message):
    with pytest.raises(rs.ConfigError, match=message):
        rs.Trainer(config(**settings))

    assert not Path("run").exists()
