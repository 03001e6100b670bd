"""Envs and modules whose policies were stored in format 1. Each is fed differently by a new policy.

`format-1/` was written by running this file in that release, with absolute paths then made relative.
"""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from torch import nn

import rollscope as rs

STORED = Path(__file__).parent / "format-1"
PUSH = spaces.Box(-1, 1, (1,))
# For each case: its observation space, its action space, and its model settings.
CASES = {
    "planes": (spaces.Box(0, 255, (12, 8, 8), np.uint8), PUSH, {"conv": [[1, 3, 4]], "hidden": []}),
    "stack": (spaces.Dict(a=spaces.Box(0, 255, (2, 8, 8, 1), np.uint8), b=spaces.Discrete(3)), PUSH, {"hidden": []}),
    "float_picture": (spaces.Box(0, 1, (8, 8, 1)), PUSH, {"hidden": []}),
    "float64": (spaces.Box(np.array([1e9, 0, 5]), np.array([1e9 + 200, 1e-5, 5]), dtype=np.float64), PUSH, {}),
    "one_sided": (spaces.Box(-1, 1, (2,)), spaces.Box(0, np.inf, (1,)), {"previous": ["action", "reward"]}),
    "module": (
        spaces.Dict(ids=spaces.Box(0, 49, (2,), np.int64), picture=spaces.Box(0, 255, (8, 8), np.uint8)),
        PUSH,
        {"module": "policy_fixtures.cases:Mine"},
    ),
}


class Noise(gymnasium.Env):
    def __init__(self, case):
        self.observation_space, self.action_space, _ = CASES[case]

    def reset(self, *, seed=None, options=None):
        self.t, self.first_seed = 0, seed
        return observation(self.observation_space, seed), {}

    def step(self, action):
        self.t += 1
        obs = observation(self.observation_space, self.first_seed + self.t)
        return obs, round(float(action[0]), 2), self.t == 4, False, {}

    def render(self):
        return np.full((16, 16, 3), 50 * self.t, np.uint8)


def observation(space, seed):
    """A point of a space, from arithmetic alone, so that no library's generator can change it."""
    if isinstance(space, spaces.Dict):
        return {key: observation(each, seed) for key, each in space.items()}
    if isinstance(space, spaces.Discrete):
        return seed % int(space.n)
    share = (np.arange(1, space.low.size + 1) ** 2 * (seed % 1000 + 17) * 37 % 101 / 101).reshape(space.shape)
    return (space.low + share * (space.high - space.low)).astype(space.dtype)


class Mine(nn.Module):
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
    model = CASES[case][2] if case == "module" else {"hidden": [2], **CASES[case][2]}
    return rs.Config(
        env="policy_fixtures.cases:Noise",
        env_config={"case": case},
        run_dir=run_dir,
        model=model,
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
