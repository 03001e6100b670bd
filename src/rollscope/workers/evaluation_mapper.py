"""Which policy acts for which agent in an evaluation: the run's own, or a baseline in its place."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollscope.config import Config, EvaluationConfig, ModelConfig
from rollscope.config.imitation import SOURCE
from rollscope.envs.adapters.base import Adapter
from rollscope.episode import BASELINE_PREFIX, AgentState, Episode
from rollscope.errors import ConfigError, listing
from rollscope.policies.base import Policy, PolicyOutput
from rollscope.policies.fixed import RandomPolicy, ScriptedPolicy
from rollscope.policies.kinds import restore_policy
from rollscope.policies.mapping import mismatch_message
from rollscope.policies.network import PolicySnapshot
from rollscope.policies.run_policies import RunPolicies
from rollscope.spaces import Columns, Spaces, signature
from rollscope.utils import seeding
from rollscope.utils.imports import resolve


@dataclass(frozen=True, eq=False)
class SavedPolicies:
    """A baseline from a run or a checkpoint."""

    snapshots: Mapping[str, PolicySnapshot]
    sample: bool
    """Whether it samples its actions even in an evaluation that is greedy."""

    def snapshot_for(self, name: str, agent: Hashable, spaces: Spaces) -> PolicySnapshot:
        """Return the policy that plays in place of `name`: its namesake, the agent's, or the only one that fits."""
        wanted = signature(spaces)
        fitting = {key: snapshot for key, snapshot in self.snapshots.items() if signature(snapshot.spaces) == wanted}
        if not fitting:
            first = next(iter(self.snapshots.values()))
            raise ConfigError(mismatch_message("The baseline", first.spaces, agent, spaces))
        if name in fitting:
            return fitting[name]
        if str(agent) in fitting:
            return fitting[str(agent)]
        if len(fitting) > 1:
            raise ConfigError(
                f"The run that is compared or played against has no policy {name!r}, and several that fit: "
                f"{listing(fitting)}. Pick one with rs.Frozen(path, policy=...)."
            )
        return next(iter(fitting.values()))


# "random", a function or a string that names one, or a saved run's policies.
Baseline = str | Callable[..., Any] | SavedPolicies


class EvaluationMapper:
    """The `PolicyMapper` of one evaluation episode.

    It follows the run's own mapping, but learned policies are greedy unless the settings say otherwise, and a
    baseline acts for some of the agents.
    """

    def __init__(
        self,
        policies: RunPolicies,
        config: Config,
        settings: EvaluationConfig,
        baseline: Baseline | None,
        baseline_name: str = "",
    ) -> None:
        self.baseline_has_acted = False
        """Whether the baseline has been chosen for some agent."""
        self.own_policy_has_acted = False
        """Whether one of the run's policies has."""
        self._policies = policies
        self._config = config
        self._settings = settings
        self._baseline = baseline
        self._is_source = baseline_name == SOURCE and config.imitate.source is not None
        self._baseline_policies: dict[str, Policy] = {}
        self._baseline_agents = settings.baseline_agents
        if isinstance(self._baseline_agents, str) and ":" in self._baseline_agents:
            self._baseline_agents = resolve(self._baseline_agents)

    def choose(self, agent: Hashable, episode: Episode) -> str:
        name = self._policies.choose(agent, episode)
        if self._baseline is not None and self._is_baseline_agent(agent, name):
            self.baseline_has_acted = True
            return BASELINE_PREFIX + name
        self.own_policy_has_acted = True
        return name

    def policy(self, name: str, agent: Hashable, adapter: Adapter) -> Policy:
        if not name.startswith(BASELINE_PREFIX):
            return self._policies.policy(name, agent, adapter)
        if name not in self._baseline_policies:
            assert self._baseline is not None
            replaced = name.removeprefix(BASELINE_PREFIX)
            model = self._policies.config.model_for(replaced)
            stream = len(self._baseline_policies)
            policy = build_baseline(self._baseline, model, replaced, agent, adapter.spaces(agent), stream)
            self._baseline_policies[name] = policy
        return self._baseline_policies[name]

    def greedy(self, name: str) -> bool:
        if name.startswith(BASELINE_PREFIX):
            return is_greedy_baseline(self._baseline, self._settings)
        if self._policies.learns(name):
            return not self._settings.sample
        return self._policies.greedy(name)

    def _is_baseline_agent(self, agent: Hashable, policy_name: str) -> bool:
        if self._is_source:
            return self._policies.learns(policy_name) and self._config.imitate.clones(policy_name)
        agents = self._baseline_agents
        if agents is None:
            return self._policies.learns(policy_name)
        if callable(agents):
            return bool(agents(agent))
        if not isinstance(agents, list | tuple | set):
            agents = [agents]
        # A flag gives ids as text, whatever their type in the env.
        return agent in agents or str(agent) in map(str, agents)


def build_baseline(
    baseline: Baseline, model: ModelConfig, replaced: str, agent: Hashable, spaces: Spaces, stream: int
) -> Policy:
    """Build the policy that acts in place of the run's policy `replaced`, for one episode.

    Args:
        baseline: What acts.
        model: The settings of the replaced policy.
        replaced: Its id.
        agent: The first agent that is played.
        spaces: That agent's.
        stream: Tells apart the random numbers of the functions that act in one episode.
    """
    if baseline == "random":
        return RandomPolicy(spaces, model)
    if isinstance(baseline, SavedPolicies):
        return restore_policy(baseline.snapshot_for(replaced, agent, spaces))
    return _IsolatedRngPolicy(spaces, model, resolve(baseline), stream)


def is_greedy_baseline(baseline: Baseline | None, settings: EvaluationConfig) -> bool:
    """Say whether a baseline takes its likeliest actions."""
    return isinstance(baseline, SavedPolicies) and not (settings.sample or baseline.sample)


class _IsolatedRngPolicy(ScriptedPolicy):
    """A baseline function with global generators of its own, so that its draws do not shift the env's."""

    def __init__(self, spaces: Spaces, config: ModelConfig, function: Callable[..., Any], stream: int) -> None:
        super().__init__(spaces, config, function)
        self._stream = f"baseline {stream}" if stream else "baseline"
        self._own_generators: seeding.GlobalState | None = None

    def choose(
        self,
        obs: Columns,
        mask: np.ndarray | None,
        state: np.ndarray | None,
        noise: np.ndarray | None,
        lives: Sequence[AgentState],
    ) -> PolicyOutput:
        env_generators = seeding.global_state()
        if self._own_generators is None:
            episode = lives[0].episode
            assert episode is not None
            seeding.seed_globals(seeding.derive(self._stream, episode.seed or 0))
        else:
            seeding.set_global_state(self._own_generators)
        try:
            return super().choose(obs, mask, state, noise, lives)
        finally:
            self._own_generators = seeding.global_state()
            seeding.set_global_state(env_generators)
