"""Envs, baselines and callbacks that several files of evaluation tests share."""

import random

import numpy as np
from toys import Walk

import rollscope as rs

SPREAD = "mpe2.simple_spread_v4:parallel_env"


def zero(obs):
    """A baseline that always takes action 0."""
    return 0


class GlobalRandom(Walk):
    """Draws from Python's and NumPy's global generators."""

    def draw(self):
        return random.gauss(0, 1) + np.random.normal()


class Market(Walk):
    """One step, whose reward shows which arguments the env was made with."""

    def __init__(self, split="train", fee=0):
        super().__init__(length=1)
        self.pay = {"train": 10, "val": 20, "test": 30}[split] - fee

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.pay, *rest


class Crashes(rs.Callback):
    """Counts each action 1 as a crash."""

    def on_episode_step(self, episode):
        episode.log("crashes", episode.last_action(), "sum")
