"""Envs with one fault each, and short runs on them."""

import itertools
import re

import gymnasium
import numpy as np
from gymnasium import spaces

import rollscope as rs


def trained(env, iterations=12, run_dir="run", **settings):
    """Return the folder of a quiet run of 512 steps an iteration."""
    Pole.own_seeds = itertools.count()
    config = rs.Config(env=env, run_dir=run_dir, progress=False, stop={"iterations": iterations})
    if settings.get("algorithm", "ppo") == "ppo":
        config = config.replace(rollout={"envs": 8, "batch_steps": 512}, model={"hidden": [32]}, ppo={"lr": 3e-3})
    with rs.Trainer(config.replace(**settings)) as trainer:
        for _ in range(iterations):
            trainer.train()
        trainer.save()
    return run_dir


def kinds(diagnosis):
    return [finding.kind for finding in diagnosis.findings]


def reasons(diagnosis):
    return {skipped.kind: skipped.reason for skipped in diagnosis.not_tested}


class Pole(gymnasium.Wrapper):
    """CartPole with a fault. Unless it is `seeded`, it ignores the seeds that it is given."""

    own_seeds = itertools.count()

    def __init__(self, fault=None, seeded=True):
        super().__init__(gymnasium.make("CartPole-v1", max_episode_steps=100))
        self.fault = fault
        self.seeded = seeded

    def reset(self, *, seed=None, options=None):
        self.first, info = self.env.reset(seed=seed if self.seeded else next(self.own_seeds))
        return self.shown(self.first), info

    def step(self, action):
        if self.fault == "deaf":
            action = int(self.np_random.integers(2))
        obs, reward, terminated, truncated, info = self.env.step(action)
        if self.fault == "noisy_reward":
            reward += 100 * self.np_random.normal()
        return self.shown(obs), 0.0 if self.fault == "unpaid" else reward, terminated, truncated, info

    def shown(self, obs):
        if self.fault == "noise":
            return self.np_random.uniform(-0.2, 0.2, 4).astype(np.float32)
        return {"zeros": 0 * obs, "stale": self.first}.get(self.fault, obs)


class Signs(gymnasium.Env):
    """Pays for naming the sign of `signal`, which is drawn anew at each step. `decoy` says nothing."""

    action_space = spaces.Discrete(2)

    def __init__(self, decoy=False, scale=1.0, flipped=False, length=10, pay=1.0):
        names = ["decoy", "signal"] if decoy else ["signal"]
        self.observation_space = spaces.Dict({name: spaces.Box(-1, 1, (1,)) for name in names})
        self.scale = scale
        self.flipped = flipped
        self.length = length
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def observe(self):
        self.obs = {name: self.np_random.uniform(-1, 1, 1).astype(np.float32) for name in self.observation_space}
        self.obs["signal"] *= self.scale
        return self.obs

    def step(self, action):
        is_right = action == ((self.obs["signal"][0] > 0) != self.flipped)
        self.steps += 1
        return self.observe(), self.pay * is_right, False, self.steps == self.length, {}


class TwoDoors(gymnasium.Env):
    """A corridor whose first and third cells look alike, and need other actions. Only a mixed policy gets through."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(4)
    looks = (0, 1, 0, 2)
    opens = (0, 2, 1, 3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.cell += int(action == self.opens[self.cell])
        self.steps += 1
        is_through = self.cell == 4
        return self.looks[self.cell % 4], -1.0, is_through, self.steps == 40, {}


class Lure(gymnasium.Env):
    """Action 0 pays a little at once. Action 1 pays nothing, but much if it is taken at all seven steps."""

    observation_space = spaces.Box(0, 7, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.zeros(2, np.float32)
        return self.state.copy(), {}

    def step(self, action):
        self.state += (1, action)
        reward = 14.0 if self.state[1] == 7 else float(action == 0)
        return self.state.copy(), reward, bool(self.state[0] == 7), False, {}


class Aim(gymnasium.Env):
    """Pays for an action near the observation, which lies within `reach` of 0. Actions lie within `bound`."""

    def __init__(self, bound=1.0, reach=0.5):
        self.action_space = spaces.Box(-bound, bound, (1,))
        self.observation_space = spaces.Box(-reach, reach, (1,))
        self.bound = bound
        self.reach = reach

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def observe(self):
        self.target = self.np_random.uniform(-self.reach, self.reach, 1).astype(np.float32)
        return self.target

    def step(self, action):
        reward = -abs(float(action[0] - self.target[0])) / self.bound
        self.steps += 1
        return self.observe(), reward, False, self.steps == 10, {}


class Endless(Signs):
    def step(self, action):
        obs, reward, _, _, info = super().step(action)
        return obs, reward, False, False, info


class Slots(gymnasium.Env):
    """A bandit with noisy arms and a steady observation, which is no fault. Only one arm draws a second number."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        reward = self.np_random.normal() + (self.np_random.normal(1.0) if action == 2 else 0.0)
        return 0, reward, False, self.steps == 10, {}


class Crew:
    """Two agents with spaces of their own, each paid for naming the sign that it sees. The mate may be `deaf`."""

    possible_agents = ("pilot", "mate")
    observation_spaces = {"pilot": spaces.Box(-1, 1, (1,)), "mate": spaces.Box(-1, 1, (1,))}
    action_spaces = {"pilot": spaces.Discrete(2), "mate": spaces.Discrete(3)}

    def __init__(self, deaf=False):
        self.deaf = deaf

    def reset(self, *, seed=None, options=None):
        self.rng = np.random.default_rng(seed)
        self.steps = 0
        return self.observe(), {}

    def observe(self):
        self.obs = {agent: self.rng.uniform(-1, 1, 1).astype(np.float32) for agent in self.possible_agents}
        return self.obs

    def step(self, actions):
        actions = actions | {"mate": 0} if self.deaf else actions
        rewards = {agent: float(action == (self.obs[agent][0] > 0)) for agent, action in actions.items()}
        self.steps += 1
        return self.observe(), rewards, {"__all__": False}, {"__all__": self.steps == 10}, {}


def settings_named_in(text):
    """Return the dotted names in some advice that begin with a section of the settings, or look as if they did."""
    return set(re.findall(r"\b[a-z_]{3,}\.[a-z_]{2,}\b", text)) - {"context.evaluation"}


def is_a_setting(name):
    section, key = name.split(".")
    return key in type(getattr(rs.Config(env="CartPole-v1"), section)).model_fields


def diagnosed(run="run", budget=8000, **settings):
    """Return a diagnosis, after checking what every one must hold."""
    diagnosis = rs.diagnose(run, budget=budget, **settings)
    assert diagnosis.env_steps <= budget
    assert [reason for reason in reasons(diagnosis).values() if "failed" in reason or "opened" in reason] == []
    for finding in diagnosis.findings:
        assert all(map(is_a_setting, settings_named_in(finding.advice)))
    return diagnosis
