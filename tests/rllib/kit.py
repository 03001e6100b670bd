"""Scripted envs and small configs for the tests of the RLlib front."""

import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np

from rollscope.rllib import DefaultCallbacks, MultiAgentEnv, PPOConfig

HERE = Path(__file__).parent
BOX = gymnasium.spaces.Box(-100, 100, (1,), np.float32)
TWO = gymnasium.spaces.Discrete(2)


class Steps(gymnasium.Env):
    """Observes its step number and pays it, for `length` steps. It keeps the actions that it gets."""

    observation_space = BOX

    def __init__(self, config):
        self.context = config
        self.length = config.get("length", 3)
        self.action_space = config.get("actions", TWO)
        self.pay = config.get("pay", 1.0)
        self.taken = []
        self.t = 0

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1, np.float32), {"t": 0}

    def step(self, action):
        self.t += 1
        self.taken.append(action)
        return np.array([self.t], np.float32), self.pay * self.t, self.t == self.length, False, {"t": self.t}

    def render(self):
        return np.full((16, 16, 3), 40 * self.t, np.uint8)


class Choice(gymnasium.Env):
    """One step, in which action 1 pays `pay` and action 0 nothing."""

    observation_space = BOX
    action_space = TWO

    def __init__(self, config):
        self.pay = config.get("pay", 1.0)

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), self.pay * float(action), True, False, {}


class Pair(MultiAgentEnv):
    """ "a" is paid 1 and "b" 2 at each step. "b" leaves after two steps, and "a" after four."""

    observation_space = BOX
    action_space = TWO

    def __init__(self, config=None):
        super().__init__()
        self._agent_ids = {"a", "b"}
        self.taken = []

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return {agent: np.zeros(1, np.float32) for agent in "ab"}, {}

    def step(self, actions):
        self.t += 1
        self.taken.append(actions)
        obs = {agent: np.array([self.t], np.float32) for agent in actions}
        ends = {agent: self.t == {"a": 4, "b": 2}[agent] for agent in actions} | {"__all__": self.t == 4}
        infos = {agent: {"t": self.t} for agent in actions} | {"__common__": {"clock": self.t}}
        return obs, {agent: {"a": 1.0, "b": 2.0}[agent] for agent in actions}, ends, {"__all__": False}, infos


class Turns(MultiAgentEnv):
    """ "a" and "b" take turns for five moves. Move n pays its mover n."""

    observation_space = BOX
    action_space = TWO

    def __init__(self, config=None):
        super().__init__()
        self._agent_ids = {"a", "b"}

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return {"a": np.zeros(1, np.float32)}, {}

    def step(self, actions):
        self.t += 1
        mover, other = "ab" if self.t % 2 else "ba"
        infos = {other: {"t": self.t}} if self.t < 3 else {}
        return {other: np.array([self.t], np.float32)}, {mover: float(self.t)}, {"__all__": self.t == 5}, {}, infos


def small(env=Steps, callbacks=None, *, batch=6, new=None, workers=0, **env_config):
    """A quick config. `new` pins the API stack."""
    config = PPOConfig().environment(env, env_config=env_config).callbacks(callbacks).debugging(seed=0)
    config.env_runners(num_env_runners=workers)
    config.training(train_batch_size=batch, minibatch_size=batch, num_epochs=1, model={"fcnet_hiddens": [8]})
    return config if new is None else config.api_stack(new, new)


def train(config, iterations=1):
    """Return the stopped algorithm, and its results."""
    algorithm = config.build()
    try:
        return algorithm, [algorithm.train() for _ in range(iterations)]
    finally:
        algorithm.stop()


def seen(hook, look, config, iterations=1):
    """Return what `look` gives at each call of a hook that is given as a function."""
    values = []
    train(config.callbacks(**{hook: lambda **given: values.append(look(**given))}), iterations)
    return values


def at(hook, look, env=Steps, iterations=1, **options):
    """Return what `look` gives for the new stack's episode at each call of a hook."""
    return seen(hook, lambda episode, **_: look(episode), small(env, new=True, **options), iterations)


def seen_by_subclass(hook, look, config, iterations=1):
    """Return what `look` gives at each call of a hook that a `DefaultCallbacks` subclass defines."""
    values = []
    callback = type("Watcher", (DefaultCallbacks,), {hook: lambda self, **given: values.append(look(**given))})
    train(config.callbacks(callback), iterations)
    return values


def result_of(config, iterations=1):
    return train(config, iterations)[1][-1]


def chance_of_one(algorithm, policy="default_policy"):
    """The probability of action 1 in `Choice`."""
    extra = algorithm.compute_single_action(np.ones(1), policy_id=policy, full_fetch=True)[2]
    weights = np.exp(extra["action_dist_inputs"])
    return weights[1] / weights.sum()


def launch(script, *arguments):
    command = [sys.executable, "-m", "rollscope", "rllib", str(script), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def output_of(script, *arguments):
    """Run a program, and return the JSON on its last line."""
    run = launch(script, *arguments)
    assert run.returncode == 0, run.stderr[-4000:]
    return json.loads([line for line in run.stdout.splitlines() if line.startswith("{")][-1])
