"""Small games whose outcomes can be worked out by hand."""

import functools
import random

import numpy as np
import pettingzoo
from gymnasium import spaces
from toys import BOX, vector

import rollscope as rs

THREE = spaces.Discrete(3)


class Highest:
    """One step, in which each team's picks from 0 to 2 are added up. The highest sum gets 1, and the others pay."""

    def __init__(self, agents=("a", "b"), teams=None, context=None):
        self.possible_agents = list(agents)
        self.teams = teams or [[agent] for agent in agents]
        self.observation_space, self.action_space = BOX, THREE

    def reset(self, *, seed=None, options=None):
        self.rng = np.random.default_rng(seed)
        return {agent: vector(self.rng.normal()) for agent in self.possible_agents}, {}

    def strengths(self, actions):
        return [sum(actions[agent] for agent in team) for team in self.teams]

    def step(self, actions):
        sums = self.strengths(actions)
        rewards = {}
        for team, own in zip(self.teams, sums, strict=True):
            rewards |= dict.fromkeys(team, float(sum(np.sign(own - other) for other in sums)))
        return dict.fromkeys(self.possible_agents, vector(0)), rewards, {"__all__": True}, {"__all__": False}, {}

    def render(self):
        return np.eye(32, 48, dtype=np.uint8)[..., None].repeat(3, axis=2) * 255


class FirstSeatWinsTies(Highest):
    def strengths(self, actions):
        return [actions["a"] + 0.5, actions["b"]]


class SameEveryTime(Highest):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=0)


class HunterAndPrey:
    """The hunter wins if it looks where the prey hides. Their spaces differ, and the third place is safe."""

    observation_spaces = {"hunter": BOX, "prey": spaces.Box(-1, 1, (2,))}
    action_spaces = {"hunter": spaces.Discrete(2), "prey": THREE}

    def reset(self, *, seed=None, options=None):
        return {"hunter": vector(0), "prey": vector(0, 0)}, {}

    def step(self, actions):
        caught = 1.0 if actions["hunter"] == actions["prey"] else -1.0
        return self.reset()[0], {"hunter": caught, "prey": -caught}, {"__all__": True}, {"__all__": False}, {}


def low(obs):
    return 0


def high(obs):
    return 2


def any_pick(obs):
    return random.randrange(3)


def tic_tac_toe(render_mode=None):
    return pettingzoo.make("aec", "classic/tictactoe_v3", render_mode=render_mode)


LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


@functools.cache
def _value(own, other):
    """The result of best play for whoever is to move, by the cells that each side has."""
    if any(other.issuperset(line) for line in LINES):
        return -1
    return max((-_value(other, own | {cell}) for cell in set(range(9)) - own - other), default=0)


def perfect(obs):
    """Plays one of the best moves of tic-tac-toe, at random."""
    own, other = (frozenset(np.flatnonzero(obs["observation"][..., plane]).tolist()) for plane in (0, 1))
    values = {cell: -_value(other, own | {cell}) for cell in sorted(set(range(9)) - own - other)}
    return random.choice([cell for cell, value in values.items() if value == max(values.values())])


def always(trainer, action, policy=None):
    """Make a policy with a hidden layer of 8 choose one action."""
    bias = np.zeros_like(trainer.get_weights(policy)["policy_head.bias"])
    bias[action] = 50
    trainer.set_weights(policy, {"policy_head.bias": bias})


def saved_run(env, action, run_dir="run", **settings):
    """Return a run whose policy always takes one action."""
    config = rs.Config(env=env, run_dir=run_dir, progress=False, rollout={"envs": 1}, **settings)
    with rs.Trainer(config) as trainer:
        always(trainer, action)
        trainer.save()
    return run_dir
