"""Learners: each owns its loss behind `update`, and offers its advantage step for workers to run early."""

import functools
from collections.abc import Mapping
from typing import Protocol

import numpy as np

from rollscope.batch import Batch
from rollscope.callbacks.transitions import AdvantageFn
from rollscope.config import Config
from rollscope.learners.ppo.advantages import gae
from rollscope.learners.ppo.learner import PPO
from rollscope.networks.base import Arrays
from rollscope.policies.network import NetworkPolicy


class Learner(Protocol):
    """Trains one policy."""

    def prepare(self, batch: Batch) -> None:
        """Take in whatever the advantage step depends on. Hooks then see the batch, before `update`."""

    def update(self, batch: Batch, env_steps: int, seed: int) -> dict[str, float]:
        """Change the policy, and return figures for `learn/<policy>/`."""

    def state(self) -> Arrays:
        """Return what a checkpoint keeps besides the policy."""

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Undo `state`."""


def build_learner(config: Config, name: str, policy: NetworkPolicy) -> Learner:
    """Return the learner of one policy."""
    return PPO(policy, config.ppo_for(name))


def build_estimator(config: Config, name: str) -> AdvantageFn:
    """Return the advantage step of that learner."""
    ppo = config.ppo_for(name)
    return functools.partial(gae, gamma=ppo.gamma, gae_lambda=ppo.gae_lambda)
