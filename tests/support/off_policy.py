"""Small, quiet runs of SAC and DQN, and envs that serve both."""

import numpy as np
import pytest
from gymnasium import spaces
from toys import TWO, Counter, Walk

import rollscope as rs
from rollscope.training.trainer import run_of

PUSH = spaces.Box(-2, 2, (1,), np.float32)
ACTIONS = {"sac": PUSH, "dqn": TWO}
both = pytest.mark.parametrize("algorithm", ["sac", "dqn"])


def settings(algorithm, env, *callbacks, steps=10, learning=None, rollout=None, **more):
    """A run in ./run that updates from its first batch on. `learning` holds changes to the algorithm's section."""
    section = {"warmup_steps": 0, "minibatch": 8, "updates_per_step": 0.5, "buffer_steps": 1000, **(learning or {})}
    more = {"run_dir": "run", "progress": False, "model": {"hidden": [8]}, algorithm: section, **more}
    rollout = {"batch_steps": steps, **(rollout or {})}
    return rs.Config(env=env, algorithm=algorithm, callbacks=callbacks, rollout=rollout, **more)


def learner_of(trainer, policy="default"):
    return run_of(trainer).policy_store.learners[policy]


class Batches(rs.Callback):
    def __init__(self):
        self.batches = []

    def on_learn_start(self, batch):
        self.batches.append(batch)


class PushCounter(Counter):
    action_space = PUSH


class PushWalk(Walk):
    action_space = PUSH

    def step(self, action):
        return super().step(action[0] > 0)


COUNTER = {"sac": PushCounter, "dqn": Counter}
WALK = {"sac": PushWalk, "dqn": Walk}
