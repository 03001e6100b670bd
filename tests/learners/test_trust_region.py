"""An update is held within `ppo.kl_limit`."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from toys import Counter, config, train, vector

import rollscope as rs


class Copy(gymnasium.Env):
    """Repeat the observation. A perfect return is 0."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.target = seed % 1000 / 1000 - 0.5
        return vector(self.target), {}

    def step(self, action):
        return vector(self.target), -abs(float(action[0]) - self.target), True, False, {}


def worst_return_once_solved(kl_limit):
    ppo = {"epochs": 10, "minibatch": 32, "lr": 0.01, "kl_limit": kl_limit}
    results = train(config(Copy, steps=64, model={"log_std": -2}, ppo=ppo), 100)
    returns = np.array([result["train/return/mean"] for result in results])
    is_solved = returns > -0.02
    assert is_solved.any()
    return returns[is_solved.argmax() :].min()


@pytest.mark.slow
def test_a_solved_task_stays_solved_as_the_deviation_shrinks():
    assert worst_return_once_solved(kl_limit=0.1) > -0.04


@pytest.mark.slow
def test_without_the_limit_that_task_is_lost_again():
    assert worst_return_once_solved(kl_limit=None) < -0.1


class Push(Counter):
    """Has one observation, and pays the action."""

    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return vector(0), {}

    def step(self, action):
        return vector(0), float(action[0]), True, False, {}


def overshooting():
    """With no hidden layer, the policy is one very narrow normal distribution, whose KL divergence has a formula."""
    return config(Push, steps=64, model={"hidden": [], "log_std": -6}, ppo={"lr": 0.1, "kl_limit": 0.05})


def test_an_update_is_held_within_the_limit():
    with rs.Trainer(overshooting()) as trainer:
        result = trainer.train()
        mean, log_std = trainer.get_weights()["policy_head.bias"].tolist()

    kl = log_std + 6 + (np.exp(-12) + mean**2) / (2 * np.exp(2 * log_std)) - 0.5
    assert 0.01 < kl <= 0.05
    assert mean > 0
    assert result["learn/default/update_kl"] == pytest.approx(kl, rel=1e-3)


def test_the_update_after_one_that_went_too_far_takes_smaller_steps():
    results = train(overshooting(), 2)

    assert [result["learn/default/lr_factor"] for result in results] == [1, 0.5]
