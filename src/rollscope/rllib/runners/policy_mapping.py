"""Which policy plays which agent, by RLlib's rules."""

import contextlib
from collections.abc import Callable, Container, Hashable, Mapping
from typing import Any

import gymnasium
import numpy as np

from rollscope.envs.adapters.base import ANY_AGENT, Adapter
from rollscope.episode import Episode
from rollscope.errors import ConfigError, EnvError, brief, listing, suggest
from rollscope.policies.base import Policy
from rollscope.policies.mapping import RunPolicies
from rollscope.policies.network import PolicySnapshot
from rollscope.policy_store import PolicyStore
from rollscope.rllib.config.keys import FIRST_FORMAT
from rollscope.rllib.config.translation import PolicyConfig
from rollscope.rllib.data.unsupported import refuse
from rollscope.rllib.runners.fixed_policy import FixedPolicy
from rollscope.rllib.runners.runner import Runner
from rollscope.rllib.runners.running_episode import RUNNING
from rollscope.spaces import ActionCodec, Spaces, as_gymnasium

# RLlib has default filters for squares of these sides, and takes no other observation of three axes without filters.
_SIDES_WITH_FILTERS = (10, 42, 64, 84, 96)


class RLlibPolicies(RunPolicies):
    """A policy's own spaces win over the env's. In the algorithm's process, the networks are the trainer's own."""

    def __init__(self, plain: RunPolicies, runner: Runner, store: PolicyStore | None) -> None:
        """Take the place of a worker's `plain` policies. `store` is the trainer's, if that is in this process."""
        super().__init__(plain._config, plain._device)
        self.runner = runner
        self._store = store
        self._policy_configs = runner.translated.policy_configs
        self.policies.update(store.policies if store else plain.policies)
        self._agents: set[Hashable] = set()
        self._received: Mapping[str, PolicySnapshot] = {}

    def load(self, snapshots: Mapping[str, PolicySnapshot]) -> None:
        if self._store:
            self.policies.update(self._store.policies)
            return
        # Weights that a program has set on this worker alone last until the algorithm's own change.
        earlier = self._received
        self._received = snapshots
        super().load({name: new for name, new in snapshots.items() if not _same_weights(new, earlier.get(name))})

    def reload(self, names: Container[str] | None) -> None:
        """Take the algorithm's weights again, for some or all policies."""
        super().load({name: each for name, each in self._received.items() if names is None or name in names})

    def greedy(self, name: str) -> bool:
        return not self.runner.explores(name)

    def choose(self, agent: Hashable, episode: Episode) -> str:
        name = self.runner.map_agent(agent, episode.data[RUNNING].view)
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
            _lift_bounds(policy.actions)
        return policy

    def _build(self, name: str, spaces: Spaces) -> Policy:
        if name in self.policies:
            return self.policies[name]
        if self._policy_configs[name].fixed:
            self.policies[name] = FixedPolicy(spaces, self._config.model_for(name), self._policy_configs[name])
        elif self._store:
            self._store.adopt(name, spaces)
            self.policies[name] = self._store.policies[name]
        policy = super()._build(name, spaces)
        policy_config = self._policy_configs[name]
        if not (
            policy_config.fixed or policy_config.flattens or policy_config.config[FIRST_FORMAT] or policy.config.module
        ):
            _require_convolution(name, policy)
        return policy

    def declare(self, adapter: Adapter) -> None:
        declared = _declared(adapter, self._policy_configs)
        self._agents = set(declared)
        alike = len(self._kinds(declared)) == 1
        players = {} if alike else self._first_players(declared)
        for name in self._policy_configs:
            agent = next(iter(declared)) if alike else players.get(name, name)
            if agent in declared or all(space is not None for space in self._given_spaces(name)):
                self._build_for(name, lambda agent=agent: declared[agent])  # type: ignore[misc]
        self.runner.announce_policies()

    def _first_players(self, declared: Mapping[Hashable, Spaces]) -> dict[Any, Hashable]:
        """Ask the mapping with no episode. If it needs one, the policy is built when an agent first plays it."""
        players: dict[Any, Hashable] = {}
        if all(space is not None for name in self._policy_configs for space in self._given_spaces(name)):
            return players
        for agent in declared:
            with contextlib.suppress(Exception):
                players.setdefault(self.runner.map_agent(agent, None), agent)
        return players


def _require_convolution(name: str, policy: Any) -> None:
    """Refuse a built-in network that flattens a field which RLlib would convolve."""
    module = getattr(policy.network, "module", None)
    if module is not None and any(type(layer).__name__ == "Conv2d" for layer in module.modules()):
        return
    for field in policy.observations.fields:
        shape = field.space.shape
        if len(shape) == 3 and shape[1] in _SIDES_WITH_FILTERS and shape[1] in (shape[0], shape[2]):
            refuse(
                f"default filters for {field.name} of the policy {name!r}, which is {brief(field.space)}",
                "Set conv_filters, such as [[16, 4, 2], [32, 4, 2]]. To flatten it instead, set "
                "env_to_module_connector=lambda env: FlattenObservations().",
            )


def _lift_bounds(actions: ActionCodec) -> None:
    """Let real-valued actions reach the env as they were chosen, within its bounds or not."""
    for field in actions.fields:
        if isinstance(field.space, gymnasium.spaces.Box) and field.space.dtype.kind == "f":
            actions.low[field.span] = -np.inf
            actions.high[field.span] = np.inf


def _same_weights(one: PolicySnapshot, other: PolicySnapshot | None) -> bool:
    return other is not None and all(np.array_equal(each, other.weights[name]) for name, each in one.weights.items())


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
