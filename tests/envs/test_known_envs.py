"""Envs that other packages provide, by their ids."""

import importlib.machinery
import subprocess
import sys
import types

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from toys import BOX, TWO, Collect, Walk, config, frames, lines, train

import rollscope as rs


def test_minigrid_trains_films_and_replays_from_flags_alone_in_fresh_processes():
    flags = "--wrappers minigrid.wrappers:ImgObsWrapper --run-dir run --env-config.max-steps 6 --video.every 1"
    small = "--rollout.envs 1 --rollout.batch-steps 12 --stop.iterations 1"
    for command in (f"train MiniGrid-Empty-Random-6x6-v0 {flags} {small}", "replay run worst --output worst.mp4"):
        subprocess.run([sys.executable, "-m", "rollscope", *command.split()], check=True, capture_output=True)

    assert len(frames("worst.mp4")) == 7 and frames("run/videos/000001-eval-1-0.mp4")[0].std() > 5


def test_an_atari_episode_is_a_whole_game_with_the_points_that_the_emulator_gave():
    with rs.Trainer(config("ALE/SpaceInvaders-v5", preset="atari")) as trainer:
        env = trainer.make_env()
    game, points = env.unwrapped, []
    step = game.step

    def counted(action):
        answer = step(action)
        points.append(answer[1])
        return answer

    game.step = counted
    obs, info = env.reset(seed=0)
    lives, rewards, over = info["lives"], [], False
    while not over:
        _, reward, over, _, _ = env.step(1)
        rewards.append(reward)

    assert (obs.shape, obs.dtype, lives) == ((4, 84, 84), np.uint8, 3)
    assert game.ale.game_over() and sum(rewards) == sum(points) and max(rewards) >= 30
    assert len(points) == pytest.approx(4 * len(rewards), abs=50)
    assert trainer.config.evaluation.max_steps > 108_000 / 4


def test_breakout_ends_for_a_policy_that_never_fires():
    with rs.Trainer(config("BreakoutNoFrameskip-v4", preset="atari")) as trainer:
        env = trainer.make_env()
    env.reset(seed=0)

    assert any(env.step(0)[2] for _ in range(400)) and env.unwrapped.ale.lives() == 0


def test_an_atari_run_counts_its_limit_in_steps_and_replays_in_colour():
    settings = config("ALE/Pong-v5", preset="atari", env_config={"max_episode_steps": 8}, steps=8)

    assert train(settings)[0]["train/length/mean"] == 8
    pictures = frames(rs.replay("run").video)
    assert [each.shape for each in pictures] == [(210, 160, 3)] * 9 and pictures[-1].std(axis=2).mean() > 5


@pytest.mark.parametrize(
    ("env", "env_config", "message"),
    [
        ("CartPole-v1", {}, "CartPoleEnv is not one"),
        ("mpe2.simple_spread_v4:parallel_env", {}, "is not one"),
        (lambda: gymnasium.make_vec("CartPole-v1", 2), {}, "this is a vector env"),
        (lambda: gymnasium.make("ale_py:ALE/Pong-v5"), {}, "Make it with frameskip=1"),
        ("ale_py:ALE/Pong-v5", {"obs_type": "ram"}, "does not observe the plain screen"),
    ],
)
def test_the_atari_preset_refuses_what_it_cannot_preprocess(env, env_config, message):
    with pytest.raises(rs.ConfigError, match=message):
        rs.Trainer(config(env, env_config=env_config, preset="atari"))


class Pool(VectorEnv):
    """Behaves as EnvPool 1.2 does: it has one copy's spaces, is seeded only when made, and draws the copies asked."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    observation_space = single_observation_space = BOX
    action_space = single_action_space = TWO

    def __init__(self, task_id, num_envs=1, batch_size=0, seed=42, render_mode=None):
        self.num_envs, self.render_mode, self.is_async = num_envs, render_mode, batch_size not in (0, num_envs)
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


@pytest.fixture
def envpool(monkeypatch):
    module = types.ModuleType("envpool")
    module.__spec__ = importlib.machinery.ModuleSpec("envpool", None)
    module.make_gymnasium, module.list_all_envs = Pool, lambda: ["Walk-v0"]
    monkeypatch.setitem(sys.modules, "envpool", module)


def test_an_envpool_task_has_the_runs_envs_and_seeds_and_its_evaluations_replay(envpool):
    seen = Collect()
    evaluation = {"every": 1, "episodes": 3, "baselines": {"random": "random"}}
    result = train(config("envpool:Walk-v0", seen, envs=4, steps=24, evaluation=evaluation, video={"every": 1}))[0]
    other_seed = train(config("envpool:Walk-v0", envs=4, steps=24, seed=1, run_dir="other"))[0]

    assert {episode.env_index for episode in seen.episodes if not episode.evaluation} == {0, 1, 2, 3}
    assert result["train/return/mean"] != other_seed["train/return/mean"]
    assert result["eval/return/std"] > 0 and result["eval/vs/random/paired"] and len(result.media) == 1
    logged = next(line["return"] for line in lines("run/episodes.jsonl") if line["id"] == "eval-1-2")
    assert rs.replay("run", "eval-1-2").total_reward == logged


@pytest.mark.parametrize(
    ("env", "env_config", "message"),
    [
        ("envpool:Wlak-v0", {}, "Did you mean 'Walk-v0'"),
        ("envpool:Walk-v0", {"seed": 1}, "Set the run's seed"),
        ("envpool:Walk-v0", {"batch_size": 2}, "Remove its batch_size"),
        ("envpool:make_gymnasium", {"task_id": "Walk-v0", "num_envs": 4, "batch_size": 2}, "Remove its batch_size"),
    ],
)
def test_envpool_settings_that_cannot_be_followed_are_refused(envpool, env, env_config, message):
    with pytest.raises(rs.ConfigError, match=message):
        rs.Trainer(config(env, envs=4, env_config=env_config))
