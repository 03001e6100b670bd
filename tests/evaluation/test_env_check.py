"""What `check` finds by experiment, and what it must let pass."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.utils import BaseParallelWrapper
from toys import Counter, Walk, config, vector

from rollscope.evaluation.env_check import check


def slow(*values, **options):
    return pytest.param(*values, marks=pytest.mark.slow, **options)


def warnings_of(env, **settings):
    return [finding.text for finding in check(config(env, **settings)) if finding.level == "warning"]


class ZeroAfterReset(gymnasium.Wrapper):
    def step(self, action):
        obs, *rest = self.env.step(action)
        return np.zeros_like(obs), *rest


class StuckAtReset(gymnasium.Wrapper):
    def reset(self, **arguments):
        self.first, info = self.env.reset(**arguments)
        return self.first, info

    def step(self, action):
        _, *rest = self.env.step(action)
        return self.first, *rest


class AlwaysZero(gymnasium.ObservationWrapper):
    def observation(self, obs):
        return np.zeros_like(obs)


class IgnoresActions(gymnasium.ActionWrapper):
    def action(self, action):
        return action * 0  # Keeps the action's type and shape.


class IgnoresAgentsActions(BaseParallelWrapper):
    def step(self, actions):
        return super().step(dict.fromkeys(actions, 0))


class MovesWhenRendered(Walk):
    def render(self):
        self.x += 1
        return super().render()


class Dark(Walk):
    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


@pytest.mark.parametrize(
    ("env", "wrappers", "message"),
    [
        ("CartPole-v1", [ZeroAfterReset], "step() always gave the same observation"),
        ("CartPole-v1", [StuckAtReset], "step() always gave the same observation"),
        slow("Pendulum-v1", [ZeroAfterReset], "step() always gave the same observation"),
        (Walk, [StuckAtReset], "step() always gave the same observation"),
        ("CartPole-v1", [AlwaysZero], "The observation never changed"),
        (lambda: Walk(length=1), [AlwaysZero], "The observation never changed"),
        slow("CartPole-v1", [IgnoresActions], "Actions had no effect"),
        slow("Pendulum-v1", [IgnoresActions], "Actions had no effect"),
        slow("pettingzoo.classic.rps.rps:parallel_env", [IgnoresAgentsActions], "Actions had no effect"),
        (MovesWhenRendered, [], "Rendering changes the observations or rewards"),
        (Dark, [], "all one colour"),
    ],
)
def test_a_broken_env_gets_one_warning_that_names_its_fault(env, wrappers, message):
    (warning,) = warnings_of(env, wrappers=wrappers)

    assert message in warning


class Bandit(Counter):
    """It always shows the same, and pays the action."""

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
        terminated = self.t == self.length
        is_paid = action == self.cue and (terminated or self.every_step)
        reward = 0.9 if is_paid else -0.1
        return vector(0), reward, terminated, False, {}


class Classify(Walk):
    """One action in fifty is right, and no action changes what is seen."""

    action_space = spaces.Discrete(50)

    def step(self, action):
        label = int(abs(self.x) * 10)
        reward = 1.0 if action == label else -1.0
        return vector(0), reward, True, False, {}

    def render(self):
        return np.eye(8)


class PaysAtTheEnd(Counter):
    """Its observations do not depend on the actions, and its one reward comes after 400 steps."""

    def step(self, action):
        if self.t == 0:
            self.total = 0
        self.total += int(action)
        obs, _, terminated, _, info = super().step(action)
        reward = float(self.total) if terminated else 0.0
        return obs, reward, terminated, False, info


class NoChoice(Counter):
    action_space = spaces.Discrete(1)


class FadesIn(Walk):
    def render(self):
        return np.eye(8) if self.t > 20 else np.zeros((8, 8))


@pytest.mark.parametrize(
    "env",
    [
        slow("MountainCar-v0"),
        "Blackjack-v1",
        Walk,
        Bandit,
        pytest.param(lambda: Remember(every_step=True), id="RememberEveryStep"),
        pytest.param(lambda: Remember(every_step=False), id="RememberAtTheEnd"),
        Classify,
        slow(lambda: PaysAtTheEnd(400), id="PaysAtTheEnd"),
        slow(NoChoice),
        pytest.param(lambda: FadesIn(30), id="FadesIn"),
    ],
)
def test_a_sound_env_gets_no_warning(env):
    assert warnings_of(env) == []
