"""Whole tasks are learnt."""

import numpy as np
import pytest
from gymnasium import spaces
from toys import Counter, config, vector

import rollscope as rs

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("env", "env_steps", "solved_return", "seed"),
    [
        ("CartPole-v1", 100_000, 475, 0),
        ("CartPole-v1", 100_000, 475, 1),
        ("CartPole-v1", 100_000, 475, 2),
        ("Acrobot-v1", 200_000, -100, 0),
    ],
)
def test_the_defaults_learn(env, env_steps, solved_return, seed):
    with rs.Trainer(rs.Config(env=env, seed=seed, stop={"env_steps": env_steps}, progress=False)) as trainer:
        trainer.fit()

        assert trainer.evaluate(episodes=50)["eval/return/mean"] >= solved_return


class Controls(Counter):
    """Pays for setting each kind of action to one value."""

    action_space = spaces.Dict(
        gear=spaces.Discrete(3, start=-1),
        dials=spaces.Tuple([spaces.MultiDiscrete([2, 4], start=[5, 0]), spaces.MultiBinary(2)]),
        force=spaces.Box(100, 300, (1,), np.float64),
        count=spaces.Box(0, 6, (), np.int32),
    )

    def step(self, action):
        assert self.action_space.contains(action)
        dials, switches = action["dials"]
        right_choices = int(action["gear"] == -1) + (dials == [6, 2]).sum() + (switches == [1, 0]).sum()
        reward = right_choices - abs(action["force"][0] - 250) / 50 + action["count"] / 3
        return vector(0), reward, True, False, {}


def test_every_kind_of_action_is_learnt_within_its_bounds():
    with rs.Trainer(config(Controls, envs=4, steps=256, ppo={"epochs": 10, "lr": 5e-3})) as trainer:
        for _ in range(25):
            trainer.train()

    action = trainer.actor()(vector(0))
    dials, switches = action["dials"]
    assert action["gear"] == -1
    assert action["count"] == 6
    assert dials.tolist() == [6, 2]
    assert switches.tolist() == [1, 0]
    assert action["force"] == pytest.approx([250], abs=15)
