"""RLlib's `Unity3DEnv`. It keeps RLlib's meaning, in which agents never end and the horizon ends the episode.

Subclasses often replace the constructor to pass side channels. So the methods need only what such a constructor sets:
`unity_env`, `episode_horizon` and `episode_timesteps`.
"""

import importlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from rollscope.envs.adapters.base import Adapter
from rollscope.envs.adapters.multi_agent import ALL
from rollscope.errors import EnvError, listing
from rollscope.rllib.data.specs import PolicySpec
from rollscope.rllib.envs.classes import MultiAgentEnv
from rollscope.rllib.envs.unity import example_games, mlagents_finder
from rollscope.rllib.envs.unity.adapter import UnityAgents
from rollscope.spaces import Spaces
from rollscope.unity.behavior_spaces import action_space, one_or_tuple, split_action
from rollscope.unity.player import EDITOR_PORT

# How many ports a build tries before it gives up.
_PORT_TRIES = 200


def _library(module: str) -> Any:
    """Return a module of the real `mlagents_envs` if that works here, and of rollscope's if not."""
    mlagents_finder.install()
    return importlib.import_module(f"{mlagents_finder.ROOT}.{module}")


class Unity3DEnv(MultiAgentEnv):
    """A Unity build, or the Editor. Agents are named by behaviour and Unity's id, as in `3DBall?team=0_5`.

    Args:
        file_name: The build's executable. None connects to the Editor.
        port: The first port to try.
        seed: The player's seed.
        no_graphics: Whether the player runs without drawing.
        timeout_wait: How many seconds to wait for the player.
        episode_horizon: The steps after which an episode is truncated.
        side_channels: The program's own side channels.
    """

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
        """Begin a new life for every agent. `seed` does nothing: a player is seeded once, at its launch."""
        self.unity_env.reset()
        self.episode_timesteps = 0
        # A subclass may return the four values of the old interface.
        obs, *_, infos = self._get_step_results()
        return obs, infos

    def step(self, action_dict: Any) -> Any:
        """Send the actions of the agents that asked for one. The step after `episode_horizon` is the last."""
        acted = []
        for behaviour in self.unity_env.behavior_specs:
            acted += self._set_actions(behaviour, action_dict)
        self.unity_env.step()
        self.episode_timesteps += 1
        obs, rewards, terminated, truncated, infos = self._get_step_results()
        if self.episode_timesteps > self.episode_horizon:
            truncated = dict.fromkeys([ALL, *acted], True)
        return obs, rewards, terminated, truncated, infos

    def _set_actions(self, behaviour: str, actions: Mapping[str, Any]) -> list[str]:
        """Set the actions of one behaviour's agents, and return those that had asked for one."""
        decision_steps, _ = self.unity_env.get_steps(behaviour)
        agents = [f"{behaviour}_{unity_id}" for unity_id in decision_steps.agent_id]
        missing = [agent for agent in agents if agent not in actions]
        if missing:
            raise EnvError(f"These agents asked for an action and got none: {listing(missing)}.")
        if agents:
            continuous_size, branches = self.unity_env.behavior_specs[behaviour].action_spec
            rows = [split_action(actions[agent], continuous_size, branches, agent) for agent in agents]
            continuous, discrete = zip(*rows, strict=True)
            action_tuple = _library("base_env").ActionTuple(np.array(continuous), np.array(discrete))
            self.unity_env.set_actions(behaviour, action_tuple)
        return agents

    def _get_step_results(self) -> tuple[dict[Any, Any], ...]:
        """Return the latest step. An agent that has ended and restarted shows its last reward and its new start."""
        obs: dict[str, Any] = {}
        rewards = {}
        for behaviour in self.unity_env.behavior_specs:
            for steps in self.unity_env.get_steps(behaviour):
                for row, unity_id in enumerate(steps.agent_id):
                    agent = f"{behaviour}_{unity_id}"
                    readings = tuple(sensor[row] for sensor in steps.obs)
                    obs.setdefault(agent, readings[0] if len(readings) == 1 else readings)
                    rewards[agent] = steps.reward[row] + steps.group_reward[row]
        return obs, rewards, {ALL: False}, {ALL: False}, {}

    def _spec(self, agent_id: Hashable) -> Any:
        behaviour, _, _ = str(agent_id).rpartition("_")
        return self.unity_env.behavior_specs.get(behaviour)

    def get_observation_space(self, agent_id: Hashable) -> Any:
        """Return the space that the env declares, or else that of the agent's behaviour once it has reported."""
        declared = super().get_observation_space(agent_id)
        if declared is not None:
            return declared
        spec = self._spec(agent_id)
        if spec is None:
            return None
        return _spaces_of(spec).observation

    def get_action_space(self, agent_id: Hashable) -> Any:
        """Return the space that the env declares, or else that of the agent's behaviour once it has reported."""
        declared = super().get_action_space(agent_id)
        if declared is not None:
            return declared
        spec = self._spec(agent_id)
        if spec is None:
            return None
        return action_space(*spec.action_spec)

    def close(self) -> None:
        """End the player."""
        player = vars(self).pop("unity_env", None)
        if player:
            player.close()

    def __rollscope_adapter__(self) -> Adapter:
        return UnityAgents(self)

    @staticmethod
    def get_policy_configs_for_game(game_name: str) -> tuple[dict[str, PolicySpec], Callable[..., str]]:
        """Return `policies` and `policy_mapping_fn` for one of ML-Agents' example games.

        Where the player then tells other spaces, as that of another release may, the policies get those.
        """
        spaces_by_policy, policy_mapping_fn = example_games.policies_of(game_name)
        policies = {
            policy_id: PolicySpec(observation_space=spaces.observation, action_space=spaces.action)
            for policy_id, spaces in spaces_by_policy.items()
        }
        return policies, policy_mapping_fn


def _spaces_of(spec: Any) -> Spaces:
    sensors = [example_games.sensor_space(each.shape, each.dimension_property) for each in spec.observation_specs]
    return Spaces(one_or_tuple([*sensors]), action_space(*spec.action_spec))


def players_spaces(env: Any) -> dict[str, Spaces]:
    """Return the spaces that an env's player tells, by the id of an agent of each behaviour. Other envs give none."""
    if not isinstance(env, Unity3DEnv):
        return {}
    if not env.unity_env.behavior_specs:
        # A player describes a behaviour only with its first agent.
        env.unity_env.reset()
    return {f"{behaviour}_0": _spaces_of(spec) for behaviour, spec in env.unity_env.behavior_specs.items()}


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
