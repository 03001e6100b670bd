"""What `check` finds by experiment, and what it must let pass."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.utils import BaseParallelWrapper
from toys import Counter, Walk, config, vector

from rollscope.evaluation.env_check import check


def warnings_of(env, **settings):
    return [finding.text for finding in check(config(env, **settings)) if finding.level == "warning"]


class Zeroed(gymnasium.Wrapper):
    def step(self, action):
        obs, *rest = self.env.step(action)
        return np.zeros_like(obs), *rest


class StuckAtReset(gymnasium.Wrapper):
    def reset(self, **arguments):
        self.first, info = self.env.reset(**arguments)
        return self.first, info

    def step(self, action):
        return self.first, *self.env.step(action)[1:]


class Blindfolded(gymnasium.ObservationWrapper):
    def observation(self, obs):
        return np.zeros_like(obs)


class Deaf(gymnasium.ActionWrapper):
    def action(self, action):
        return action * 0


class DeafAgents(BaseParallelWrapper):
    def step(self, actions):
        return super().step(dict.fromkeys(actions, 0))


class Jolted(Walk):
    def render(self):
        self.x += 1
        return super().render()


class Dark(Walk):
    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


@pytest.mark.parametrize(
    ("env", "wrappers", "message"),
    [
        ("CartPole-v1", [Zeroed], "step() always gave the same observation"),
        ("CartPole-v1", [StuckAtReset], "step() always gave the same observation"),
        ("Pendulum-v1", [Zeroed], "step() always gave the same observation"),
        (Walk, [StuckAtReset], "step() always gave the same observation"),
        ("CartPole-v1", [Blindfolded], "The observation never changed"),
        (lambda: Walk(length=1), [Blindfolded], "The observation never changed"),
        ("CartPole-v1", [Deaf], "Actions had no effect"),
        ("Pendulum-v1", [Deaf], "Actions had no effect"),
        ("pettingzoo.classic.rps.rps:parallel_env", [DeafAgents], "Actions had no effect"),
        (Jolted, [], "Rendering changes the observations or rewards"),
        (Dark, [], "all one colour"),
    ],
)
def test_a_broken_env_gets_one_warning_that_names_its_fault(env, wrappers, message):
    (warning,) = warnings_of(env, wrappers=wrappers)

    assert message in warning


class Bandit(Counter):
    def step(self, action):
        self.t += 1
        return vector(0), float(action), self.t == self.length, False, {}


class Remember(Counter):
    """Shows a cue once, and then nothing. It pays for repeating the cue, in every step or only in the last."""

    def __init__(self, every_step):
        super().__init__()
        self.every_step = every_step

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.integers(2)
        return vector(2 * self.cue - 1), {}

    def step(self, action):
        self.t += 1
        over = self.t == self.length
        return vector(0), float(action == self.cue and (over or self.every_step)) - 0.1, over, False, {}


class Classify(Walk):
    """One action in fifty is right, and no action changes what is seen."""

    action_space = spaces.Discrete(50)

    def step(self, action):
        return vector(0), 1.0 if action == int(abs(self.x) * 10) else -1.0, True, False, {}

    def render(self):
        return np.eye(8)


class PaysAtTheEnd(Counter):
    """Its observations do not depend on the actions, and its one reward comes after 400 steps."""

    def step(self, action):
        self.total = (self.total if self.t else 0) + int(action)
        obs, _, over, _, info = super().step(action)
        return obs, float(self.total * over), over, False, info


class NoChoice(Counter):
    action_space = spaces.Discrete(1)


class FadesIn(Walk):
    def render(self):
        return np.eye(8) * (self.t > 20)


@pytest.mark.parametrize(
    "env",
    [
        "MountainCar-v0",
        "Blackjack-v1",
        Walk,
        Bandit,
        lambda: Remember(every_step=True),
        lambda: Remember(every_step=False),
        Classify,
        lambda: PaysAtTheEnd(400),
        NoChoice,
        lambda: FadesIn(30),
    ],
)
def test_a_sound_env_gets_no_warning(env):
    assert warnings_of(env) == []
