"""Which policy plays which agent, by RLlib's rules."""

import contextlib
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import gymnasium

from rollscope.envs.adapters.base import ANY_AGENT, Adapter
from rollscope.episode import Episode
from rollscope.errors import ConfigError, EnvError, brief, listing, suggest
from rollscope.policies.base import Policy
from rollscope.policies.network import NetworkPolicy, PolicySnapshot
from rollscope.policies.run_policies import RunPolicies
from rollscope.policy_store import PolicyStore
from rollscope.rllib.config.keys import FIRST_FORMAT
from rollscope.rllib.config.off_policy_translation import algorithm_of
from rollscope.rllib.config.translation import PolicyConfig
from rollscope.rllib.data.unsupported import refuse
from rollscope.rllib.envs.unity import example_games
from rollscope.rllib.envs.unity.adapter import UnityAgents
from rollscope.rllib.envs.unity.unity3d_env import players_spaces
from rollscope.rllib.models.core_networks import torch_network_of
from rollscope.rllib.runners.fixed_policy import FixedPolicy
from rollscope.rllib.runners.runner import Runner
from rollscope.rllib.runners.tracked_episode import tracked_episode
from rollscope.spaces import Spaces, as_gymnasium
from rollscope.workers.worker import Worker

# RLlib has default filters for squares of these sides, and takes no other observation of three axes without filters.
_SIDES_WITH_FILTERS = (10, 42, 64, 84, 96)


class RLlibPolicies(RunPolicies):
    """A policy's own spaces win over the env's. In the algorithm's process, the networks are the trainer's own."""

    def __init__(self, worker: Worker, runner: Runner, store: PolicyStore | None) -> None:
        """`store` is the trainer's, if that is in this process."""
        super().__init__(worker.config, worker.device, worker.make_policy)
        self.runner = runner
        self._store = store
        self._policy_configs = runner.translated.policy_configs
        self._agents: set[Hashable] = set()

    def load(self, snapshots: Mapping[str, PolicySnapshot]) -> None:
        if self._store is None:
            super().load(snapshots)
        else:
            self.policies.update(self._store.policies)

    def greedy(self, name: str) -> bool:
        return not self.runner.explores(name)

    def choose(self, agent: Hashable, episode: Episode) -> str:
        name = self.runner.map_agent(agent, tracked_episode(episode).view)
        if isinstance(name, str) and name in self._policy_configs:
            return str(name)
        if self.runner.view.policy_mapping_fn is None:
            raise ConfigError(
                f"Set policy_mapping_fn, to say which of {listing(self._policy_configs)} plays {agent!r}."
            )
        raise ConfigError(
            f"policy_mapping_fn gave {brief(name)} for agent {agent!r}. {suggest(name, self._policy_configs)}"
        )

    def _given_spaces(self, name: str) -> Spaces:
        """Return the spaces that a policy's config gives. Each that it does not give is None."""
        policy_config = self._policy_configs[name]
        return Spaces(self._own_space(policy_config.observation_space), self._own_space(policy_config.action_space))

    def _own_space(self, given: Any) -> Any:
        original = getattr(given, "original_space", given)
        if original is None:
            return None
        space = as_gymnasium(original)
        # One that is keyed by agent is the whole env's, and says nothing about this policy.
        if isinstance(space, gymnasium.spaces.Dict) and space.keys() <= self._agents:
            return None
        return space

    def _build_for(self, name: str, env_spaces: Callable[[], Spaces]) -> Policy:
        if name not in self.policies:
            given = self._given_spaces(name)
            observation = env_spaces().observation if given.observation is None else given.observation
            action = env_spaces().action if given.action is None else given.action
            self._build(name, Spaces(observation, action))
        return self.policies[name]

    def policy(self, name: str, agent: Hashable, adapter: Adapter) -> Policy:
        policy_config = self._policy_configs[name]
        if policy_config.observation_space is None and policy_config.action_space is None:
            policy = super().policy(name, agent, adapter)
        else:
            policy = self._build_for(name, lambda: adapter.spaces(agent))
        if not self.runner.translated.clips_actions:
            policy.actions.lift_bounds()
        return policy

    def _build(self, name: str, spaces: Spaces) -> Policy:
        if name in self.policies:
            return self.policies[name]
        policy_config = self._policy_configs[name]
        if policy_config.fixed:
            self.policies[name] = FixedPolicy(spaces, self.config.model_for(name), policy_config)
            return self.policies[name]

        if algorithm_of(policy_config.config) == "sac" and isinstance(spaces.action, gymnasium.spaces.Discrete):
            refuse(f"SAC for {spaces.action} actions", "Use DQNConfig or PPOConfig, or run this program on RLlib.")
        if self._store is None:
            policy = self._make_policy(self.config, name, spaces, self._device)
        else:
            self._store.add(name, spaces)
            policy = self._store.policies[name]
        self.policies[name] = policy
        may_flatten_images = policy_config.flattens or policy_config.config[FIRST_FORMAT]
        if not may_flatten_images and not policy.config.module:
            _require_convolution(name, policy)
        return policy

    def declare(self, adapter: Adapter) -> None:
        declared = _declared(adapter, self._policy_configs)
        self._agents = set(declared)
        self._declare_example_game(adapter)
        alike = len(self._first_agents(declared)) == 1
        players = {} if alike else self._first_players(declared)
        for name in self._policy_configs:
            agent = next(iter(declared)) if alike else players.get(name, name)
            if agent in declared or all(space is not None for space in self._given_spaces(name)):
                self._build_for(name, lambda agent=agent: declared[agent])  # type: ignore[misc]
        self.runner.announce_policies()

    def _declare_example_game(self, adapter: Adapter) -> None:
        """Build the policies of `get_policy_configs_for_game` for the spaces that the Unity player really has."""
        if adapter.kind != UnityAgents.kind:
            return
        listed = [name for name in self._policy_configs if example_games.are_listed(name, self._given_spaces(name))]
        if not listed:
            return
        for agent, spaces in adapter.apply(players_spaces).items():
            names = listed
            if len(self._policy_configs) > 1:
                names = []
                # A mapping that needs an episode leaves the listed spaces in force.
                with contextlib.suppress(Exception):
                    names = [self.runner.map_agent(agent, None)]
            for name in names:
                if name in listed:
                    self._build(name, spaces)

    def _first_players(self, declared: Mapping[Hashable, Spaces]) -> dict[Any, Hashable]:
        """Ask the mapping with no episode. If it needs one, the policy is built when an agent first plays it."""
        players: dict[Any, Hashable] = {}
        if all(space is not None for name in self._policy_configs for space in self._given_spaces(name)):
            return players
        for agent in declared:
            with contextlib.suppress(Exception):
                players.setdefault(self.runner.map_agent(agent, None), agent)
        return players


def _require_convolution(name: str, policy: NetworkPolicy) -> None:
    """Refuse a built-in network that flattens a field which RLlib would convolve."""
    network = torch_network_of(policy)
    if network is not None and any(type(layer).__name__ == "Conv2d" for layer in network.module.modules()):
        return
    for field in policy.observations.fields:
        shape = field.space.shape
        if len(shape) == 3 and shape[1] in _SIDES_WITH_FILTERS and shape[1] in (shape[0], shape[2]):
            refuse(
                f"default filters for {field.name} of the policy {name!r}, which is {brief(field.space)}",
                "Set conv_filters, such as [[16, 4, 2], [32, 4, 2]]. To flatten it instead, set "
                "env_to_module_connector=lambda env: FlattenObservations().",
            )


def _declared(adapter: Adapter, policy_configs: Mapping[str, PolicyConfig]) -> dict[Hashable, Spaces]:
    try:
        declared = adapter.declared_spaces()
    except EnvError:
        if any(
            policy_config.observation_space is None or policy_config.action_space is None
            for policy_config in policy_configs.values()
        ):
            raise
        return {}
    # Dict spaces with the same keys for observations and actions are taken to be keyed by agent.
    keys = getattr(getattr(adapter.env, "action_space", None), "spaces", None)
    if not declared and adapter.multi_agent and isinstance(keys, Mapping) and ANY_AGENT not in keys:
        return {agent: adapter.spaces(agent) for agent in keys}
    return declared
