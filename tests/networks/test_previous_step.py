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

    observation_space = BOX
    action_space = TWO

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.arm = self.np_random.integers(2)
        return vector(0), {}

    def step(self, action):
        self.t += 1
        reward = 100.0 if action == self.arm else 0.0
        return vector(0), reward, self.t == 10, False, {}

    def render(self):
        return np.eye(16)


def play_bandit(actor, seed):
    env = Bandit()
    obs, _ = env.reset(seed=seed)
    actor.reset()
    reward = None
    total = 0.0
    for _ in range(10):
        obs, reward, *_ = env.step(actor(obs, reward=reward))
        total += reward
    return total


WITH_EACH_NETWORK = pytest.mark.parametrize("network", [{}, {"recurrent": True, "memory": 8}])


@pytest.mark.slow
@WITH_EACH_NETWORK
def test_a_bandit_is_learnt_from_the_previous_step(network):
    model = {"previous": BOTH, "hidden": [16], **network}

    train(config(Bandit, envs=10, steps=500, model=model, ppo={"epochs": 10, "lr": 5e-3, "gamma": 0.5}), 12)

    actor = rs.load_policy("run").actor()
    # The first pull is a guess.
    assert {play_bandit(actor, seed) for seed in range(8)} == {900, 1000}


@WITH_EACH_NETWORK
def test_an_actor_needs_the_reward_after_its_first_step(network):
    train(config(Bandit, model={"previous": BOTH, **network}))
    actor = rs.load_policy("run").actor()
    actor(vector(0))

    with pytest.raises(rs.EnvError, match=r"Pass actor\(obs, reward=reward\)"):
        actor(vector(0))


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


def test_a_users_module_gets_the_previous_step_across_batches_and_zeros_at_the_start():
    seen = Collect()

    train(config(Mixed, seen, steps=3, model={"module": Echo, "previous": BOTH, "normalize_obs": False}), 4)

    taken = np.concatenate([trajectory.sampled_actions for trajectory in seen.trajectories])
    shown_actions = np.concatenate([trajectory.activations["action"] for trajectory in seen.trajectories])
    shown_rewards = np.concatenate([trajectory.activations["reward"] for trajectory in seen.trajectories])
    assert shown_rewards.ravel().tolist() == [0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 0, 1]
    for row in range(12):
        starts_episode = row % 5 == 0
        choice, *others = np.zeros(4) if starts_episode else taken[row - 1]
        one_hot = np.eye(3)[int(choice)]
        assert shown_actions[row].tolist() == [*one_hot, *others]


def test_a_module_that_cannot_take_the_previous_step_is_refused():
    with pytest.raises(rs.ConfigError, match="forward must take previous_reward"):
        rs.Trainer(config(Counter, model={"module": nn.Linear(1, 2), "previous": "Reward"}))


def test_a_run_that_reads_the_previous_step_replays():
    train(config(Bandit, steps=25, model={"previous": BOTH}))
    first_episode = lines("run/episodes.jsonl")[0]

    main(["replay", "run", first_episode["id"], "--output", "again.mp4"])

    assert len(frames("again.mp4")) == 11
