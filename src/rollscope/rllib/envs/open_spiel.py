"""OpenSpiel's games as multi-agent envs."""

import importlib
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollscope.rllib.envs.classes import MultiAgentEnv

_ILLEGAL_MOVE_REWARD = -0.1


def _try_import(module: str, error: bool) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as missing:
        if error:
            raise ImportError("This program needs OpenSpiel: pip install open_spiel") from missing
        return None


def try_import_pyspiel(error: bool = False) -> Any:
    """Return `pyspiel`; if it is missing, None, or with `error` how to install it."""
    return _try_import("pyspiel", error)


def try_import_open_spiel(error: bool = False) -> Any:
    """Return `open_spiel`; if it is missing, None, or with `error` how to install it."""
    return _try_import("open_spiel", error)


class OpenSpielEnv(MultiAgentEnv):
    """A game from `pyspiel.load_game`, whose players are the agents 0, 1, ...

    As in RLlib, each step pays the returns so far, and an illegal move in turn costs 0.1 and becomes a random one.
    """

    def __init__(self, env: Any) -> None:
        super().__init__()
        self.env = env
        self.type = env.get_type()
        self.state: Any = None
        self.possible_agents = list(range(env.num_players()))
        self.agents = list(self.possible_agents)
        seen = gym.Box(-np.inf, np.inf, (env.observation_tensor_size(),), np.float32)
        moves = gym.Discrete(env.num_distinct_actions())
        self.observation_space = gym.Dict(dict.fromkeys(self.agents, seen))
        self.action_space = gym.Dict(dict.fromkeys(self.agents, moves))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.state = self.env.new_initial_state()
        self._play_chance()
        return self._observations(), {}

    def step(self, action_dict: Any) -> Any:
        offender = None
        if self.state.is_simultaneous_node():
            self.state.apply_actions([int(action_dict[player]) for player in self.agents])
        else:
            player = self.state.current_player()
            move = int(action_dict[player])
            legal_moves = self.state.legal_actions()
            if move not in legal_moves:
                offender = player
                move = int(self.np_random.choice(legal_moves))
            self.state.apply_action(move)
        self._play_chance()

        rewards = dict(enumerate(self.state.returns()))
        if offender is not None:
            rewards[offender] += _ILLEGAL_MOVE_REWARD
        everyone = [*self.agents, "__all__"]
        terminateds = dict.fromkeys(everyone, self.state.is_terminal())
        return self._observations(), rewards, terminateds, dict.fromkeys(everyone, False), {}

    def render(self, mode: str | None = None) -> None:
        if mode == "human":
            print(self.state)

    def _play_chance(self) -> None:
        while self.state.is_chance_node():
            outcomes, chances = zip(*self.state.chance_outcomes(), strict=True)
            self.state.apply_action(int(self.np_random.choice(outcomes, p=chances)))

    def _observations(self) -> dict[int, np.ndarray]:
        """Return what those see who are to move."""
        if self.state.is_terminal():
            return {}
        movers = self.agents if self.state.is_simultaneous_node() else [self.state.current_player()]
        return {player: np.array(self.state.observation_tensor(player), np.float32).ravel() for player in movers}
