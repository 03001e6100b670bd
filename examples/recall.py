"""A task that needs memory, with the built-in LSTM and with your own module: python examples/recall.py

It needs the torch extra.
"""

import gymnasium
import numpy as np
import torch
from torch import nn

import rollscope as rs


class Recall(gymnasium.Env):
    """A cue is shown at step 0, and must be repeated at step 5."""

    observation_space = gymnasium.spaces.Dict(
        {"cue": gymnasium.spaces.Box(-1, 1, (1,), np.float32), "clock": gymnasium.spaces.Discrete(7)}
    )
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return {"cue": np.float32([2 * self.cue - 1]), "clock": 0}, {}

    def step(self, action):
        self.time += 1
        over = self.time == 6
        return {"cue": np.float32([0]), "clock": self.time}, float(over and action == self.cue), over, False, {}


class GRUModule(nn.Module):
    """Observations arrive as a dict of tensors, shape [batch, time, ...], with discrete fields one-hot."""

    def __init__(self, inputs, outputs, size=32):
        super().__init__()
        self.gru = nn.GRU(inputs, size, batch_first=True)
        self.policy, self.value = nn.Linear(size, outputs), nn.Linear(size, 1)

    def initial_state(self):
        return torch.zeros(self.gru.hidden_size)

    def forward(self, obs, state):
        features, state = self.gru(torch.cat([obs["cue"], obs["clock"]], dim=-1), state[None])
        self.activations = {"memory": features}
        return self.policy(features), self.value(features), state[0]


MODELS = {"MLP": {}, "LSTM": {"recurrent": True}, "own GRU": {"module": GRUModule}}

if __name__ == "__main__":
    for name, model in MODELS.items():
        config = rs.Config(env=Recall, model=model, stop={"env_steps": 20_000}, progress=False)
        with rs.Trainer(config) as trainer:
            trainer.fit()
            print(f"{name}: {trainer.evaluate(episodes=200)['eval/return/mean']:.1%} right")
