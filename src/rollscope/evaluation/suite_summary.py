"""Turning the episodes of one suite into result keys."""

from collections.abc import Collection, Sequence

from rollscope.errors import ConfigError
from rollscope.evaluation import comparison
from rollscope.evaluation.directions import check_directions
from rollscope.evaluation.dispatcher import SuiteOutcome
from rollscope.metrics.collector import MetricCollector
from rollscope.metrics.results import Result
from rollscope.metrics.summary import AgentNames, summarize
from rollscope.rollout.single_episode import EpisodeResult
from rollscope.workers.evaluation_envs import Suite


class SuiteSummary:
    """Builds the result of one suite: its own keys under `eval/`, and those of each comparison under `vs/`."""

    def __init__(self, suite: Suite, outcome: SuiteOutcome, agent_names: AgentNames, outbox: MetricCollector) -> None:
        """`outbox` gets the episodes' videos and images, and all warnings."""
        self._suite = suite
        self._outcome = outcome
        self._agent_names = agent_names
        self._outbox = outbox
        self._section = f"eval/{suite.name}" if suite.name else "eval"

    def result(self, baseline_names: Collection[str]) -> Result:
        """Return the suite's result.

        Raises:
            ConfigError: If a baseline acted for no agent, or a metric with a declared direction looks misspelt.
        """
        paired_results = self._outcome.results
        for paired in paired_results:
            paired.trained.record.suite = self._suite.name
            self._outbox.media += paired.trained.metrics.media
            for episode_result in paired.all_results():
                self._outbox.warnings |= episode_result.metrics.warnings

        logged = MetricCollector()
        result = self._summarize_trained([paired.trained for paired in paired_results], logged)
        if self._outcome.dropped:
            self._outbox.warn(
                "An evaluation left out the episodes in which the env failed twice, so it ranks no checkpoint."
            )
        if paired_results:
            for name in baseline_names:
                self._add_comparison(name, result)
        self._outbox.warnings |= logged.warnings
        if paired_results and not self._suite.name:
            self._check_directions(has_baselines=bool(baseline_names))
        return result

    def _summarize_trained(self, trained: Sequence[EpisodeResult], logged: MetricCollector) -> Result:
        """Return the keys of the trained policies alone. What their hooks logged is merged into `logged`."""
        counted = trained[:1] if comparison.are_one_episode(trained) else trained
        for episode_result in counted:
            logged.merge(episode_result.metrics)
        records = [episode_result.record for episode_result in counted]
        result = summarize(self._section, records, logged, self._agent_names)

        # Episodes that count as one are all listed nonetheless, with all that was attached in them.
        result.episodes = [episode_result.record for episode_result in trained]
        result.attachments = {}
        for episode_result in trained:
            for name, values in episode_result.metrics.attachments.items():
                result.attachments.setdefault(name, []).extend(values)
        result[f"{self._section}/dropped"] = self._outcome.dropped
        result[f"{self._section}/cut_off"] = sum(episode_result.was_cut_off for episode_result in trained)
        return result

    def _add_comparison(self, name: str, result: Result) -> None:
        paired_results = self._outcome.results
        if not any(name in paired.acted_for_some for paired in paired_results):
            raise ConfigError(
                f"The baseline {name!r} played no agent, so there is nothing to compare. It plays the agents that a "
                "learned policy would, or those in evaluation.baseline_agents."
            )
        is_paired = self._outcome.pairing != "none" and all(paired.starts_alike(name) for paired in paired_results)
        if not is_paired:
            self._outbox.warn(
                f"The comparison with {name!r} is unpaired: the env gives different episodes for the same seed, and a "
                "deep copy of it does not behave the same. Draw all its randomness from the seed given to reset()."
            )
        trained = [paired.trained for paired in paired_results]
        baseline = [paired.baselines[name] for paired in paired_results]
        keys = comparison.compare(trained, baseline, self._suite.settings, self._agent_names, is_paired=is_paired)
        result.update({f"{self._section}/vs/{name}/{key}": value for key, value in keys.items()})
        result.baseline_episodes[name] = [episode_result.record for episode_result in baseline]

    def _check_directions(self, *, has_baselines: bool) -> None:
        metric_names: set[str] = set()
        for paired in self._outcome.results:
            for episode_result in paired.all_results():
                metric_names.update(comparison.scores_of(episode_result, self._agent_names))
        warnings = check_directions(self._suite.settings, metric_names)
        # With no baseline, a declared direction may be meant for a metric that only training logs.
        if has_baselines:
            for message in warnings:
                self._outbox.warn(message)
