"""Envs and modules whose policies were stored in format 1. Each is fed differently by a new policy.

`format-1/` was written by running this file in that release, with absolute paths then made relative.
"""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from torch import nn

import rollscope as rs

STORED = Path(__file__).parent / "format-1"
PUSH = spaces.Box(-1, 1, (1,))


class Case(NamedTuple):
    observation_space: spaces.Space
    action_space: spaces.Space
    model: dict


CASES = {
    "planes": Case(spaces.Box(0, 255, (12, 8, 8), np.uint8), PUSH, {"conv": [[1, 3, 4]], "hidden": []}),
    "stack": Case(
        spaces.Dict(a=spaces.Box(0, 255, (2, 8, 8, 1), np.uint8), b=spaces.Discrete(3)), PUSH, {"hidden": []}
    ),
    "float_picture": Case(spaces.Box(0, 1, (8, 8, 1)), PUSH, {"hidden": []}),
    "float64": Case(
        spaces.Box(np.array([1e9, 0, 5]), np.array([1e9 + 200, 1e-5, 5]), dtype=np.float64), PUSH, {"hidden": [2]}
    ),
    "one_sided": Case(
        spaces.Box(-1, 1, (2,)), spaces.Box(0, np.inf, (1,)), {"hidden": [2], "previous": ["action", "reward"]}
    ),
    "module": Case(
        spaces.Dict(ids=spaces.Box(0, 49, (2,), np.int64), picture=spaces.Box(0, 255, (8, 8), np.uint8)),
        PUSH,
        {"module": "policy_fixtures.cases:Mine"},
    ),
}


class Noise(gymnasium.Env):
    """Shows four observations that follow from its seed, and pays the action. The stored runs name this class."""

    def __init__(self, case):
        self.observation_space = CASES[case].observation_space
        self.action_space = CASES[case].action_space

    def reset(self, *, seed=None, options=None):
        self.t = 0
        self.first_seed = seed
        return observation(self.observation_space, seed), {}

    def step(self, action):
        self.t += 1
        obs = observation(self.observation_space, self.first_seed + self.t)
        return obs, round(float(action[0]), 2), self.t == 4, False, {}

    def render(self):
        return np.full((16, 16, 3), 50 * self.t, np.uint8)


def observation(space, seed):
    """Return a point of a space, from arithmetic alone, so that no library's generator can change it."""
    if isinstance(space, spaces.Dict):
        return {key: observation(field, seed) for key, field in space.items()}
    if isinstance(space, spaces.Discrete):
        return seed % int(space.n)
    squares = np.arange(1, space.low.size + 1).reshape(space.shape) ** 2
    fractions = squares * (seed % 1000 + 17) * 37 % 101 / 101
    return (space.low + fractions * (space.high - space.low)).astype(space.dtype)


class Mine(nn.Module):
    """A user's module that reads ids and an image. A stored run names this class."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.head = nn.Linear(inputs, outputs + 1)

    def forward(self, obs):
        outputs = self.head(obs["ids"] * obs["picture"][:, 0, :2])
        return outputs[:, 1:], outputs[:, 0]


def actions(policy):
    """What a policy does over ten observations."""
    actor = policy.actor()
    return [float(actor(observation(policy.observation_space, seed), reward=0.5)[0]) for seed in range(10)]


def settings(case, run_dir):
    return rs.Config(
        env="policy_fixtures.cases:Noise",
        env_config={"case": case},
        run_dir=run_dir,
        model=CASES[case].model,
        ppo={"lr": 0.003, "epochs": 2},
        rollout={"envs": 1, "batch_steps": 8},
        progress=False,
    )


if __name__ == "__main__":
    for name in CASES:
        with rs.Trainer(settings(name, name)) as trainer:
            trainer.train()
            trainer.train()
        shutil.rmtree(f"{name}/tensorboard")
    Path("actions.json").write_text(json.dumps({name: actions(rs.load_policy(name)) for name in CASES}))
