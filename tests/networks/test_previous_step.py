"""A network that sees the agent's previous action and reward."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn
from toys import BOX, TWO, Collect, Counter, config, frames, lines, train, vector

import rollscope as rs
from rollscope.cli import main

BOTH = ["action", "reward"]


class Bandit(gymnasium.Env):
    """One of two arms pays, for ten pulls. Nothing but the last pull and its reward says which."""

    observation_space, action_space = BOX, TWO

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.arm = 0, self.np_random.integers(2)
        return vector(0), {}

    def step(self, action):
        self.t += 1
        return vector(0), 100.0 * (action == self.arm), self.t == 10, False, {}

    def render(self):
        return np.eye(16)


@pytest.mark.parametrize("model", [{}, {"recurrent": True, "memory": 8}])
def test_a_bandit_is_learnt_from_the_previous_step_and_its_actor_needs_the_reward(model):
    model = {"previous": BOTH, "hidden": [16], **model}
    train(config(Bandit, envs=10, steps=500, model=model, ppo={"epochs": 10, "lr": 5e-3, "gamma": 0.5}), 12)

    env, actor, returns = Bandit(), rs.load_policy("run").actor(), set()
    for seed in range(8):
        obs, rewards = env.reset(seed=seed)[0], [None]
        actor.reset()
        for _ in range(10):
            rewards.append(env.step(actor(obs, reward=rewards[-1]))[1])
        returns.add(sum(rewards[1:]))
    # The first pull is a guess.
    assert returns == {900, 1000}
    with pytest.raises(rs.EnvError, match=r"Pass actor\(obs, reward=reward\)"):
        actor(obs)


class Mixed(Counter):
    action_space = spaces.Tuple([spaces.Discrete(3, start=5), spaces.Box(-1, 1, (2,)), spaces.MultiBinary(1)])


class Echo(nn.Module):
    def __init__(self, inputs, previous_inputs, outputs):
        super().__init__()
        self.head = nn.Linear(inputs + previous_inputs, outputs + 1)

    def forward(self, obs, previous_action, previous_reward):
        self.activations = {"action": previous_action, "reward": previous_reward}
        outputs = self.head(0.01 * torch.cat([obs, previous_action, previous_reward], dim=1))
        return outputs[:, 1:], outputs[:, 0]


def test_a_users_module_gets_the_previous_step_across_cuts_and_zeros_at_the_start():
    seen = Collect()
    train(config(Mixed, seen, steps=3, model={"module": Echo, "previous": BOTH, "normalize_obs": False}), 4)

    parts = [
        (each.sampled_actions, each.activations["action"], each.activations["reward"]) for each in seen.trajectories
    ]
    taken, shown, rewards = (np.concatenate(column) for column in zip(*parts, strict=True))
    assert rewards.ravel().tolist() == [0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 0, 1]
    for row in range(12):
        before = taken[row - 1] if row % 5 else np.zeros(4)
        assert shown[row].tolist() == [*np.eye(3)[int(before[0])], *before[1:]]


def test_a_module_that_cannot_take_the_previous_step_is_refused():
    with pytest.raises(rs.ConfigError, match="forward must take previous_reward"):
        rs.Trainer(config(Counter, model={"module": nn.Linear(1, 2), "previous": "Reward"}))


def test_such_a_run_replays(capsys):
    train(config(Bandit, steps=25, model={"previous": BOTH}))

    main(["replay", "run", lines("run/episodes.jsonl")[0]["id"], "--output", "again.mp4"])

    assert len(frames("again.mp4")) == 11
