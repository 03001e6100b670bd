"""Envs that have a process each."""

import signal
import time
from collections import UserList, deque

import pytest
from toys import Counter, config, train

import rollscope as rs

pytestmark = pytest.mark.slow
REMOTE = {"remote_envs": True}


def test_a_fast_remote_env_does_not_wait_for_a_slow_one():
    class Uneven(Counter):
        def step(self, action):
            time.sleep(0.5 * self.context.env_index)
            return super().step(action)

    with rs.Trainer(config(Uneven, envs=2, steps=60, env_config={"length": 99}, rollout=REMOTE)) as trainer:
        trainer.train()
        fast_steps, slow_steps = trainer.for_each_env(lambda env: env.t)

    assert fast_steps + slow_steps == 60
    assert slow_steps < 15


def test_a_proxy_answers_as_the_env_would():
    class Rich(Counter):
        def __init__(self):
            super().__init__()
            self.signal = signal.SIGINT
            self.queue = deque()
            self.sim = UserList([4])

    class Ask(rs.Callback):
        def on_env_created(self, env):
            env.sim.append(5)
            env.sim[0] = 3
            self.answers = {
                "is same enum": env.signal is signal.SIGINT,
                "truth": bool(env.queue),
                "items": list(env.sim),
                "length": len(env.sim),
                "contains": 5 in env.sim,
            }

    ask = Ask()
    train(config(Rich, ask, rollout=REMOTE))

    assert ask.answers == {"is same enum": True, "truth": False, "items": [3, 5], "length": 2, "contains": True}
