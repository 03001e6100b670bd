"""Small, quiet runs that start as a clone, on a task where the sign of the observation is the right action."""

import numpy as np
import pytest
from off_policy import PushWalk
from toys import Walk, vector

import rollscope as rs

each_algorithm = pytest.mark.parametrize("algorithm", ["ppo", "sac", "dqn"])


def sign(obs):
    return int(obs[0] > 0)


def push(obs):
    return vector(1.0 if obs[0] > 0 else -1.0)


ENV = {"ppo": Walk, "sac": PushWalk, "dqn": Walk}
TEACHER = {"ppo": sign, "sac": push, "dqn": sign}


def imitating(env, source, algorithm="ppo", *, steps=600, anchor_steps=None, **more):
    learning = {"epochs": 2} if algorithm == "ppo" else {"minibatch": 16, "buffer_steps": 1000, "updates_per_step": 0.5}
    settings = {"run_dir": "run", "progress": False, "model": {"hidden": [8]}, algorithm: learning, **more}
    imitate = {"source": source, "steps": steps, "epochs": 10, "anchor_steps": anchor_steps}
    return rs.Config(env=env, algorithm=algorithm, imitate=imitate, rollout={"envs": 1, "batch_steps": 30}, **settings)


def agreement(actor):
    """The share of observations on which an actor goes the way of their sign."""
    places = np.linspace(-2, 2, 100)
    return np.mean([(np.sum(actor(vector(x))) > 0) == (x > 0) for x in places])
