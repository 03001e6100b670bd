"""Tiny envs that each need one more part of PPO to work."""

from typing import NamedTuple

import gymnasium
import pytest
from toys import BOX, TWO, Collect, config, vector

import rollscope as rs

pytestmark = pytest.mark.slow


class Probe(gymnasium.Env):
    """`pay(sign, t, action)` is the reward. The observation is a random sign, or the step if there are two."""

    observation_space = BOX
    action_space = TWO

    def __init__(self, pay, length=1, truncate=False):
        self.pay = pay
        self.length = length
        self.truncate = truncate

    def observe(self):
        return vector(self.t if self.length == 2 else self.sign)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.sign = self.np_random.choice([-1, 1])
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        over = self.t == self.length
        return self.observe(), self.pay(self.sign, self.t, action), over and not self.truncate, over, {}


class Learnt(NamedTuple):
    """The value and the likeliest action, by observation."""

    values: dict
    actions: dict


def learn(iterations=25, gamma=0.9, scale_rewards=False, **env_config):
    seen = Collect()
    ppo = {"epochs": 8, "minibatch": 64, "gamma": gamma, "lr": 5e-3, "scale_rewards": scale_rewards}
    with rs.Trainer(config(Probe, seen, envs=4, steps=128, env_config=env_config, ppo=ppo, model={})) as trainer:
        for _ in range(iterations):
            trainer.train()
    last_batch = seen.batches[-1]
    values = dict(zip(last_batch.obs[:, 0].tolist(), last_batch.values.tolist(), strict=True))
    actions = {obs: trainer.actor()(vector(obs)) for obs in values}
    return Learnt(values, actions)


@pytest.mark.parametrize("scale_rewards", [False, True])
def test_the_value_of_a_constant_reward_is_that_reward(scale_rewards):
    learnt = learn(scale_rewards=scale_rewards, pay=lambda sign, t, action: 1.0)

    assert learnt.values == pytest.approx({-1: 1, 1: 1}, abs=0.05)


def test_the_value_follows_the_observation():
    learnt = learn(pay=lambda sign, t, action: sign)

    assert learnt.values == pytest.approx({-1: -1, 1: 1}, abs=0.05)


def test_the_value_is_discounted():
    learnt = learn(pay=lambda sign, t, action: t == 2, length=2)

    assert learnt.values == pytest.approx({0: 0.9, 1: 1}, abs=0.03)


def test_the_better_action_is_chosen():
    learnt = learn(pay=lambda sign, t, action: 1 - 2 * action)

    assert learnt.actions == {-1: 0, 1: 0}


def test_the_action_follows_the_observation():
    learnt = learn(pay=lambda sign, t, action: sign * (2 * action - 1))

    assert learnt.actions == {-1: 0, 1: 1}


def test_a_time_limit_does_not_end_the_value():
    learnt = learn(iterations=100, gamma=0.98, pay=lambda sign, t, action: 1.0, length=8, truncate=True)

    assert learnt.values == pytest.approx({-1: 50, 1: 50}, abs=2)
