"""Who can play an episode in place of its recording: a checkpoint's policies, and the run's baselines."""

import warnings
from collections.abc import Hashable, Mapping
from typing import Any

from rollscope.envs.adapters.base import Adapter
from rollscope.episode import Episode, state_of
from rollscope.errors import ConfigError, RollscopeWarning, suggest
from rollscope.evaluation.baselines import load_baseline
from rollscope.evaluation.saved_run import evaluation_config, saved_policies
from rollscope.evaluation.source import SourceBaseline
from rollscope.policies.base import Policy
from rollscope.policies.kinds import restore_policy
from rollscope.storage.checkpoints import Checkpoint
from rollscope.utils.copy_names import is_copy, original_of
from rollscope.workers.evaluation_mapper import Baseline, EvaluationMapper, build_baseline, is_greedy_baseline
from rollscope.workers.matches import OPPONENT_PREFIX

RANDOM = "random"


class Players:
    """The policies of one checkpoint, set up as for an evaluation."""

    def __init__(self, checkpoint: Checkpoint, changes: Mapping[str, Any]) -> None:
        """`changes` are the caller's to the run's settings."""
        with warnings.catch_warnings():
            # A baseline that cannot be found is an error only if it is asked for.
            warnings.simplefilter("ignore", RollscopeWarning)
            changes = {**changes, "callbacks": [], "device": "cpu"}
            self._config = evaluation_config(checkpoint, changes, episodes=None, baselines=None, video=False)
        self._checkpoint = checkpoint
        self._policies = saved_policies(checkpoint, self._config)
        self._settings = self._config.evaluation
        self._specs = {RANDOM: RANDOM, **self._settings.opponents, **SourceBaseline(self._config).specs(self._settings)}
        self._baselines: dict[str, Baseline] = {}
        self.stand_ins: dict[str, str] = {}
        """For each policy of the real episode that is no longer to be had: the one that has played in its place."""

    def add_baseline(self, name: str, spec: Any) -> None:
        """Take in a baseline of the caller's."""
        self._specs[name] = spec
        self._baselines[name] = load_baseline(name, spec, self._config.trust_code)

    def baseline(self, name: str) -> Baseline:
        """Return one of the run's baselines or opponents, or random play."""
        if name not in self._specs:
            raise ConfigError(
                f"The run has no baseline {name!r} that can be found by name. {suggest(name, self._specs)} "
                "For another, give rs.inspect_episode its function, or rollscope replay --html --against file.py:name."
            )
        if name not in self._baselines:
            self._baselines[name] = load_baseline(name, self._specs[name], trust_code=True)
        return self._baselines[name]

    def paired_mapper(self, name: str) -> EvaluationMapper:
        """Return the mapper under which a baseline plays as it does in an evaluation."""
        return EvaluationMapper(self._policies, self._config, self._settings, self.baseline(name), name)

    def usual_name(self, agent: Hashable, episode: Episode, recorded: str | None) -> str:
        """Return the id of the policy that played an agent, or else of the one that the run would give it."""
        return recorded or self._policies.choose(agent, episode)

    def learns(self, name: str) -> bool:
        """Say whether an id is that of one of the run's learned policies."""
        return not name.startswith(OPPONENT_PREFIX) and self._policies.learns(name)

    def own_policy(self, name: str, agent: Hashable, episode: Episode) -> tuple[Policy, bool]:
        """Return the policy of an id that `usual_name` gave, and whether it takes its likeliest actions."""
        adapter = state_of(episode).adapter
        if is_copy(name) and name in self._checkpoint.policy_ids:
            return restore_policy(self._checkpoint.snapshot(name, trust_code=True)), False
        opponent, _, replaced = name.removeprefix(OPPONENT_PREFIX).partition("/")
        if name.startswith(OPPONENT_PREFIX) and opponent in self._specs:
            return self.baseline_policy(opponent, replaced, agent, adapter)

        present = original_of(name)
        if present not in self._policies.policies and present not in self._policies.config.policies:
            present = self._policies.choose(agent, episode)
        if present != name:
            self.stand_ins[name] = present
        is_greedy = not self._settings.sample if self._policies.learns(present) else self._policies.greedy(present)
        return self._policies.policy(present, agent, adapter), is_greedy

    def baseline_policy(self, name: str, replaced: str, agent: Hashable, adapter: Adapter) -> tuple[Policy, bool]:
        """Return a baseline as a policy in place of `replaced`, and whether it takes its likeliest actions."""
        baseline = self.baseline(name)
        model = self._config.model_for(replaced)
        policy = build_baseline(baseline, model, replaced, agent, adapter.spaces(agent), stream=0)
        return policy, is_greedy_baseline(baseline, self._settings)
