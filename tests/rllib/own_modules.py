"""RLModules as programs write them, and small tasks that each is needed for."""

import gymnasium
import numpy as np
import torch
from torch import nn

from rollscope.rllib import Columns, DefaultPPOTorchRLModule, RLModule, TorchRLModule, ValueFunctionAPI

SIGNAL = gymnasium.spaces.Box(-1, 1, (3,), np.float32)
THREE = gymnasium.spaces.Discrete(3)


class Copy(gymnasium.Env):
    """One step. It pays for the action whose entry in the observation is on."""

    observation_space = SIGNAL
    action_space = THREE

    def __init__(self, config=None):
        self.signal = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.signal = self.np_random.integers(3)
        return self.observe(), {}

    def observe(self):
        return np.eye(3, dtype=np.float32)[self.signal]

    def step(self, action):
        return self.observe(), float(action == self.signal), True, False, {}


class MaskedCopy(Copy):
    """The action after the right one is forbidden."""

    observation_space = gymnasium.spaces.Dict({"action_mask": SIGNAL, "observations": SIGNAL})

    def observe(self):
        signal = super().observe()
        return {"action_mask": 1 - np.roll(signal, 1), "observations": signal}

    def step(self, action):
        assert action != (self.signal + 1) % 3
        return super().step(action)


class Recall(Copy):
    """The signal is shown at the start, and the third action is paid."""

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.t += 1
        return np.zeros(3, np.float32), float(self.t == 3 and action == self.signal), self.t == 3, False, {}


class Dense(TorchRLModule, ValueFunctionAPI):
    def setup(self):
        width = self.model_config["width"]
        self.body = nn.Sequential(nn.Linear(self.observation_space.shape[0], width), nn.Tanh())
        self.logits = nn.Linear(width, self.action_space.n)
        self.value = nn.Linear(width, 1)

    def _forward(self, batch, **kwargs):
        features = self.body(batch[Columns.OBS])
        return {Columns.ACTION_DIST_INPUTS: self.logits(features), Columns.EMBEDDINGS: features}

    def compute_values(self, batch, embeddings=None):
        features = self.body(batch[Columns.OBS]) if embeddings is None else embeddings
        return self.value(features).squeeze(-1)


class Masking(DefaultPPOTorchRLModule):
    def __init__(self, *, observation_space, **settings):
        super().__init__(observation_space=observation_space["observations"], **settings)

    def masked(self, forward, batch):
        outputs = forward({**batch, Columns.OBS: batch[Columns.OBS]["observations"]})
        outputs[Columns.ACTION_DIST_INPUTS] += batch[Columns.OBS]["action_mask"].log().clamp(min=-1e30)
        return outputs

    def _forward(self, batch, **kwargs):
        return self.masked(super()._forward, batch)

    def _forward_train(self, batch, **kwargs):
        return self.masked(super()._forward_train, batch)

    def compute_values(self, batch, embeddings=None):
        return super().compute_values({Columns.OBS: batch[Columns.OBS]["observations"]}, embeddings)


class Remembering(TorchRLModule, ValueFunctionAPI):
    def setup(self):
        self.lstm = nn.LSTM(3, 16, batch_first=True)
        self.logits = nn.Linear(16, 3)
        self.value = nn.Linear(16, 1)

    def get_initial_state(self):
        return {"h": np.zeros((1, 16), np.float32), "c": np.zeros((1, 16), np.float32)}

    def remember(self, batch):
        state = tuple(batch[Columns.STATE_IN][part].transpose(0, 1) for part in "hc")
        return self.lstm(batch[Columns.OBS], state)

    def _forward(self, batch, **kwargs):
        features, (hidden, cell) = self.remember(batch)
        state = {"h": hidden.transpose(0, 1), "c": cell.transpose(0, 1)}
        return {Columns.ACTION_DIST_INPUTS: self.logits(features), Columns.STATE_OUT: state}

    def compute_values(self, batch, embeddings=None):
        return self.value(self.remember(batch)[0]).squeeze(-1)


class AlwaysOne(RLModule):
    def _forward(self, batch, **kwargs):
        return {Columns.ACTIONS: torch.ones(len(batch[Columns.OBS]), dtype=torch.int64)}
