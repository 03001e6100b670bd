"""Which policy plays which agent."""

import re
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Protocol

from rollscope.config import Config, Frozen, Learned, Scripted
from rollscope.envs.adapters.base import ANY_AGENT, Adapter
from rollscope.episode import Episode
from rollscope.errors import ConfigError, brief, listing, suggest
from rollscope.networks.limits import require_room_for_rows
from rollscope.networks.wiring import input_names, refuse_unknown_input
from rollscope.policies.base import Policy
from rollscope.policies.fixed import ScriptedPolicy
from rollscope.policies.network import NetworkPolicy, PolicySnapshot
from rollscope.spaces import Spaces, as_gymnasium, signature
from rollscope.utils.imports import parameters, resolve
from rollscope.utils.seeding import derive

DEFAULT_POLICY = "default"


class PolicyMapper(Protocol):
    """What the loop asks when an agent is first observed."""

    def choose(self, agent: Hashable, episode: Episode) -> str:
        """Return the id of the policy for a new life."""

    def policy(self, name: str, agent: Hashable, adapter: Adapter) -> Policy:
        """Return that policy, checked against the agent's spaces."""

    def greedy(self, name: str) -> bool:
        """Say whether the policy takes its likeliest action."""


class Signatures:
    """Remembers the signatures of space objects, as comparing spaces is slow and lives can be short."""

    def __init__(self) -> None:
        # Holding the spaces keeps their ids from being reused.
        self._known: dict[tuple[int, int], tuple[Spaces, str]] = {}

    def of(self, spaces: Spaces) -> str:
        """Return `signature(spaces)`."""
        key = id(spaces.observation), id(spaces.action)
        if key not in self._known:
            if len(self._known) > 4096:
                self._known.clear()
            self._known[key] = spaces, signature(spaces)
        return self._known[key][1]


def new_policy(config: Config, name: str, spaces: Spaces, device: str) -> NetworkPolicy:
    """Build a learned policy. Its first weights depend on the run's seed and its id, so every process agrees."""
    steps = config.rollout.batch_steps
    require_room_for_rows(spaces, steps, f"a batch of {steps:,}", "Or lower rollout.batch_steps.")
    return NetworkPolicy(spaces, config.model_for(name), derive(config.seed, "weights", name), device)


def refuse_idle_settings(config: Config, policies: Mapping[str, NetworkPolicy]) -> None:
    """Raise for a `model` setting that nothing follows. One that all policies share need only serve one of them."""
    idle = {name: policy.idle_settings() for name, policy in policies.items()}
    for name, policy in policies.items():
        for setting, reason in idle[name].items():
            if all(setting in idle[other] for other in _sharing(config, policies, name, setting)):
                whose = f" for the policy {name!r}" if len(policies) > 1 else ""
                raise ConfigError(f"model.{setting} is set{whose}, but {reason}, or leave model.{setting} out.")
        if isinstance(policy.config.inputs, dict):
            spaces = [policies[other].spaces.observation for other in _sharing(config, policies, name, "inputs")]
            for field in policy.config.inputs:
                refuse_unknown_input(field, [known for space in spaces for known in input_names(space)])


def _sharing(config: Config, policies: Mapping[str, NetworkPolicy], name: str, setting: str) -> list[str]:
    """Return the policies that get a setting from the same place as the one named."""
    shared = getattr(config.model, setting)
    sharing = [other for other, policy in policies.items() if getattr(policy.config, setting) == shared]
    return sharing if name in sharing else [name]


class RunPolicies:
    """A run's policies in one worker. Each is built when its spaces become known, which may be mid-run."""

    def __init__(self, config: Config, device: str) -> None:
        self.policies: dict[str, Policy] = {}
        self._config, self._device = config, device
        self._policy_for = resolve(config.policy_for)
        self._names_episode = len(parameters(self._policy_for)) != 1 if self._policy_for else False
        self._signatures = Signatures()
        self._default_names: dict[str, str] | None = None
        self._settings_unchecked = False

    def learns(self, name: str) -> bool:
        """Say whether a policy is trained."""
        return not isinstance(self._config.policies.get(name), Scripted | Frozen)

    def load(self, snapshots: Mapping[str, PolicySnapshot]) -> None:
        """Take the trainer's weights."""
        for name, snapshot in snapshots.items():
            policy = self.policies.get(name)
            if not isinstance(policy, NetworkPolicy):
                self.policies[name] = NetworkPolicy.restore(snapshot, self._device)
            elif policy.is_built_as(snapshot):
                policy.load_weights(snapshot.weights)
            else:
                policy.take_over(snapshot)

    def declare(self, adapter: Adapter) -> None:
        """Build the learned policies whose spaces are known before any episode."""
        # A policy that is here already has been trained, and goes on whatever its settings hold.
        self._settings_unchecked = not any(map(self.learns, self.policies))
        declared = adapter.declared_spaces()
        kinds = self._kinds(declared)
        if not self._config.policies:
            for agent in kinds.values():
                named = adapter.policy_name(agent) if agent != ANY_AGENT else None
                self._build(named or self._default_name(declared[agent], adapter), declared[agent])
        for name, spec in self._config.policies.items():
            if not isinstance(spec, Learned):
                continue
            if spec.observation_space is not None and spec.action_space is not None:
                self._build(name, Spaces(as_gymnasium(spec.observation_space), as_gymnasium(spec.action_space)))
            elif len(kinds) == 1 or (self._policy_for is None and name in declared):
                self._build(name, declared.get(name) or next(iter(declared.values())))
        self._check_settings()

    def _check_settings(self) -> None:
        """Refuse settings that no policy follows, as soon as all those that are known to learn have been built."""
        if not self._settings_unchecked:
            return
        learned = {n: each for n, each in self.policies.items() if isinstance(each, NetworkPolicy) and self.learns(n)}
        if learned and all(name in learned for name in self._config.policies if self.learns(name)):
            self._settings_unchecked = False
            refuse_idle_settings(self._config, learned)

    def _kinds(self, declared: Mapping[Hashable, Spaces]) -> dict[str, Hashable]:
        """Return the first agent of each signature."""
        kinds: dict[str, Hashable] = {}
        for agent, spaces in declared.items():
            kinds.setdefault(self._signatures.of(spaces), agent)
        return kinds

    def _default_name(self, spaces: Spaces, adapter: Adapter) -> str:
        if self._default_names is None:
            kinds = self._kinds(adapter.declared_spaces())
            stems = [re.sub(r"[-_ ]?\d+$", "", str(agent)) for agent in kinds.values()]
            distinct = all(stems) and len(set(stems)) == len(stems)
            names = [DEFAULT_POLICY] if len(kinds) == 1 else stems if distinct else list(map(str, kinds.values()))
            self._default_names = dict(zip(kinds, names, strict=True))
        key = self._signatures.of(spaces)
        # Workers may meet unannounced spaces in any order, so the name comes from the spaces themselves.
        return self._default_names.get(key) or f"policy_{derive(key):08x}"

    def choose(self, agent: Hashable, episode: Episode) -> str:
        adapter, listed = episode._adapter, self._config.policies
        if self._policy_for is not None:
            name = self._policy_for(agent, episode) if self._names_episode else self._policy_for(agent)
            if not isinstance(name, str) or name not in listed:
                raise ConfigError(f"policy_for gave {brief(name)} for agent {agent!r}. {suggest(name, listed)}")
            return name
        if len(listed) == 1 or not (listed or adapter.multi_agent):
            return next(iter(listed), DEFAULT_POLICY)
        named = adapter.policy_name(agent)
        if not listed:
            return named or self._default_name(adapter.spaces(agent), adapter)
        if (named or str(agent)) not in listed:
            raise ConfigError(f"Set policy_for, to say which of the policies ({listing(listed)}) plays {agent!r}.")
        return named or str(agent)

    def policy(self, name: str, agent: Hashable, adapter: Adapter) -> Policy:
        spaces = adapter.spaces(agent)
        policy = self._build(name, spaces)
        self._check_settings()
        if self._signatures.of(spaces) != self._signatures.of(policy.spaces):
            raise ConfigError(mismatch(f"The policy {name!r}", policy.spaces, agent, spaces))
        return policy

    def _build(self, name: str, spaces: Spaces) -> Policy:
        if name not in self.policies:
            spec = self._config.policies.get(name)
            if isinstance(spec, Scripted):
                self.policies[name] = ScriptedPolicy(spaces, self._config.model, resolve(spec.function))
            else:
                self.policies[name] = new_policy(self._config, name, spaces, self._device)
        return self.policies[name]

    def greedy(self, name: str) -> bool:
        spec = self._config.policies.get(name)
        return isinstance(spec, Frozen) and not spec.sample


def mismatch(who: str, has: Spaces, agent: Hashable, needs: Spaces) -> str:
    """Word the error for a policy that cannot serve an agent."""
    return (
        f"{who} observes {brief(has.observation, 200)} and acts in {brief(has.action, 200)}, but agent {agent!r} has "
        f"{brief(needs.observation, 200)} and {brief(needs.action, 200)}. Agents that differ need separate policies, "
        "and a saved policy needs the spaces that it was trained on."
    )


class SamePolicyForAll:
    """One kind of policy for all agents, whatever the run's settings: random play, or a replay."""

    def __init__(self, make: Callable[[Spaces], Any]) -> None:
        self._make, self._signatures = make, Signatures()

    def choose(self, agent: Hashable, episode: Episode) -> str:
        return f"{derive(self._signatures.of(episode._adapter.spaces(agent))):08x}"

    def policy(self, name: str, agent: Hashable, adapter: Adapter) -> Policy:
        return self._make(adapter.spaces(agent))

    def greedy(self, name: str) -> bool:
        return False
