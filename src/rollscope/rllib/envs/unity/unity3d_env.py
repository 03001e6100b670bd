"""RLlib's `Unity3DEnv`. It keeps RLlib's meaning, in which agents never end and the horizon ends the episode.

Subclasses often replace the constructor to pass side channels. So the methods need only what such a constructor sets:
`unity_env`, `episode_horizon` and `episode_timesteps`.
"""

import importlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollscope.envs.adapters.base import Adapter
from rollscope.envs.adapters.multi_agent import ALL
from rollscope.errors import EnvError, listing
from rollscope.rllib.data.specs import PolicySpec
from rollscope.rllib.envs.classes import MultiAgentEnv
from rollscope.rllib.envs.unity import example_games, mlagents_finder
from rollscope.rllib.envs.unity.adapter import UnityAgents
from rollscope.unity.behavior_spaces import action_space, one_or_tuple, split_action
from rollscope.unity.player import EDITOR_PORT

# How many ports a build tries before it gives up.
_PORT_TRIES = 200


def _library(module: str) -> Any:
    """Return a module of the real `mlagents_envs` if that works here, and of rollscope's if not."""
    mlagents_finder.install()
    return importlib.import_module(f"{mlagents_finder.ROOT}.{module}")


class Unity3DEnv(MultiAgentEnv):
    """A Unity build, or the Editor. Agents are named by behaviour and Unity's id, as in `3DBall?team=0_5`."""

    _BASE_PORT_EDITOR = EDITOR_PORT
    _BASE_PORT_ENVIRONMENT = EDITOR_PORT + 1
    # The next offset from the base port that this process will try.
    _WORKER_ID = 0

    def __init__(
        self,
        file_name: str | None = None,
        port: int | None = None,
        seed: int = 0,
        no_graphics: bool = False,
        timeout_wait: float = 300,
        episode_horizon: int = 1000,
        side_channels: Sequence[Any] = (),
    ) -> None:
        super().__init__()
        self.episode_horizon = episode_horizon
        self.episode_timesteps = 0
        settings = {"seed": seed, "no_graphics": no_graphics, "timeout_wait": timeout_wait}
        base_port = port or (self._BASE_PORT_ENVIRONMENT if file_name else self._BASE_PORT_EDITOR)
        self.unity_env = _open(file_name, base_port=base_port, side_channels=list(side_channels), **settings)
        self.api_version = list(map(int, self.unity_env.API_VERSION.split(".")))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """Restart the scene. `seed` does nothing: a player is seeded once, at its launch."""
        self.unity_env.reset()
        self.episode_timesteps = 0
        results = self._get_step_results()
        return results[0], results[-1]

    def step(self, action_dict: Any) -> Any:
        """Send the actions of the agents that asked for one. The step after `episode_horizon` is the last."""
        acted = [agent for name in self.unity_env.behavior_specs for agent in self._set_actions(name, action_dict)]
        self.unity_env.step()
        self.episode_timesteps += 1
        obs, rewards, terminated, truncated, infos = self._get_step_results()
        if self.episode_timesteps > self.episode_horizon:
            truncated = dict.fromkeys([ALL, *acted], True)
        return obs, rewards, terminated, truncated, infos

    def _set_actions(self, behaviour: str, actions: Any) -> list[str]:
        agents = [f"{behaviour}_{id}" for id in self.unity_env.get_steps(behaviour)[0].agent_id]
        if missing := [agent for agent in agents if agent not in actions]:
            raise EnvError(f"These agents asked for an action and got none: {listing(missing)}.")
        if agents:
            continuous, branches = self.unity_env.behavior_specs[behaviour].action_spec
            rows = [split_action(actions[agent], continuous, branches, agent) for agent in agents]
            parts = (np.array(part) for part in zip(*rows, strict=True))
            self.unity_env.set_actions(behaviour, _library("base_env").ActionTuple(*parts))
        return agents

    def _get_step_results(self) -> tuple[dict[Any, Any], ...]:
        """Return the latest step. An agent that has ended and restarted shows its last reward and its new start."""
        obs: dict[str, Any] = {}
        rewards = {}
        for behaviour in self.unity_env.behavior_specs:
            for steps in self.unity_env.get_steps(behaviour):
                for row, id in enumerate(steps.agent_id):
                    agent = f"{behaviour}_{id}"
                    seen = tuple(sensor[row] for sensor in steps.obs)
                    obs.setdefault(agent, seen[0] if len(seen) == 1 else seen)
                    rewards[agent] = steps.reward[row] + steps.group_reward[row]
        return obs, rewards, {ALL: False}, {ALL: False}, {}

    def _spec(self, agent_id: Hashable) -> Any:
        return self.unity_env.behavior_specs.get(str(agent_id).rpartition("_")[0])

    def get_observation_space(self, agent_id: Hashable) -> Any:
        """Return the space that the env declares, or else that of the agent's behaviour once it has reported."""
        declared = super().get_observation_space(agent_id)
        if declared is not None or (spec := self._spec(agent_id)) is None:
            return declared
        return one_or_tuple([gym.Box(-np.inf, np.inf, sensor.shape) for sensor in spec.observation_specs])

    def get_action_space(self, agent_id: Hashable) -> Any:
        """Return the space that the env declares, or else that of the agent's behaviour once it has reported."""
        declared = super().get_action_space(agent_id)
        if declared is not None or (spec := self._spec(agent_id)) is None:
            return declared
        return action_space(*spec.action_spec)

    def close(self) -> None:
        """End the player."""
        if player := vars(self).pop("unity_env", None):
            player.close()

    def __rollscope_adapter__(self) -> Adapter:
        return UnityAgents(self)

    @staticmethod
    def get_policy_configs_for_game(game_name: str) -> tuple[dict[str, PolicySpec], Callable[..., str]]:
        """Return `policies` and `policy_mapping_fn` for one of ML-Agents' example games."""
        spaces, mapping = example_games.policies_of(game_name)
        return {name: PolicySpec(None, *each) for name, each in spaces.items()}, mapping


def _open(file_name: str | None, **settings: Any) -> Any:
    """Return a UnityEnvironment. Other processes count from the same base, so a build moves on from a busy port."""
    make = _library("environment").UnityEnvironment
    busy = _library("exception").UnityWorkerInUseException
    if not file_name:
        return make(None, worker_id=0, **settings)
    tries_left = _PORT_TRIES
    while True:
        offset = Unity3DEnv._WORKER_ID  # noqa: SLF001 (RLlib's own name, which programs set)
        Unity3DEnv._WORKER_ID = offset + 1  # noqa: SLF001
        tries_left -= 1
        try:
            return make(file_name, worker_id=offset, **settings)
        except busy:
            if not tries_left:
                raise
