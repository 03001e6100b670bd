"""Envs, spaces and modules that several of these tests share."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import nn
from toys import TWO


def pixels(*shape, high=255, dtype=np.uint8):
    return spaces.Box(0, high, shape, dtype)


def showing(space, draw=None):
    """Return an env of one step, which shows `draw(cue)` and pays for repeating the cue, which is 0 or 1."""

    class Showing(gymnasium.Env):
        observation_space = space
        action_space = TWO

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.cue = int(self.np_random.integers(2))
            self.obs = draw(self.cue) if draw else space.sample()
            return self.obs, {}

        def step(self, action):
            return self.obs, float(action == self.cue), True, False, {}

    return Showing


class Layered(nn.Module):
    """A user's module with a choice of middle layer and dtype."""

    def __init__(self, inputs, outputs, layer="none", dtype="float32"):
        super().__init__()
        middle_layers = {"none": nn.Identity(), "dropout": nn.Dropout(0.5), "batch_norm": nn.BatchNorm1d(16)}
        self.body = nn.Sequential(nn.Linear(inputs, 16), middle_layers[layer], nn.Tanh())
        self.policy = nn.Linear(16, outputs)
        self.value = nn.Linear(16, 1)
        self.to(getattr(torch, dtype))

    def forward(self, obs):
        features = self.body(obs)
        return self.policy(features), self.value(features)


def layered(train_mode=False, **arguments):
    """Return the `model` settings for a `Layered`."""
    return {"module": Layered, "module_config": arguments, "train_mode": train_mode}
