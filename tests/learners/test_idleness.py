"""A policy rests once there is nothing left to learn."""

import itertools

import numpy as np
import pytest
from toys import Walk, config

import rollscope as rs


class ConstantPay(Walk):
    """Pays the same whatever is done, but for the first step of its run."""

    def __init__(self, first, pay, terminates):
        super().__init__()
        self.rewards = itertools.chain([first], itertools.repeat(pay))
        self.terminates = terminates

    def step(self, action):
        obs, _, over, _, _ = super().step(action)
        return obs, next(self.rewards), over and self.terminates, over, {}


@pytest.mark.parametrize(
    ("first", "pay", "terminates", "idle_batches", "rests"),
    [
        pytest.param(1, 1, False, 2, True, id="never falls"),
        pytest.param(-1, 0, True, 2, True, id="avoids every penalty"),
        pytest.param(1, 1, True, 2, False, id="still falls"),
        pytest.param(1, 0, False, 2, False, id="has lost the prize"),
        pytest.param(-1, -1, False, 2, False, id="cannot escape a cost"),
        pytest.param(1, 1, False, None, False, id="turned off"),
    ],
)
def test_the_policy_rests_once_nothing_goes_wrong(first, pay, terminates, idle_batches, rests):
    env_config = {"first": first, "pay": pay, "terminates": terminates}
    ppo = {"epochs": 50, "idle_batches": idle_batches}
    with rs.Trainer(config(ConstantPay, steps=30, env_config=env_config, ppo=ppo)) as trainer:
        for _ in range(6):
            trainer.train()
        before = trainer.get_weights()
        trainer.train()
        after = trainer.get_weights()

    def has_moved(name):
        return np.abs(after[name] - before[name]).max() > 1e-7

    assert has_moved("policy_head.weight") != rests
    assert has_moved("value_head.weight")
