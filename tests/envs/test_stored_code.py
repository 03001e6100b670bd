"""A saved run's env reaches other processes even if they cannot import its module."""

import importlib.util
import sys
from pathlib import Path

import pytest
from toys import config, train

import rollscope as rs

pytestmark = pytest.mark.slow

SOURCE = """
import gymnasium
import toys

class Env(toys.Walk):
    pass

class FixedReward(gymnasium.RewardWrapper):
    def __init__(self, env, amount=1):
        super().__init__(env)
        self.amount = amount

    def reward(self, reward):
        return self.amount
"""


@pytest.fixture
def unimportable(monkeypatch, request):
    """A module that is loaded in this process, under a name that no import would find."""
    path = Path("source.py").resolve()
    path.write_text(SOURCE)
    name = f"nowhere_{request.function.__name__}"
    spec = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, name, module)
    spec.loader.exec_module(module)
    return module


def test_a_saved_run_is_evaluated_in_a_remote_env(unimportable):
    train(config(unimportable.Env, wrappers=[unimportable.FixedReward]))

    result = rs.evaluate("run", episodes=1, rollout={"remote_envs": True})

    assert result["eval/return/mean"] == 6


def test_an_episode_is_replayed_in_a_remote_env(unimportable):
    train(config(unimportable.Env, wrappers=[{"class": unimportable.FixedReward, "amount": 2}]))

    replayed = rs.replay("run", rollout={"remote_envs": True})

    assert replayed.total_reward == 12


def test_a_run_is_resumed_with_workers(unimportable):
    train(config(unimportable.Env, wrappers=[unimportable.FixedReward]))

    with rs.Trainer.resume("run", rollout={"workers": 1}) as trainer:
        result = trainer.train()

    assert result["train/return/mean"] == 6
