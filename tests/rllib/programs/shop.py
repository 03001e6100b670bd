"""An env in a module of its own, which Ray's workers and their child processes must import through the aliases."""

from gymnasium.spaces import Discrete
from ray.rllib.env import MultiAgentEnv


class Shop(MultiAgentEnv):
    observation_space = action_space = Discrete(2)

    def __init__(self, config):
        super().__init__()
        self.price = config["price"]

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return {"clerk": 0}, {}

    def step(self, actions):
        self.t += 1
        return {"clerk": 1}, {"clerk": self.price}, {"__all__": self.t == 2}, {"__all__": False}, {}
