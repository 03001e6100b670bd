"""One iteration's result, as RLlib programs read it."""

import dataclasses
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from typing import Any

from rollscope.metrics.results import Result
from rollscope.rllib.config.translation import TranslatedConfig
from rollscope.rllib.data.api_stack import is_early
from rollscope.rllib.data.metrics_logger import MetricsLogger, MetricStore
from rollscope.rllib.data.unsupported import warn
from rollscope.rllib.envs.unity.adapter import game_statistics
from rollscope.rllib.runners.episode_metrics import (
    RolloutMetrics,
    RunnerMetrics,
    learner_stats,
    merge_into,
    sampling_section,
)
from rollscope.rllib.runners.worker_adapter import RUNNER_METRICS

# Envs whose agents' ids never repeat would otherwise add keys without end.
_MAX_AGENTS = 32


class Reporter:
    """Turns the core's results and the runners' metrics into RLlib's results. It keeps the recent episodes."""

    def __init__(self, translated: TranslatedConfig, store: MetricStore) -> None:
        """`store` stands behind the algorithm's `metrics_logger`."""
        self._translated = translated
        self._store = store
        self._metrics = MetricsLogger(store=store)
        self._recent: deque[RolloutMetrics] = deque(maxlen=translated.config.metrics_num_episodes_for_smoothing)
        self._warned_of: set[str] = set()
        self._evaluation_totals = Counter[str]()

    @property
    def recent_episodes(self) -> list[RolloutMetrics]:
        """The latest episodes of training, as many as results are smoothed over."""
        return list(self._recent)

    def _merge(self, shares: Sequence[RunnerMetrics], key: tuple[str, ...]) -> list[RolloutMetrics]:
        """Merge what the runners have logged under `key`, and return their episodes."""
        self._metrics.aggregate([share.stats for share in shares], key=key)
        left_out = {name for share in shares for name in share.left_out} - self._warned_of
        if left_out:
            self._warned_of |= left_out
            names = ", ".join(sorted(left_out))
            warn(f"custom_metrics holds values that are not numbers, which are left out: {names}.")
        return [episode for share in shares for episode in share.episodes]

    def _window(self, new_episodes: list[RolloutMetrics]) -> list[RolloutMetrics]:
        """Return the episodes to average over: the new ones, topped up with earlier ones if they are too few."""
        for episode in new_episodes:
            self._recent.append(dataclasses.replace(episode, media={}) if episode.media else episode)
        return new_episodes if len(new_episodes) >= len(self._recent) else list(self._recent)

    def training(self, updates: Sequence[Result], custom: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        """Return the result of an iteration's updates. `custom` holds what hooks and models add for each policy."""
        stack = self._translated.stack
        config = self._translated.config
        last = updates[-1]
        shares = [share for update in updates for share in update.attachments.get(RUNNER_METRICS, ())]
        episodes = self._merge(shares, ("env_runners",))
        steps = sum(share.env_steps for share in shares)

        result = sampling_section(self._window(episodes), episodes, stack, config)
        lifetime = {"num_env_steps_sampled_lifetime": last["env_steps"], "num_episodes_lifetime": last["episodes"]}
        result["env_runners"] |= lifetime | {"num_env_steps_sampled": steps}
        if stack.new:
            for share in shares:
                self._log_steps("num_agent_steps_sampled", share.agent_steps or {"default_agent": share.env_steps})
                self._log_steps("num_module_steps_sampled", share.module_steps)
        result |= lifetime
        result["num_env_steps_trained_lifetime"] = last["env_steps"]
        result["num_agent_steps_sampled_lifetime"] = last["agent_steps"]
        result["timers"] = _timers(updates)
        result["timers"]["learn_throughput"] = steps / result["timers"]["learner_update_timer"]
        result["fault_tolerance"] = {
            "num_healthy_workers": config.num_env_runners,
            "num_remote_worker_restarts": last.get("restarts", 0),
        }
        if unity_statistics := game_statistics(updates):
            result.setdefault("custom_metrics", {}).update(unity_statistics)
        result |= self._learner_sections(last, steps, custom)
        if not (stack.new and stack.pinned):
            self._add_old_stack_keys(result, last, steps, custom)
        return result

    def _add_old_stack_keys(
        self, result: dict[str, Any], last: Result, steps: int, custom: Mapping[str, Mapping[str, Any]]
    ) -> None:
        counts = {
            "num_env_steps_sampled": last["env_steps"],
            "num_env_steps_trained": last["env_steps"],
            "num_agent_steps_sampled": last["agent_steps"],
            "num_agent_steps_trained": last["agent_steps"],
        }
        result["info"] |= counts | {"num_steps_sampled": last["env_steps"], "num_steps_trained": last["env_steps"]}
        result |= {
            **counts,
            "num_env_steps_sampled_this_iter": steps,
            "num_env_steps_trained_this_iter": steps,
            "timesteps_total": last["env_steps"],
            "agent_timesteps_total": last["agent_steps"],
            "episodes_total": last["episodes"],
            "counters": counts,
            "num_healthy_workers": self._translated.config.num_env_runners,
        }
        if self._translated.stack.pinned:
            return
        result["timesteps_this_iter"] = steps
        if is_early():
            # There, what on_learn_on_batch wrote stood among the episodes' metrics.
            episode_metrics = result.setdefault("custom_metrics", {})
            for policy_id, extras in custom.items():
                if extras.get("custom_metrics"):
                    episode_metrics[policy_id] = extras["custom_metrics"]

    def _log_steps(self, key: str, counts: Mapping[str, int]) -> None:
        """Log one runner's steps by agent or by module, for this iteration and for the whole run."""
        known = self._store.logged(("env_runners", key), {})
        kept = {name: count for name, count in counts.items() if name in known or len(known) < _MAX_AGENTS}
        self._metrics.log_dict(kept, key=("env_runners", key), reduce="sum")
        self._metrics.log_dict(kept, key=("env_runners", f"{key}_lifetime"), reduce="lifetime_sum")

    def _learner_sections(self, last: Result, steps: int, custom: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        """Return the old stack's `info`, the new stack's `learners`, or both if the program named no stack."""
        old: dict[str, Any] = {}
        new: dict[str, Any] = {}
        for policy_id, policy_config in self._translated.policy_configs.items():
            rows = last.get(f"learn/{policy_id}/rows")
            if rows is None:
                continue
            old_stats, new_stats = learner_stats(last, policy_id, policy_config.config.vf_loss_coeff)
            old[policy_id] = {
                "learner_stats": old_stats,
                **{key: old_stats[key] for key in ("mean_td_error",) if key in old_stats},
                "num_agent_steps_trained": rows,
                "custom_metrics": {},
                "model": {},
                **custom.get(policy_id, {}),
            }
            new[policy_id] = new_stats | {"num_module_steps_trained": rows}
        new["__all_modules__"] = {"num_env_steps_trained_lifetime": last["env_steps"], "num_env_steps_trained": steps}

        stack = self._translated.stack
        if not stack.pinned:
            return {"info": {"learner": old}, "learners": new}
        return {"learners": new} if stack.new else {"info": {"learner": old}}

    def evaluation(self, shares: Sequence[RunnerMetrics], custom_result: Mapping[str, Any] | None) -> dict[str, Any]:
        """Return one round's result. `custom_result` is what a custom evaluation function returned."""
        episodes = self._merge(shares, ("evaluation", "env_runners"))
        logged = self._store.logged("evaluation", {})
        self._metrics.delete("evaluation", key_error=False)
        result: dict[str, Any] = {}
        # A custom function that has played episodes and reported no return gets the usual summary too.
        if custom_result is None or (
            episodes and "episode_return_mean" not in logged.get("env_runners", custom_result)
        ):
            steps = sum(share.env_steps for share in shares)
            result = sampling_section(episodes, episodes, self._translated.stack, self._translated.config)
            self._evaluation_totals.update(num_env_steps_sampled_lifetime=steps, num_episodes_lifetime=len(episodes))
            result["env_runners"] |= {"num_env_steps_sampled": steps, **self._evaluation_totals}
            result |= {"num_env_steps_sampled_this_iter": steps, "timesteps_this_iter": steps}
        merge_into(result, logged)
        return merge_into(result, custom_result or {})


def _timers(updates: Sequence[Result]) -> dict[str, float]:
    sample = sum(update["time/sample_s"] for update in updates)
    learn = sum(update["time/learn_s"] for update in updates)
    return {
        "env_runner_sampling_timer": sample,
        "learner_update_timer": learn,
        "training_iteration": sample + learn,
        "training_step": (sample + learn) / len(updates),
        "training_iteration_time_ms": 1000 * (sample + learn),
        "sample_time_ms": 1000 * sample,
        "learn_time_ms": 1000 * learn,
    }
