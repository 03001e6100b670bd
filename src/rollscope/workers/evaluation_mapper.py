"""Which policy acts for which agent in an evaluation: the run's own, or a baseline in its place."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollscope.config import Config, EvaluationConfig
from rollscope.config.imitation import SOURCE
from rollscope.envs.adapters.base import Adapter
from rollscope.episode import BASELINE_PREFIX, AgentState, Episode
from rollscope.errors import ConfigError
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
        """Return the policy that plays in place of `name`: the one with that id, or the only one with these spaces."""
        wanted = signature(spaces)
        fitting = {key: snapshot for key, snapshot in self.snapshots.items() if signature(snapshot.spaces) == wanted}
        if not fitting:
            first = next(iter(self.snapshots.values()))
            raise ConfigError(mismatch_message("The baseline", first.spaces, agent, spaces))
        if name in fitting:
            return fitting[name]
        if len(fitting) > 1:
            raise ConfigError(f"The baseline has no policy {name!r}. Pick one with rs.Frozen(path, policy=...).")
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
            replaced = name.removeprefix(BASELINE_PREFIX)
            self._baseline_policies[name] = self._build_baseline(replaced, agent, adapter.spaces(agent))
        return self._baseline_policies[name]

    def greedy(self, name: str) -> bool:
        if name.startswith(BASELINE_PREFIX):
            if not isinstance(self._baseline, SavedPolicies):
                return False
            return not (self._settings.sample or self._baseline.sample)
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

    def _build_baseline(self, replaced: str, agent: Hashable, spaces: Spaces) -> Policy:
        """Build the policy that acts in place of the run's policy `replaced`."""
        model = self._config.model_for(replaced)
        if self._baseline == "random":
            return RandomPolicy(spaces, model)
        if isinstance(self._baseline, SavedPolicies):
            return restore_policy(self._baseline.snapshot_for(replaced, agent, spaces))
        return _IsolatedRngPolicy(spaces, model, resolve(self._baseline))


class _IsolatedRngPolicy(ScriptedPolicy):
    """A baseline function with global generators of its own, so that its draws do not shift the env's."""

    _own_generators: seeding.GlobalState | None = None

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
            seeding.seed_globals(seeding.derive("baseline", episode.seed or 0))
        else:
            seeding.set_global_state(self._own_generators)
        try:
            return super().choose(obs, mask, state, noise, lives)
        finally:
            self._own_generators = seeding.global_state()
            seeding.set_global_state(env_generators)
