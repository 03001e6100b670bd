"""`envpool:ID`, against a stand-in for EnvPool."""

import importlib.machinery
import sys
import types

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from toys import BOX, TWO, Collect, Walk, config, lines, train

import rollscope as rs


class FakePool(VectorEnv):
    """Behaves as EnvPool 1.2 does: it has one copy's spaces, is seeded only when made, and draws the copies asked."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    observation_space = BOX
    single_observation_space = BOX
    action_space = TWO
    single_action_space = TWO

    def __init__(self, task_id, num_envs=1, batch_size=0, seed=42, render_mode=None):
        self.num_envs = num_envs
        self.render_mode = render_mode
        self.is_async = batch_size not in (0, num_envs)
        self._copies = SyncVectorEnv([Walk] * num_envs)
        self._copies.reset(seed=seed)

    def __len__(self):
        return self.num_envs

    def reset(self, *, seed=None, options=None):
        return self._copies.reset()

    def step(self, actions):
        return self._copies.step(actions)

    def render(self, env_ids=(0,)):
        assert self.render_mode == "rgb_array"
        return np.stack([self._copies.envs[index].render() for index in env_ids])


@pytest.fixture(autouse=True)
def fake_envpool(monkeypatch):
    module = types.ModuleType("envpool")
    module.__spec__ = importlib.machinery.ModuleSpec("envpool", None)
    module.make_gymnasium = FakePool
    module.list_all_envs = lambda: ["Walk-v0"]
    monkeypatch.setitem(sys.modules, "envpool", module)


def train_once(*callbacks, **settings):
    (result,) = train(config("envpool:Walk-v0", *callbacks, envs=4, steps=24, **settings))
    return result


def test_a_pool_has_as_many_copies_as_the_run_has_envs():
    seen = Collect()

    train_once(seen)

    assert {episode.env_index for episode in seen.episodes} == {0, 1, 2, 3}


def test_a_pool_follows_the_runs_seed():
    first = train_once()
    second = train_once(seed=1, run_dir="second")

    assert first["train/return/mean"] != second["train/return/mean"]


def test_evaluation_episodes_differ_and_are_paired_with_a_baselines():
    result = train_once(evaluation={"every": 1, "episodes": 3, "baselines": {"random": "random"}})

    assert result["eval/return/std"] > 0
    assert result["eval/vs/random/paired"]


def test_an_evaluation_episode_is_recorded():
    result = train_once(evaluation={"every": 1, "episodes": 3}, video={"every": 1})

    assert len(result.media) == 1


def test_an_evaluation_episode_replays():
    train_once(evaluation={"every": 1, "episodes": 3})
    logged_returns = {line["id"]: line["return"] for line in lines("run/episodes.jsonl")}

    assert rs.replay("run", "eval-1-2").total_reward == logged_returns["eval-1-2"]


@pytest.mark.parametrize(
    ("env", "env_config", "message"),
    [
        ("envpool:Wlak-v0", {}, "Did you mean 'Walk-v0'"),
        ("envpool:Walk-v0", {"seed": 1}, "Set the run's seed"),
        ("envpool:Walk-v0", {"batch_size": 2}, "Remove its batch_size"),
        ("envpool:make_gymnasium", {"task_id": "Walk-v0", "num_envs": 4, "batch_size": 2}, "Remove its batch_size"),
    ],
)
def test_settings_that_cannot_be_followed_are_refused(env, env_config, message):
    with pytest.raises(rs.ConfigError, match=message):
        rs.Trainer(config(env, envs=4, env_config=env_config))
