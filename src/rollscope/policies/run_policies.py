"""The policies of a run in one worker, and which of them acts for which agent."""

from collections.abc import Callable, Collection, Hashable, Mapping

from rollscope.config import Config, Frozen, Learned, ModelConfig, Scripted
from rollscope.envs.adapters.base import ANY_AGENT, Adapter
from rollscope.envs.teams import name_without_number
from rollscope.episode import Episode, state_of
from rollscope.errors import ConfigError, brief, listing, suggest
from rollscope.networks.wiring import find_wiring
from rollscope.policies.base import Policy
from rollscope.policies.changes import PolicyChanges
from rollscope.policies.fixed import ScriptedPolicy
from rollscope.policies.kinds import restore_policy
from rollscope.policies.mapping import Signatures, mismatch_message
from rollscope.policies.network import NetworkPolicy, PolicySnapshot
from rollscope.policies.unused_settings import refuse_unused_settings
from rollscope.spaces import Spaces, as_gymnasium
from rollscope.utils.copy_names import is_copy, original_of
from rollscope.utils.imports import Missing, parameters, resolve
from rollscope.utils.seeding import derive

DEFAULT_POLICY = "default"

# Builds a learned policy from the settings, its id, its spaces and a device.
PolicyFactory = Callable[[Config, str, Spaces, str], NetworkPolicy]


def is_learned(config: Config, name: str) -> bool:
    """Say whether a policy is trained. One that the settings do not list is, unless it is a past copy."""
    spec = config.policies.get(name)
    return not is_copy(name) if spec is None else isinstance(spec, Learned)


class RunPolicies:
    """A `PolicyMapper` that follows the run's settings. Each policy is built when its spaces become known.

    That may be in the middle of a batch, when an agent with new spaces appears.
    """

    def __init__(self, config: Config, device: str, make_policy: PolicyFactory) -> None:
        self.policies: dict[str, Policy] = {}
        self.config = config
        """The run's settings, with the policies that have been added and removed since it began."""
        self._first_config = config
        self._changes = PolicyChanges()
        self._device = device
        self._make_policy = make_policy
        self._policy_for = resolve(config.policy_for)
        arguments = list(parameters(self._policy_for)) if self._policy_for is not None else []
        self._policy_for_takes_policies = "policies" in arguments[1:] and _has_no_default(self._policy_for, "policies")
        self._policy_for_takes_episode = len(arguments) != 1 + self._policy_for_takes_policies
        self._signatures = Signatures()
        # By signature: the ids that are made up when the settings list no policies.
        self._default_names: dict[str, str] | None = None
        self._must_check_settings = False

    def learns(self, name: str) -> bool:
        """Say whether a policy is trained."""
        return is_learned(self.config, name)

    def follow(self, changes: PolicyChanges) -> set[str]:
        """Take over the trainer's additions and removals. Returns the ids whose policies are to be forgotten."""
        outdated = changes.outdated_since(self._changes)
        self._changes = changes
        self.config = changes.applied_to(self._first_config)
        return outdated

    def forget(self, names: Collection[str]) -> None:
        """Let go of some policies."""
        for name in names:
            self.policies.pop(name, None)

    def load(self, snapshots: Mapping[str, PolicySnapshot]) -> None:
        """Take the trainer's weights for some policies. A past copy comes after the policy that it was taken of."""
        for name, snapshot in snapshots.items():
            policy = self.policies.get(name)
            original = self.policies.get(original_of(name))
            if policy is None and isinstance(original, NetworkPolicy):
                # Built anew, it could share layers with the original, if the user's factory hands them out twice.
                policy = original.frozen_copy()
                self.policies[name] = policy
            if not isinstance(policy, NetworkPolicy):
                self.policies[name] = restore_policy(snapshot, self._device_for(snapshot.spaces, snapshot.config))
            elif policy.is_built_as(snapshot):
                policy.load_weights(snapshot.weights)
            else:
                policy.take_over(snapshot)

    def declare(self, adapter: Adapter) -> None:
        """Build the learned policies whose spaces are known before any episode."""
        # A policy that is here already has been trained, and goes on whatever its settings hold.
        self._must_check_settings = not any(self.learns(name) for name in self.policies)
        declared = adapter.declared_spaces()
        self._build_listed(declared)
        if not self._first_config.policies:
            for agent in self._first_agents(declared).values():
                named_by_env = None if agent == ANY_AGENT else adapter.policy_name(agent)
                name = named_by_env or self._default_name(declared[agent], adapter)
                if name not in self._changes.removed:
                    self._build(name, declared[agent])
        self._check_settings()

    def _build_listed(self, declared: Mapping[Hashable, Spaces]) -> None:
        agents_are_alike = len(self._first_agents(declared)) == 1
        for name, spec in self.config.policies.items():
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
            spec = self.config.policies.get(name)
            if isinstance(spec, Scripted):
                self.policies[name] = ScriptedPolicy(spaces, self.config.model, _function_of(name, spec))
            else:
                device = self._device_for(spaces, self.config.model_for(name))
                self.policies[name] = self._make_policy(self.config, name, spaces, device)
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
        all_are_built = all(name in learned for name in self.config.policies if self.learns(name))
        if learned and all_are_built:
            self._must_check_settings = False
            refuse_unused_settings(self.config, learned)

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
        return self.name_without_policy_for(agent, state_of(episode).adapter)

    def name_without_policy_for(self, agent: Hashable, adapter: Adapter) -> str:
        """Return the id of an agent's policy in a run that has no `policy_for`."""
        if str(agent) in self._changes.added:
            return str(agent)
        name = self._name_by_default(agent, adapter)
        if self._changes.is_gone(name):
            raise ConfigError(f"The policy {name!r} has been removed, and no other plays {agent!r}. Set policy_for.")
        return name

    def _name_by_default(self, agent: Hashable, adapter: Adapter) -> str:
        listed = self._first_config.policies
        if len(listed) == 1:
            return next(iter(listed))
        if not listed and not adapter.multi_agent:
            return DEFAULT_POLICY
        named_by_env = adapter.policy_name(agent)
        if not listed:
            return named_by_env or self._default_name(adapter.spaces(agent), adapter)
        name = named_by_env or str(agent)
        if name not in listed and name not in self._changes.added:
            raise ConfigError(f"Set policy_for, to say which of the policies ({listing(listed)}) plays {agent!r}.")
        return name

    def _ask_policy_for(self, agent: Hashable, episode: Episode) -> str:
        listed = self.config.policies
        arguments = (agent, episode) if self._policy_for_takes_episode else (agent,)
        keywords = {"policies": list(listed)} if self._policy_for_takes_policies else {}
        name = self._policy_for(*arguments, **keywords)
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

    def _device_for(self, spaces: Spaces, model: ModelConfig) -> str:
        """Return where a policy acts. For a few rows of a small LSTM, crossing to a GPU costs more than it saves."""
        is_small_lstm = model.recurrent and model.module is None and not find_wiring(spaces, model).has_images
        return "cpu" if is_small_lstm else self._device

    def greedy(self, name: str) -> bool:
        spec = self.config.policies.get(name)
        return isinstance(spec, Frozen) and not spec.sample


def _has_no_default(function: Callable[..., object], argument: str) -> bool:
    parameter = parameters(function)[argument]
    return parameter.default is parameter.empty


def _function_of(name: str, spec: Scripted) -> Callable[..., object]:
    if isinstance(spec.function, Missing):
        raise ConfigError(
            f"The checkpoint holds the function of the added policy {name!r} by name only: {spec.function.name}. Add "
            "the policy again after the resume. A function at the top level of a module is found by itself."
        )
    function: Callable[..., object] = resolve(spec.function)
    return function


def _names_after(agents: list[Hashable]) -> list[str]:
    """Return an id for the policy of each agent: "hunter" for "hunter_0", unless two would then be the same."""
    if len(agents) == 1:
        return [DEFAULT_POLICY]
    stems = [name_without_number(agent) for agent in agents]
    if all(stems) and len(set(stems)) == len(stems):
        return stems
    return [str(agent) for agent in agents]
