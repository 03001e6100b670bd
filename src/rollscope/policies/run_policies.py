"""The policies of a run in one worker, and which of them acts for which agent."""

import re
from collections.abc import Callable, Hashable, Mapping

from rollscope.config import Config, Frozen, Learned, Scripted
from rollscope.envs.adapters.base import ANY_AGENT, Adapter
from rollscope.episode import Episode, state_of
from rollscope.errors import ConfigError, brief, listing, suggest
from rollscope.policies.base import Policy
from rollscope.policies.fixed import ScriptedPolicy
from rollscope.policies.kinds import restore_policy
from rollscope.policies.mapping import Signatures, mismatch_message
from rollscope.policies.network import NetworkPolicy, PolicySnapshot
from rollscope.policies.unused_settings import refuse_unused_settings
from rollscope.spaces import Spaces, as_gymnasium
from rollscope.utils.imports import parameters, resolve
from rollscope.utils.seeding import derive

DEFAULT_POLICY = "default"

# Builds a learned policy from its id, its spaces and a device.
PolicyFactory = Callable[[str, Spaces, str], NetworkPolicy]


def is_learned(config: Config, name: str) -> bool:
    """Say whether a policy is trained. One that the settings do not list is."""
    return not isinstance(config.policies.get(name), Scripted | Frozen)


class RunPolicies:
    """A `PolicyMapper` that follows the run's settings. Each policy is built when its spaces become known.

    That may be in the middle of a batch, when an agent with new spaces appears.
    """

    def __init__(self, config: Config, device: str, make_policy: PolicyFactory) -> None:
        self.policies: dict[str, Policy] = {}
        self._config = config
        self._device = device
        self._make_policy = make_policy
        self._policy_for = resolve(config.policy_for)
        self._policy_for_takes_episode = self._policy_for is not None and len(parameters(self._policy_for)) != 1
        self._signatures = Signatures()
        # By signature: the ids that are made up when the settings list no policies.
        self._default_names: dict[str, str] | None = None
        self._must_check_settings = False

    def learns(self, name: str) -> bool:
        """Say whether a policy is trained."""
        return is_learned(self._config, name)

    def load(self, snapshots: Mapping[str, PolicySnapshot]) -> None:
        """Take the trainer's weights for some policies."""
        for name, snapshot in snapshots.items():
            policy = self.policies.get(name)
            if not isinstance(policy, NetworkPolicy):
                self.policies[name] = restore_policy(snapshot, self._device)
            elif policy.is_built_as(snapshot):
                policy.load_weights(snapshot.weights)
            else:
                policy.take_over(snapshot)

    def declare(self, adapter: Adapter) -> None:
        """Build the learned policies whose spaces are known before any episode."""
        # A policy that is here already has been trained, and goes on whatever its settings hold.
        self._must_check_settings = not any(self.learns(name) for name in self.policies)
        declared = adapter.declared_spaces()
        if self._config.policies:
            self._build_listed(declared)
        else:
            for agent in self._first_agents(declared).values():
                name = None if agent == ANY_AGENT else adapter.policy_name(agent)
                self._build(name or self._default_name(declared[agent], adapter), declared[agent])
        self._check_settings()

    def _build_listed(self, declared: Mapping[Hashable, Spaces]) -> None:
        agents_are_alike = len(self._first_agents(declared)) == 1
        for name, spec in self._config.policies.items():
            if not isinstance(spec, Learned):
                continue
            if spec.observation_space is not None and spec.action_space is not None:
                self._build(name, Spaces(as_gymnasium(spec.observation_space), as_gymnasium(spec.action_space)))
            elif name in declared and (agents_are_alike or self._policy_for is None):
                self._build(name, declared[name])
            elif agents_are_alike:
                self._build(name, next(iter(declared.values())))

    def _build(self, name: str, spaces: Spaces) -> Policy:
        """Return a policy, and build it first if it is not here yet."""
        if name not in self.policies:
            spec = self._config.policies.get(name)
            if isinstance(spec, Scripted):
                self.policies[name] = ScriptedPolicy(spaces, self._config.model, resolve(spec.function))
            else:
                self.policies[name] = self._make_policy(name, spaces, self._device)
        return self.policies[name]

    def _check_settings(self) -> None:
        """Refuse settings that no policy follows, as soon as all those that are known to learn have been built."""
        if not self._must_check_settings:
            return
        learned = {
            name: policy
            for name, policy in self.policies.items()
            if isinstance(policy, NetworkPolicy) and self.learns(name)
        }
        all_are_built = all(name in learned for name in self._config.policies if self.learns(name))
        if learned and all_are_built:
            self._must_check_settings = False
            refuse_unused_settings(self._config, learned)

    def _first_agents(self, declared: Mapping[Hashable, Spaces]) -> dict[str, Hashable]:
        """Return the first agent that has each pair of spaces, by the signature of those spaces."""
        agents: dict[str, Hashable] = {}
        for agent, spaces in declared.items():
            agents.setdefault(self._signatures.of(spaces), agent)
        return agents

    def _default_name(self, spaces: Spaces, adapter: Adapter) -> str:
        if self._default_names is None:
            first_agents = self._first_agents(adapter.declared_spaces())
            names = _names_after(list(first_agents.values()))
            self._default_names = dict(zip(first_agents, names, strict=True))
        signature = self._signatures.of(spaces)
        # Workers may meet unannounced spaces in any order, so the name comes from the spaces themselves.
        return self._default_names.get(signature) or f"policy_{derive(signature):08x}"

    def choose(self, agent: Hashable, episode: Episode) -> str:
        if self._policy_for is not None:
            return self._ask_policy_for(agent, episode)
        adapter = state_of(episode).adapter
        listed = self._config.policies
        if len(listed) == 1:
            return next(iter(listed))
        if not listed and not adapter.multi_agent:
            return DEFAULT_POLICY
        named_by_env = adapter.policy_name(agent)
        if not listed:
            return named_by_env or self._default_name(adapter.spaces(agent), adapter)
        name = named_by_env or str(agent)
        if name not in listed:
            raise ConfigError(f"Set policy_for, to say which of the policies ({listing(listed)}) plays {agent!r}.")
        return name

    def _ask_policy_for(self, agent: Hashable, episode: Episode) -> str:
        name = self._policy_for(agent, episode) if self._policy_for_takes_episode else self._policy_for(agent)
        listed = self._config.policies
        if not isinstance(name, str) or name not in listed:
            raise ConfigError(f"policy_for gave {brief(name)} for agent {agent!r}. {suggest(name, listed)}")
        return name

    def policy(self, name: str, agent: Hashable, adapter: Adapter) -> Policy:
        spaces = adapter.spaces(agent)
        policy = self._build(name, spaces)
        self._check_settings()
        if self._signatures.of(spaces) != self._signatures.of(policy.spaces):
            raise ConfigError(mismatch_message(f"The policy {name!r}", policy.spaces, agent, spaces))
        return policy

    def greedy(self, name: str) -> bool:
        spec = self._config.policies.get(name)
        return isinstance(spec, Frozen) and not spec.sample


def _names_after(agents: list[Hashable]) -> list[str]:
    """Return an id for the policy of each agent: "hunter" for "hunter_0", unless two would then be the same."""
    if len(agents) == 1:
        return [DEFAULT_POLICY]
    stems = [re.sub(r"[-_ ]?\d+$", "", str(agent)) for agent in agents]
    if all(stems) and len(set(stems)) == len(stems):
        return stems
    return [str(agent) for agent in agents]
