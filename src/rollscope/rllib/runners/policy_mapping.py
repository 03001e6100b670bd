"""Which policy plays which agent, by RLlib's rules, and hand-written policies as the core's."""

import contextlib
from collections.abc import Callable, Container, Hashable, Mapping
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from rollscope.config import ModelConfig
from rollscope.envs.adapters.base import ANY_AGENT, Adapter
from rollscope.episode import Episode
from rollscope.errors import ConfigError, EnvError, brief, listing, suggest
from rollscope.policies.base import Policy, PolicyOutput
from rollscope.policies.mapping import RunPolicies
from rollscope.policies.network import PolicySnapshot
from rollscope.rllib.data.actions import flat_actions
from rollscope.rllib.data.constants import DEFAULT_POLICY_ID
from rollscope.rllib.data.episode_v2 import VIEW
from rollscope.rllib.data.preprocessing import Preprocessor, to_numpy, unbatch
from rollscope.rllib.data.unsupported import refuse
from rollscope.spaces import ActionCodec, Columns, Spaces, as_gymnasium
from rollscope.utils.imports import parameters

if TYPE_CHECKING:
    from rollscope.policy_store import PolicyStore
    from rollscope.rllib.config.translation import PolicyConfig
    from rollscope.rllib.runners.env_runner import Runner

# RLlib has default filters for squares of these sides, and takes no other observation of three axes without filters.
_SIDES_WITH_FILTERS = (10, 42, 64, 84, 96)


def bind_mapping(function: Any, policies: Mapping[str, Any], worker: Any) -> Callable[[Hashable, Any], Any]:
    """Return `policy_mapping_fn`, in whichever era's form, as a function of the agent and the episode."""
    if function is None:
        only = next(iter(policies)) if len(policies) == 1 else DEFAULT_POLICY_ID
        return lambda agent, episode: agent if only not in policies and agent in policies else only
    named = parameters(function)
    kinds = [each.kind for each in named.values()]
    positional = [name for name, each in named.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    takes_any = any(kind == kind.VAR_KEYWORD for kind in kinds)
    extra = {"worker": worker} if "worker" in named or takes_any else {}
    if len(positional) >= 3 and not extra and named[positional[2]].default is named[positional[2]].empty:
        return lambda agent, episode: function(agent, episode, worker)
    if len(positional) >= 2 or any(kind == kind.VAR_POSITIONAL for kind in kinds):
        return lambda agent, episode: function(agent, episode, **extra)
    if "episode" in named or takes_any:
        return lambda agent, episode: function(agent, episode=episode, **extra)
    return lambda agent, episode: function(agent, **extra)


class FixedPlayer(Policy):
    """Asks a hand-written policy for the actions of all its agents at once, and carries its state."""

    def __init__(self, spaces: Spaces, model: ModelConfig, policy_config: "PolicyConfig") -> None:
        super().__init__(spaces, model)
        self._preprocessor = Preprocessor(spaces.observation)
        self.user = policy_config.fixed(
            self._preprocessor.observation_space, spaces.action, policy_config.config.to_dict()
        )
        self._scales = self.actions.bounded_box.any() and getattr(self.user, "_normalizes_actions", True)
        self._explore = policy_config.config.explore

    def choose(self, obs: Columns, mask: Any, state: Any, noise: Any, slots: Any) -> PolicyOutput:
        blank = self.actions.split(np.zeros((1, self.actions.size)))[0]
        previous = [blank if slot.action is None else slot.action for slot in slots]
        batch = {
            "obs": self._preprocessor.from_columns(obs),
            "infos": [slot.info for slot in slots],
            "prev_actions": previous if self.actions.fields[0].path else np.array(previous),
            "prev_rewards": np.array([slot.reward for slot in slots], np.float32),
        }
        memories = [self.user.get_initial_state() if s.state is self.initial_state else s.state for s in slots]
        for index, parts in enumerate(zip(*memories, strict=True)):
            batch[f"state_in_{index}"] = np.array([to_numpy(part) for part in parts])
        episodes = [slot.episode.data[VIEW] for slot in slots]
        answer = self.user.compute_actions_from_input_dict(
            batch, episodes=episodes, explore=self._explore, timestep=episodes[0]._runner.global_vars["timestep"]
        )
        if not isinstance(answer, tuple | list) or len(answer) != 3 or len(unbatch(answer[0])) != len(slots):
            raise ConfigError(
                f"{type(self.user).__name__}.compute_actions should return (actions, state, extra) with one action "
                f"for each of {len(slots)} observations, but returned {brief(answer)}."
            )
        for row, slot in enumerate(slots if len(answer[1] or ()) else ()):
            slot.state = [part[row] for part in answer[1]]
        actions = unbatch(answer[0])
        if self._scales:
            return PolicyOutput(self.actions.to_sent(flat_actions(self, actions)))
        return PolicyOutput(np.array([self.actions.flatten(action) for action in actions]))


class RLlibPolicies(RunPolicies):
    """A policy's own spaces win over the env's. In the algorithm's process, the networks are the trainer's own."""

    def __init__(self, plain: RunPolicies, runner: "Runner", team: "PolicyStore | None") -> None:
        super().__init__(plain._config, plain._device)
        self.runner, self._team, self._policy_configs = runner, team, runner._translated.policy_configs
        self.policies.update(team.policies if team else plain.policies)
        self._agents: set[Hashable] = set()
        self._received: Mapping[str, PolicySnapshot] = {}

    def load(self, snapshots: Mapping[str, PolicySnapshot]) -> None:
        if self._team:
            self.policies.update(self._team.policies)
            return
        # Weights that a program has set on this worker alone last until the algorithm's own change.
        earlier, self._received = self._received, snapshots
        super().load({name: each for name, each in snapshots.items() if not _same(each, earlier.get(name))})

    def reload(self, names: Container[str] | None) -> None:
        """Take the algorithm's weights again, for some or all policies."""
        super().load({name: each for name, each in self._received.items() if names is None or name in names})

    def greedy(self, name: str) -> bool:
        return not self.runner._explores(name)

    def choose(self, agent: Hashable, episode: Episode) -> str:
        name = self.runner._map(agent, episode.data[VIEW])
        if isinstance(name, str) and name in self._policy_configs:
            return str(name)
        if self.runner.policy_mapping_fn is None:
            raise ConfigError(
                f"Set policy_mapping_fn, to say which of {listing(self._policy_configs)} plays {agent!r}."
            )
        raise ConfigError(
            f"policy_mapping_fn gave {brief(name)} for agent {agent!r}. {suggest(name, self._policy_configs)}"
        )

    def _given(self, name: str) -> list[Any]:
        """Return a policy's own spaces. One that is keyed by agent is the whole env's, and says nothing."""
        policy_config = self._policy_configs[name]
        spaces = [
            getattr(each, "original_space", each)
            for each in (policy_config.observation_space, policy_config.action_space)
        ]
        given = [None if each is None else as_gymnasium(each) for each in spaces]
        return [None if isinstance(s, gymnasium.spaces.Dict) and s.keys() <= self._agents else s for s in given]

    def _build_for(self, name: str, env_spaces: Callable[[], Spaces]) -> Policy:
        if name not in self.policies:
            given = self._given(name)
            both = [env_spaces()[place] if space is None else space for place, space in enumerate(given)]
            self._build(name, Spaces(*both))
        return self.policies[name]

    def policy(self, name: str, agent: Hashable, adapter: Adapter) -> Policy:
        policy_config = self._policy_configs[name]
        if policy_config.observation_space is None and policy_config.action_space is None:
            policy = super().policy(name, agent, adapter)
        else:
            policy = self._build_for(name, lambda: adapter.spaces(agent))
        if not self.runner._translated.clips_actions:
            _lift_bounds(policy.actions)
        return policy

    def _build(self, name: str, spaces: Spaces) -> Policy:
        if name in self.policies:
            return self.policies[name]
        if self._policy_configs[name].fixed:
            self.policies[name] = FixedPlayer(spaces, self._config.model_for(name), self._policy_configs[name])
        elif self._team:
            self._team.adopt(name, spaces)
            self.policies[name] = self._team.policies[name]
        policy = super()._build(name, spaces)
        policy_config = self._policy_configs[name]
        if not (
            policy_config.fixed or policy_config.flattens or policy_config.config._first_format or policy.config.module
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
            if agent in declared or all(space is not None for space in self._given(name)):
                self._build_for(name, lambda agent=agent: declared[agent])  # type: ignore[misc]
        self.runner._announce_policies()

    def _first_players(self, declared: Mapping[Hashable, Spaces]) -> dict[Any, Hashable]:
        """Ask the mapping with no episode. If it needs one, the policy is built when an agent first plays it."""
        players: dict[Any, Hashable] = {}
        unknown = any(space is None for name in self._policy_configs for space in self._given(name))
        for agent in declared if unknown else ():
            with contextlib.suppress(Exception):
                players.setdefault(self.runner._map(agent, None), agent)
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


def _same(one: PolicySnapshot, other: PolicySnapshot | None) -> bool:
    return other is not None and all(np.array_equal(each, other.weights[name]) for name, each in one.weights.items())


def _declared(adapter: Adapter, policy_configs: Mapping[str, "PolicyConfig"]) -> dict[Hashable, Spaces]:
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
