"""One iteration's result, as RLlib programs read it, and its copy in the log folder."""

import dataclasses
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rollscope.config import VideoConfig
from rollscope.loggers.tensorboard import TensorBoard
from rollscope.metrics.collector import MAX_DEPTH, Histogram
from rollscope.metrics.results import Result
from rollscope.rllib.algorithm.log_files import append_row
from rollscope.rllib.config.translation import TranslatedConfig
from rollscope.rllib.data.api_stack import is_early
from rollscope.rllib.data.metrics_logger import MetricsLogger
from rollscope.rllib.data.unsupported import warn
from rollscope.rllib.envs.unity.adapter import game_statistics
from rollscope.rllib.runners.episode_metrics import (
    RolloutMetrics,
    RunnerMetrics,
    learner_stats,
    merge_into,
    sampling_section,
)
from rollscope.rllib.runners.hook_adapter import RUNNER_METRICS
from rollscope.utils.readable_json import json_line
from rollscope.video.media import Metrics

_VIDEO_FPS, _MAX_AGENTS = 20, 32
_VERBS = ("sampled", "trained")


class Reporter:
    """Keeps the window of recent episodes."""

    def __init__(self, translated: TranslatedConfig, metrics: MetricsLogger) -> None:
        self._translated, self._metrics = translated, metrics
        self._recent: deque[RolloutMetrics] = deque(maxlen=translated.config.metrics_num_episodes_for_smoothing)
        self._left_out: set[str] = set()
        self._evaluated = Counter[str]()

    def take(self, harvests: Sequence[RunnerMetrics], key: tuple[str, ...]) -> list[RolloutMetrics]:
        """Merge the workers' logged values under `key`, and return their episodes."""
        self._metrics.aggregate([harvest.stats for harvest in harvests], key=key)
        if names := {name for harvest in harvests for name in harvest.left_out} - self._left_out:
            self._left_out |= names
            warn(f"custom_metrics holds values that are not numbers, which are left out: {', '.join(sorted(names))}.")
        return [episode for harvest in harvests for episode in harvest.episodes]

    def training(self, updates: Sequence[Result], custom: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        """Return the result of some updates. `custom` holds what hooks and models add for each policy."""
        harvests = [harvest for update in updates for harvest in update.attachments.get(RUNNER_METRICS, ())]
        new, stack, last = self.take(harvests, ("env_runners",)), self._translated.stack, updates[-1]
        self._recent.extend(dataclasses.replace(each, media={}) if each.media else each for each in new[-self._size :])
        window = new if len(new) >= len(self._recent) else list(self._recent)
        result = sampling_section(window, new, stack, self._translated.config)
        steps = sum(harvest.env_steps for harvest in harvests)
        lifetime = {"num_env_steps_sampled_lifetime": last["env_steps"], "num_episodes_lifetime": last["episodes"]}
        result["env_runners"] |= lifetime | {"num_env_steps_sampled": steps}
        if stack.new:
            self._count_steps(harvests)
        result |= lifetime | {"num_env_steps_trained_lifetime": last["env_steps"]}
        result |= {"num_agent_steps_sampled_lifetime": last["agent_steps"]}
        result["timers"] = _timers(updates)
        result["fault_tolerance"] = {
            "num_healthy_workers": self._translated.config.num_env_runners,
            "num_remote_worker_restarts": last.get("restarts", 0),
        }
        if recorded := game_statistics(updates):
            result.setdefault("custom_metrics", {}).update(recorded)
        result["timers"]["learn_throughput"] = steps / result["timers"]["learner_update_timer"]
        result |= self._learning(last, custom)
        if "learners" in result:
            result["learners"]["__all_modules__"]["num_env_steps_trained"] = steps
        if not (stack.new and stack.pinned):
            counts = {f"num_{unit}_steps_{verb}": last[f"{unit}_steps"] for unit in ("env", "agent") for verb in _VERBS}
            result["info"] |= counts | {f"num_steps_{verb}": last["env_steps"] for verb in _VERBS}
            result |= counts | {f"num_env_steps_{verb}_this_iter": steps for verb in _VERBS}
            result |= {"timesteps_total": last["env_steps"], "agent_timesteps_total": last["agent_steps"]}
            result |= {"episodes_total": last["episodes"], "counters": counts}
            result["num_healthy_workers"] = self._translated.config.num_env_runners
            if not stack.pinned:
                result["timesteps_this_iter"] = steps
            if not stack.pinned and is_early():
                # There, what on_learn_on_batch wrote stood among the episodes' metrics.
                learnt = {name: each["custom_metrics"] for name, each in custom.items() if each.get("custom_metrics")}
                result.setdefault("custom_metrics", {}).update(learnt)
        return result

    def _count_steps(self, harvests: Sequence[RunnerMetrics]) -> None:
        for harvest in harvests:
            by_agent = harvest.agent_steps or {"default_agent": harvest.env_steps}
            for key, counts in (
                ("num_agent_steps_sampled", by_agent),
                ("num_module_steps_sampled", harvest.module_steps),
            ):
                # Envs whose agents' ids never repeat would otherwise add keys without end.
                known = self._metrics._logged(("env_runners", key), {})
                kept = {name: count for name, count in counts.items() if name in known or len(known) < _MAX_AGENTS}
                self._metrics.log_dict(kept, key=("env_runners", key), reduce="sum")
                self._metrics.log_dict(kept, key=("env_runners", f"{key}_lifetime"), reduce="lifetime_sum")

    @property
    def _size(self) -> int:
        return self._recent.maxlen or 1

    def _learning(self, last: Result, custom: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        old, new, stack = {}, {}, self._translated.stack
        for name, policy_config in self._translated.policy_configs.items():
            if (rows := last.get(f"learn/{name}/rows")) is not None:
                stats, figures = learner_stats(last, name, policy_config.config.vf_loss_coeff)
                old[name] = {"learner_stats": stats, "num_agent_steps_trained": rows, "custom_metrics": {}, "model": {}}
                old[name] |= custom.get(name, {})
                new[name] = figures | {"num_module_steps_trained": rows}
        new["__all_modules__"] = {"num_env_steps_trained_lifetime": last["env_steps"]}
        sections = {"info": {"learner": old}, "learners": new}
        return {key: each for key, each in sections.items() if not stack.pinned or (key == "learners") == stack.new}

    def evaluation(self, harvests: Sequence[RunnerMetrics], own: Mapping[str, Any] | None) -> dict[str, Any]:
        """Return one round's result. `own` is what a custom function returned."""
        episodes = self.take(harvests, ("evaluation", "env_runners"))
        logged = self._metrics._logged("evaluation", {})
        self._metrics.delete("evaluation", key_error=False)
        result: dict[str, Any] = {}
        if own is None or (episodes and "episode_return_mean" not in logged.get("env_runners", own)):
            steps = sum(harvest.env_steps for harvest in harvests)
            result = sampling_section(episodes, episodes, self._translated.stack, self._translated.config)
            self._evaluated.update(num_env_steps_sampled_lifetime=steps, num_episodes_lifetime=len(episodes))
            result["env_runners"] |= {"num_env_steps_sampled": steps, **self._evaluated}
            result |= {"num_env_steps_sampled_this_iter": steps, "timesteps_this_iter": steps}
        return merge_into(merge_into(result, logged), own or {})


def _timers(updates: Sequence[Result]) -> dict[str, float]:
    sample, learn = (sum(update[f"time/{phase}_s"] for update in updates) for phase in ("sample", "learn"))
    return {
        "env_runner_sampling_timer": sample,
        "learner_update_timer": learn,
        "training_iteration": sample + learn,
        "training_step": (sample + learn) / len(updates),
        "training_iteration_time_ms": 1000 * (sample + learn),
        "sample_time_ms": 1000 * sample,
        "learn_time_ms": 1000 * learn,
    }


def _leaves(tree: Mapping[Any, Any], prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping) and depth < MAX_DEPTH:
            yield from _leaves(value, f"{prefix}{key}/", depth + 1)
        else:
            yield f"{prefix}{key}", value


def _is_picture(value: Any) -> bool:
    return isinstance(value, np.ndarray) and 3 <= value.ndim <= 5 and value.dtype.kind in "biuf"


def _without_pictures(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _without_pictures(each) for key, each in value.items()}
    if isinstance(value, list) and value and _is_picture(value[0]):
        return [_without_pictures(each) for each in value]
    return f"<array of shape {value.shape}>" if _is_picture(value) else value


class Log:
    """Saves a result's images and videos as files, and shows them in TensorBoard under `ray/tune/`.

    With `figures` it also writes the numbers there, to `result.json` and to `progress.csv`. Under Tune, its own
    loggers do that.
    """

    def __init__(self, folder: Path, journal: Any, *, figures: bool) -> None:
        self._folder, self._journal, self._figures = folder, journal, figures
        self._board = TensorBoard(folder)

    def write(self, result: Mapping[str, Any], iteration: int, env_steps: int) -> None:
        """Log one result."""
        shown = {key: value for key, value in result.items() if key not in ("config", "sampler_results")}
        record, pool, seen = Result(env_steps=env_steps), Metrics(VideoConfig()), set()
        for name, value in _leaves(shown):
            items = value if isinstance(value, list) else [value]
            if items and _is_picture(items[0]):
                # One array may stand at the top level and under env_runners too.
                for picture in (each for each in items if _is_picture(each) and id(each) not in seen):
                    seen.add(id(picture))
                    _add_picture(pool, name, picture)
            elif self._figures:
                _add_figure(record, f"ray/tune/{name}", value)
        files = self._journal.deliver(pool, "train", iteration, env_steps)
        record.media = [dataclasses.replace(file, key=f"ray/tune/{file.key.partition('/')[2]}") for file in files]
        if self._figures or files:
            self._board.log(record)
        if self._figures:
            with (self._folder / "result.json").open("a") as file:
                file.write(json_line(_without_pictures(shown)))
            append_row(self._folder, dict(_leaves(_without_pictures(shown))))

    def close(self) -> None:
        """Close the event file."""
        self._board.close()


def _add_picture(pool: Metrics, name: str, array: np.ndarray) -> None:
    for each in [array] if array.ndim == 3 else array:
        pool.video(name, each, _VIDEO_FPS) if array.ndim == 5 else pool.image(name, each)


def _add_figure(record: Result, tag: str, value: Any) -> None:
    if isinstance(value, int | float | np.number):
        record[tag] = float(value)
    elif isinstance(value, list):
        numbers = [float(each) for each in value if isinstance(each, int | float | np.number)]
        if finite := [number for number in numbers if abs(number) < 1e150]:
            record.histograms[tag] = Histogram.of(finite)
